# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep a server's clips on the GPU, if a check shows that CUDA IPC works here."""

import argparse
import asyncio
import copy
import tempfile
import time
from collections.abc import Mapping

from vllm.logger import init_logger
from vllm.utils import cuda_ipc_check as ipc_check

from .utils.tethered import TetheredProcess
from .video_defaults import Machine, ServeOptions, gpus_per_server

logger = init_logger(__name__)

WHERE_USEFUL = "torch_shm where useful"
"""An `mm_tensor_ipc` that `settle_clip_transport` replaces, in the server's process."""


async def cuda_ipc_fault(env: Mapping[str, str], device: str = "cuda") -> str | None:
    """Why processes with `env` cannot share memory on `device`, or None if they can."""
    deadline = time.monotonic() + ipc_check.CHECK_SECONDS
    with tempfile.TemporaryFile() as output:
        command = ipc_check.command(device)
        check = TetheredProcess(command, env=env, output=output, grace=2)
        try:
            while check.is_running():
                if time.monotonic() > deadline:
                    return ipc_check.fault_in(b"", None)
                await asyncio.sleep(0.05)
        finally:
            check.stop()
        output.seek(0)
        return ipc_check.fault_in(output.read(), check.status)


async def with_clip_transport(
    given: ServeOptions, machine: Machine, env: Mapping[str, str]
) -> ServeOptions:
    """`given`, with leave to use `torch_shm` if it names no transport and that works.

    `env` is the server's, since MPS and torch's allocator both bear on CUDA IPC.
    """
    if "mm_tensor_ipc" in given or not machine.gpus or gpus_per_server(given) > 1:
        return given
    chosen = (given.get("device_ids") or [0])[0]
    gpu = dict(enumerate(machine.gpus)).get(chosen, str(chosen))
    if fault := await cuda_ipc_fault({**env, "CUDA_VISIBLE_DEVICES": gpu}):
        logger.warning(
            "CUDA IPC does not work on %s, so clips go through host memory, which "
            "takes more CPU time. %s",
            gpu,
            fault,
        )
        return given
    return given | {"mm_tensor_ipc": WHERE_USEFUL}


def settle_clip_transport(args: argparse.Namespace) -> None:
    """Choose `torch_shm` only if the engine would then keep clips on the GPU.

    Otherwise it copies every tensor through /dev/shm, for no gain.
    """
    if args.mm_tensor_ipc != WHERE_USEFUL:
        return

    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.multimodal.gpu.transport import keeps_frames_on_gpu

    trial = copy.deepcopy(args)
    trial.mm_tensor_ipc, args.mm_tensor_ipc = "torch_shm", "direct_rpc"
    try:
        config = AsyncEngineArgs.from_cli_args(trial).create_engine_config()
    except ValueError:
        return  # If the transport is not the cause, the server meets the same error.
    if keeps_frames_on_gpu(config):
        args.mm_tensor_ipc = "torch_shm"
