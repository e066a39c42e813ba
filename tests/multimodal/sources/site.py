# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An HTTP server on 127.0.0.1 that serves one file, and misbehaves on request."""

import asyncio
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import regex as re

from vllm.connections import global_http_connection
from vllm.multimodal.media import MediaConnector


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server
        with site.lock:
            site.requests.append((self.path, self.headers["Range"]))
            # Each request takes the next of these, and all later ones `always`.
            fault = site.faults.pop(0) if site.faults else site.always
            site.data = fault.get("data", site.data)
        time.sleep(fault.get("delay", 0))
        # A path in `files` has other bytes, or redirects to another path.
        data = site.files.get(self.path.partition("?")[0], site.data)
        if isinstance(data := data() if callable(data) else data, str):
            data, fault = b"", {"status": 302, "headers": {"Location": data}}
        status = fault.get("status", 200)
        headers = site.validators(data) | fault.get("headers", {})
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if status == 200 and asked and fault.get("has_ranges", True):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data, status = data[start:stop], 206 if start < stop else 416
        data = data if status < 300 else b""
        self.send_response(status)
        if fault.get("has_length", True):
            headers["Content-Length"] = len(data)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = "cut" in fault or "Content-Length" not in headers
        data, step = data[: fault.get("cut")], 1 if "trickle" in fault else 1 << 20
        with suppress(OSError):
            for at in range(0, len(data), step):
                # Counted first, so that no client has bytes that are not yet counted.
                with site.lock:
                    site.sent += len(piece := data[at : at + step])
                self.wfile.write(piece)
                time.sleep(fault.get("trickle", 0))

    def do_HEAD(self):
        self.send_response(404)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/a.mp4"
        self.data, self.faults, self.always, self.files = b"", [], {}, {}
        self.requests, self.sent, self.lock = [], 0, threading.Lock()
        self.validators = lambda data: {"ETag": f'"{zlib.crc32(data)}"'}

    def handle_error(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["sync", "async"])
def fetch(request, monkeypatch):
    """Load an item as a program does, and as the server does."""
    monkeypatch.setattr(global_http_connection, "_async_client", None)

    async def in_loop(load):
        try:
            return await load
        finally:
            await (await global_http_connection.get_async_client()).close()
            global_http_connection._async_client = None

    def fetch(url, modality="video", io=None, **options):
        io = {"video": {"num_frames": 4, "backend": "pyav"} | (io or {})}
        connector = MediaConnector(io, **options)
        if request.param == "sync":
            return getattr(connector, f"fetch_{modality}")(url)
        return asyncio.run(in_loop(getattr(connector, f"fetch_{modality}_async")(url)))

    return fetch
