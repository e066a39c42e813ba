# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Child processes that end with their parent, even if it is killed."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

# The subshell wakes when its pipe closes, which the kernel does for a dead parent.
# PR_SET_PDEATHSIG would not reach the command's own children.
_WATCH = """
grace=$1 folder=$2; shift 2; exec 3<&0 </dev/null
(
  trap '' HUP INT TERM; read -r _ <&3; kill -s TERM $$
  while [ $((grace -= 1)) -ge 0 ] && kill -0 $$; do sleep 1; done
  [ -z "$folder" ] || rm -rf -- "$folder"
  kill -s KILL 0
) >/dev/null 2>&1 &
exec "$@" 3<&-
"""


class TetheredProcess:
    """A command and its descendants, in a process group of their own.

    Stopping gives the command `grace` seconds after SIGTERM, then kills the group.
    If the parent dies first, the same happens and `folder` is removed.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
        folder: Path | None = None,
        grace: int = 10,
    ) -> None:
        self._grace = grace
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "tether", str(grace), folder or "", *command],
            env=os.environ | dict(env or {}),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self.pid = self._process.pid

    @property
    def status(self) -> int | None:
        """The command's exit status, or None while it runs."""
        return self._process.poll()

    def is_running(self) -> bool:
        return self.status is None

    def terminate(self) -> None:
        self._process.terminate()

    def stop(self, at_once: bool = False) -> None:
        pipe = self._process.stdin
        if pipe is None or pipe.closed:
            return
        self.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if at_once else self._grace)
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        pipe.close()
