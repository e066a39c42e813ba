# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""HTTP over the Unix sockets between the launcher, nginx and the replicas."""

import asyncio
import http.client
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web


def get(server: Path, path: str, timeout: float) -> tuple[int, bytes]:
    """The status and the body. The status is 0 if no reply came."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        try:
            connection.sock.connect(str(server))
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read()
        except (OSError, http.client.HTTPException):
            return 0, b""


@contextmanager
def serving(server: Path, make_app: Callable[[], web.Application]) -> Iterator[None]:
    """Serve an application in a thread. It is made within that thread's loop."""

    async def start() -> web.AppRunner:
        runner = web.AppRunner(
            make_app(),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.1,
            auto_decompress=False,
        )
        await runner.setup()
        await web.UnixSite(runner, server, backlog=4096).start()
        return runner

    loop = asyncio.new_event_loop()
    runner = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever, name=server.stem, daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
