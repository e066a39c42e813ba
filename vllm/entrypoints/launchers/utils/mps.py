# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""CUDA MPS, which lets API processes decode while the engine uses the GPU."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from vllm.logger import init_logger

logger = init_logger(__name__)

_CONTROL = "nvidia-cuda-mps-control"
# The daemon detaches itself. The subshell starts it, and stops it at a line or the
# end of its input, which a dead owner's pipe gives. The shell itself could not do
# that, as a Ray worker that exits kills its direct children.
_KEEPER = f"""
exec 3<&0 </dev/null
(
  {_CONTROL} -d >/dev/null 3<&-; status=$?
  trap '' HUP INT PIPE TERM; echo $status; exec >/dev/null 2>&1
  read -r _ <&3
  [ $status != 0 ] || echo quit | timeout -s KILL 30 {_CONTROL}
  rm -rf -- "$CUDA_MPS_PIPE_DIRECTORY"
) &
exec >/dev/null; wait
"""


def _is_running() -> bool:
    """Whether a daemon answers a question with a number."""
    question = b"get_default_active_thread_percentage\n"
    reply = subprocess.run([_CONTROL], input=question, capture_output=True, timeout=30)
    return reply.returncode == 0 and reply.stdout.strip()[:1].isdigit()


def _log_folder(gpu: str) -> str | None:
    """A folder of the daemon's own within the user's, as all name their logs alike."""
    if chosen := os.getenv("CUDA_MPS_LOG_DIRECTORY"):
        with suppress(OSError):
            Path(chosen, gpu).mkdir(parents=True, exist_ok=True)
            return os.path.join(chosen, gpu)
    return chosen


@contextmanager
def cuda_mps(gpus: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yield the environment of an MPS client, starting a daemon if there is none.

    Each call starts its own, which only that environment leads to. `gpus` are
    UUIDs, as a daemon renumbers the GPUs that it is given.
    """
    is_installed = shutil.which(_CONTROL) is not None
    if gpus and not is_installed:
        logger.warning_once(
            "%s is not installed. Running slower, without it.", _CONTROL
        )
    if not gpus or not is_installed:
        yield {}
        return
    if _is_running():
        logger.info_once("Using the CUDA MPS daemon that is already running.")
        yield {}
        return
    folder = tempfile.mkdtemp(prefix="vllm-mps-")
    env = {
        "CUDA_MPS_PIPE_DIRECTORY": folder,
        "CUDA_MPS_LOG_DIRECTORY": _log_folder(gpus[0]) or folder,
        "CUDA_VISIBLE_DEVICES": ",".join(gpus),
    }
    keeper = subprocess.Popen(
        ["/bin/sh", "-c", _KEEPER],
        env=os.environ | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        assert keeper.stdout is not None
        if not (is_started := keeper.stdout.readline() == b"0\n"):
            logger.warning("CUDA MPS did not start. Running slower, without it.")
        yield env if is_started else {}
    finally:
        keeper.communicate(b"\n")
