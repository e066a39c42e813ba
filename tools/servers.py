# SPDX-License-Identifier: Apache-2.0
"""Start and stop the processes that the demo, the tests and the benchmarks need."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

START_SECONDS = 900
VLLM = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main"]


@contextmanager
def mps(folder: Path) -> Iterator[None]:
    """Run a CUDA MPS daemon that only this process's children use.

    Meanwhile SIGTERM unwinds the stack, so that it and the servers are stopped.
    """
    # Here, as importing vllm is slow and the module's other users need not.
    from vllm.entrypoints.launchers.utils.signals import exit_on_signals

    for name in ("PIPE", "LOG"):
        (path := folder / f"mps-{name.lower()}").mkdir()
        os.environ[f"CUDA_MPS_{name}_DIRECTORY"] = str(path)
    subprocess.run(["nvidia-cuda-mps-control", "-d"], check=True)
    try:
        with exit_on_signals(signal.SIGTERM):
            yield
    finally:
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", timeout=60)


def set_affinity(process: psutil.Process, cores: list[int]) -> None:
    for thread in process.threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


class Server:
    """A vLLM server on a free loopback port, with `paths` ahead on PYTHONPATH."""

    def __init__(
        self, command: list[str], log: Path, paths: Sequence[Path] = ()
    ) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url, self._log = f"http://127.0.0.1:{port}", log
        search = [*map(str, paths), os.environ.get("PYTHONPATH", "")]
        with log.open("w") as file:
            self._process = subprocess.Popen(
                [*command, "--host=127.0.0.1", f"--port={port}"],
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(filter(None, search))}
                | {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"},
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def wait_until_ready(self, api_processes: int = 1) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            started = self._log.read_text().count("Application startup complete")
            with suppress(OSError):
                if started >= api_processes:
                    urllib.request.urlopen(f"{self.url}/health", timeout=5).close()
                    return
            time.sleep(0.5)
        tail = self._log.read_text()[-4000:]
        raise RuntimeError(f"The server did not start. {self._log} ends:\n{tail}")

    def processes(self) -> tuple[list[psutil.Process], list[psutil.Process]]:
        """The API processes, and all others."""
        root = psutil.Process(self._process.pid)
        commands = {}
        for child in root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                commands[child] = " ".join(child.cmdline()).lower()
        front = [p for p in commands if "apiserver" in commands[p]] or [root]
        return front, [p for p in (root, *commands) if p not in front]
