# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run one server per GPU behind nginx, and restart those that die or hang."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from vllm import envs
from vllm.logger import init_logger

from .clip_transport import with_clip_transport
from .nginx import find_nginx, nginx_config
from .presets import choose_preset
from .private_server import PrivateServer, make_socket_folder
from .replica_health import Progress, is_healthy
from .replica_metrics import metrics_app
from .replica_plan import Share, by_locality, plan_replicas
from .retries import retries_app
from .utils.mps import cuda_mps
from .utils.signals import run_interruptibly
from .utils.tethered import TetheredProcess
from .utils.unix_http import serving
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
_STOP_SECONDS = 10
_CHECKED_PATHS = "/health,/health_generate,/metrics"


class LaunchError(Exception):
    """The replicas cannot serve. The text is for the user."""


class _Check:
    """A check that is made over and over in a thread, so that it holds up no other."""

    def __init__(self, check: Callable[[], bool], pause: float) -> None:
        self._check, self._pause = check, pause
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[bool] | None = None
        self._due = 0.0

    def outcome(self) -> bool | None:
        """None while there is no new one."""
        if self._running is None and time.monotonic() >= self._due:
            self._running = self._thread.submit(self._check)
        if self._running is None or not wait([self._running], timeout=0.05).done:
            return None
        done, self._running = self._running, None
        self._due = time.monotonic() + self._pause
        return done.result()


class Replica:
    """One server, which `tend` keeps running."""

    def __init__(
        self, number: int, given: ServeOptions, share: Share, env: dict[str, str]
    ) -> None:
        self.number = number
        env = env | share.machine.env
        if share.machine.gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(share.machine.gpus)
        options = with_video_defaults(given, share.machine)
        options.setdefault("disable_access_log_for_endpoints", _CHECKED_PATHS)
        if folder := os.getenv("PROMETHEUS_MULTIPROC_DIR"):
            # In one folder, each would report the sum of all.
            (own := Path(folder, f"replica-{number}")).mkdir(
                parents=True, exist_ok=True
            )
            env["PROMETHEUS_MULTIPROC_DIR"] = str(own)
        self.server = PrivateServer(options, env, cores=share.cores)
        self.has_served = self._is_serving = False
        self._failed_restarts = 0
        self._begin_checks()

    def _begin_checks(self) -> None:
        socket, seconds = self.server.socket, envs.VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS
        self._health = _Check(partial(is_healthy, socket), pause=0)
        # It has an idle engine run the model, so it is made less often.
        self._stall = _Check(Progress(socket, seconds).has_stopped, pause=seconds / 20)
        self._kill_at: float | None = None

    def _stop(self, why: str) -> None:
        logger.warning("Replica %d %s.", self.number, why)
        # nginx passes over a replica that it cannot connect to.
        self.server.socket.unlink(missing_ok=True)
        self.server.terminate()
        self._kill_at = time.monotonic() + _STOP_SECONDS

    def _watch(self) -> None:
        """Stop a server whose engine is dead or hung, as it fails each request."""
        if self._kill_at is not None:
            if time.monotonic() > self._kill_at:
                self.server.kill()
        elif (has_passed := self._health.outcome()) and not self._is_serving:
            logger.info("Replica %d is ready.", self.number)
            self.has_served = self._is_serving = True
            self._failed_restarts = 0
        elif has_passed is False and self._is_serving:
            self._stop("fails its health check")
        elif self._is_serving and self._stall.outcome():
            self._stop("makes no progress. See VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS")

    def tend(self) -> bool:
        """Restart it if it has died or is unhealthy. False once it is given up."""
        if self._failed_restarts == _FAILED_RESTARTS:
            return False
        if self.server.is_running():
            self._watch()
            return True
        if not self.has_served:
            raise LaunchError(f"Replica {self.number} did not start; see above")
        self._failed_restarts += not self._is_serving
        self._is_serving = False
        self._begin_checks()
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
    folder = make_socket_folder()
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    config, pid_file = folder / "nginx.conf", folder / "nginx.pid"
    metrics, retrier = folder / "metrics.sock", None
    stack.enter_context(serving(metrics, partial(metrics_app, sockets)))
    if len(sockets) > 1:
        retrier = folder / "retries.sock"
        stack.enter_context(serving(retrier, partial(retries_app, sockets)))
    config.write_text(nginx_config(address, sockets, pid_file, metrics, retrier))
    command = [nginx, "-p", str(folder), "-c", str(config)]
    process = TetheredProcess(command, folder=folder)
    stack.callback(process.stop)
    while not pid_file.exists():
        if not process.is_running():
            raise LaunchError(f"nginx cannot serve {address}; see above")
        time.sleep(0.05)
    return process


def _make_replicas(
    given: ServeOptions, shares: list[Share], stack: ExitStack
) -> list[Replica]:
    """A replica for each share. They share an MPS daemon only if they share a GPU.

    After a fault on any of its GPUs, an MPS server accepts no client for a time.
    """
    machines = {share.machine.gpus: share.machine for share in shares}
    mps = {gpus: stack.enter_context(cuda_mps(gpus)) for gpus in machines}

    async def check_all() -> list[ServeOptions]:
        checks = (with_clip_transport(given, m, mps[m.gpus]) for m in machines.values())
        return await asyncio.gather(*checks)

    options = dict(zip(machines, run_interruptibly(check_all())))
    return [
        Replica(number, options[share.machine.gpus], share, mps[share.machine.gpus])
        for number, share in enumerate(shares)
    ]


def run_replicas(
    given: ServeOptions,
    host: str,
    port: int,
    count: int | None,
    preset: str | None = None,
) -> NoReturn:
    """Serve until an exception, such as a signal's, and then stop everything."""
    if (nginx := find_nginx()) is None:
        raise LaunchError("Install nginx, which is the name of Debian's package too")
    if "device_ids" in given:
        raise LaunchError("Choose GPUs with CUDA_VISIBLE_DEVICES, not --device-ids")
    machine = Machine.detect()
    try:
        machine.prepare()
    except RuntimeError as error:
        raise LaunchError(str(error)) from None
    given = {"model": default_model(machine.is_cpu)} | given
    if preset is not None:
        logger.info("%s", chosen := choose_preset(preset, given, machine))
        given |= chosen.options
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
        replicas = _make_replicas(given, shares, stack)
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
