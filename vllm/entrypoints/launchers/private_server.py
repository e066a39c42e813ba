# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A `vllm serve` on a Unix socket that only its owner can reach."""

import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from .clip_transport import settle_clip_transport
from .utils.tethered import TetheredProcess
from .video_defaults import ServeOptions

_COMMAND = [sys.executable, "-P", "-m", "vllm.entrypoints.launchers.private_server"]
_LONGEST_SOCKET_FOLDER = 60
# The Rust front end loads media in its own way, without time ranges or our decoders.
_PYTHON_FRONT_END = {"VLLM_USE_RUST_FRONTEND": "0"}


def make_socket_folder() -> Path:
    """A new private folder, whose path is short enough for a Unix socket's."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_FOLDER
    parent = None if is_short else "/tmp"
    return Path(tempfile.mkdtemp(prefix="vllm-server-", dir=parent))


class PrivateServer:
    """A server that ends with the process that starts it.

    With `log=None` it shares that one's output.
    """

    def __init__(
        self,
        options: ServeOptions,
        env: Mapping[str, str],
        log: Path | None = None,
        cores: Sequence[int] = (),
    ) -> None:
        self._options, self._env, self._cores = options, env, cores
        self.log = log
        self._folder = make_socket_folder()
        self.socket = self._folder / "http.sock"
        self._process: TetheredProcess | None = None
        self._log_start = 0

    def start(self) -> None:
        """Start it, in place of whatever is left of an earlier start."""
        if self._process:
            self._process.stop()
        self._folder.mkdir(0o700, exist_ok=True)
        self.socket.unlink(missing_ok=True)
        options = self._folder / "options.pickle"
        options.write_bytes(pickle.dumps(self._options | {"uds": str(self.socket)}))
        with self.log.open("ab") if self.log else nullcontext() as output:
            self._log_start = output.tell() if output else 0
            self._process = TetheredProcess(
                [*_COMMAND, str(options)],
                env={**self._env, **_PYTHON_FRONT_END},
                output=output,
                folder=self._folder,
            )
        if self._cores:
            os.sched_setaffinity(self._process.pid, self._cores)

    def is_running(self) -> bool:
        return self._process is not None and self._process.is_running()

    def terminate(self) -> None:
        """Begin to stop it, without waiting."""
        if self._process:
            self._process.terminate()

    def kill(self) -> None:
        if self._process:
            self._process.stop(at_once=True)

    def close(self) -> None:
        if self._process:
            self._process.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def last_words(self) -> str:
        """The exceptions near the end of its log, or else the last lines."""
        text = ""
        if self.log:
            with suppress(OSError), self.log.open("rb") as file:
                file.seek(max(self._log_start, self.log.stat().st_size - 50_000))
                text = file.read().decode(errors="replace")
        lines = text.splitlines()
        errors = [line for line in lines if "Error: " in line or "Exception: " in line]
        return "\n".join(dict.fromkeys([*errors[-4:], *lines[-4:]]))


def _serve(options: ServeOptions) -> None:
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.entrypoints.common.startup import cli_env_setup
    from vllm.logger import configure_logging_from_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    cli_env_setup()
    args = make_arg_parser(FlexibleArgumentParser()).parse_args([])
    vars(args).update(options, subparser="serve")
    configure_logging_from_args(args)
    settle_clip_transport(args)
    ServeSubcommand().validate(args)
    ServeSubcommand.cmd(args)


if __name__ == "__main__":
    _serve(pickle.loads(Path(sys.argv[1]).read_bytes()))
