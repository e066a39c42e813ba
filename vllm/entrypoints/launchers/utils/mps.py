# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""CUDA MPS, which lets API processes decode while the engine uses the GPU."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vllm.logger import init_logger

from .tethered import TetheredProcess

logger = init_logger(__name__)

_CONTROL = "nvidia-cuda-mps-control"
# The daemon detaches itself, so this stands in for it on the tether.
_KEEPER = f"trap 'echo quit | {_CONTROL}; exit' TERM; sleep infinity & wait"


def _is_running() -> bool:
    reply = subprocess.run(
        [_CONTROL], input=b"get_server_list\n", capture_output=True, timeout=30
    )
    return reply.returncode == 0 and b"Cannot find" not in reply.stdout + reply.stderr


@contextmanager
def cuda_mps(gpus: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yield the environment of an MPS client, starting a daemon if there is none.

    `gpus` are UUIDs, as a daemon renumbers the GPUs that it is given.
    """
    is_installed = shutil.which(_CONTROL) is not None
    if gpus and not is_installed:
        logger.warning("%s is not installed. Running slower, without it.", _CONTROL)
    if not gpus or not is_installed or _is_running():
        yield {}
        return
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="vllm-mps-"))
        env = {
            "CUDA_MPS_PIPE_DIRECTORY": folder,
            "CUDA_MPS_LOG_DIRECTORY": os.getenv("CUDA_MPS_LOG_DIRECTORY", folder),
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        }
        keeper = TetheredProcess(
            ["/bin/sh", "-c", _KEEPER], env=env, folder=Path(folder), grace=30
        )
        stack.callback(keeper.stop)
        daemon = subprocess.run(
            [_CONTROL, "-d"],
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        if daemon.returncode:
            logger.warning("CUDA MPS did not start. Running slower, without it.")
        yield {} if daemon.returncode else env
