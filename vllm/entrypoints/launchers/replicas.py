# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run one server per GPU behind nginx, and restart those that die."""

import http.client
import os
import socket
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NoReturn

from vllm.logger import init_logger

from .private_server import PrivateServer
from .replica_plan import Share, by_locality, plan_replicas
from .utils.mps import cuda_mps
from .utils.nginx import find_nginx, nginx_config
from .utils.tethered import TetheredProcess
from .video_defaults import (
    Machine,
    ServeOptions,
    default_model,
    gpus_per_server,
    with_video_defaults,
)

logger = init_logger(__name__)

_POLL_SECONDS = 0.5
_FAILED_RESTARTS = 3


class LaunchError(Exception):
    """The text is for the user."""


class Replica:
    def __init__(
        self, number: int, given: ServeOptions, share: Share, env: dict[str, str]
    ) -> None:
        self.number = number
        env = env | share.machine.env
        if share.machine.gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(share.machine.gpus)
        options = with_video_defaults(given, share.machine)
        self.server = PrivateServer(options, env, cores=share.cores)
        self.has_served = self._is_serving = False
        self._failed_restarts = 0

    def _is_healthy(self) -> bool:
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(5)
            try:
                connection.sock.connect(str(self.server.socket))
                connection.request("GET", "/health")
                return connection.getresponse().status == http.client.OK
            except (OSError, http.client.HTTPException):
                return False

    def tend(self) -> bool:
        """Restart it if it has died. False once it has been given up."""
        if self._failed_restarts == _FAILED_RESTARTS:
            return False
        if self.server.is_running():
            if not self._is_serving and self._is_healthy():
                logger.info("Replica %d is ready.", self.number)
                self.has_served = self._is_serving = True
                self._failed_restarts = 0
            return True
        if not self.has_served:
            raise LaunchError(f"Replica {self.number} did not start; see above")
        self._failed_restarts += not self._is_serving
        self._is_serving = False
        if self._failed_restarts == _FAILED_RESTARTS:
            logger.error("Replica %d does not restart. Giving it up.", self.number)
            self.server.close()
            return False
        logger.warning("Replica %d stopped. Restarting it.", self.number)
        self.server.start()
        return True


def _start_nginx(
    nginx: str, address: str, sockets: list[Path], stack: ExitStack
) -> TetheredProcess:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vllm-")))
    config, pid_file = folder / "nginx.conf", folder / "nginx.pid"
    config.write_text(nginx_config(address, sockets, pid_file))
    command = [nginx, "-p", str(folder), "-c", str(config)]
    process = TetheredProcess(command, folder=folder)
    stack.callback(process.stop)
    while not pid_file.exists():
        if not process.is_running():
            raise LaunchError(f"nginx cannot serve {address}; see above")
        time.sleep(0.05)
    return process


def run_replicas(
    given: ServeOptions, host: str, port: int, count: int | None
) -> NoReturn:
    """Serve until an exception, such as a signal's, and then stop everything."""
    if (nginx := find_nginx()) is None:
        raise LaunchError("Install nginx, which is the name of Debian's package too")
    if "device_ids" in given:
        raise LaunchError("Choose GPUs with CUDA_VISIBLE_DEVICES, not --device-ids")
    machine = Machine.detect()
    given = {"model": default_model(machine.is_cpu)} | given
    cores = by_locality(list(os.sched_getaffinity(0)))
    try:
        shares = plan_replicas(machine, cores, gpus_per_server(given), count)
    except ValueError as error:
        raise LaunchError(error) from None
    used = [gpu for share in shares for gpu in share.machine.gpus]
    gpus = list(dict.fromkeys(used))
    if len(gpus) < len(used):
        # Each would measure the others' memory as its own.
        if "kv_cache_memory_bytes" not in given:
            raise LaunchError("Replicas that share a GPU need --kv-cache-memory-bytes")
        given.setdefault("gpu_memory_utilization", 0.8 / used.count(gpus[0]))

    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with ExitStack() as stack:
        mps = stack.enter_context(cuda_mps(gpus))
        replicas = [Replica(n, given, share, mps) for n, share in enumerate(shares)]
        servers = [replica.server for replica in replicas]
        for server in servers:
            stack.callback(server.close)
        # Callbacks run last to first, so all are told before any is waited for.
        for server in servers:
            stack.callback(server.terminate)
        front = _start_nginx(nginx, address, [s.socket for s in servers], stack)
        for number, (server, share) in enumerate(zip(servers, shares)):
            where = ", ".join(share.machine.gpus) or "the CPU"
            logger.info("Replica %d: on %s, cores %s.", number, where, share.cores)
            server.start()

        is_announced = False
        while front.is_running():
            if not sum(replica.tend() for replica in replicas):
                raise LaunchError("No replica is left")
            if not is_announced and all(replica.has_served for replica in replicas):
                logger.info("All replicas are serving at http://%s", address)
                is_announced = True
            time.sleep(_POLL_SECONDS)
        raise LaunchError("nginx stopped")
