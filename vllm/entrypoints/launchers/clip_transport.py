# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep a server's clips on the GPU, if a check shows that CUDA IPC works here."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Mapping

from vllm import envs
from vllm.logger import init_logger

from .utils import ipc_check
from .utils.tethered import TetheredProcess
from .video_defaults import Machine, ServeOptions, gpus_per_server, with_video_defaults

logger = init_logger(__name__)

_CHECK_SECONDS = 120


async def cuda_ipc_fault(env: Mapping[str, str], device: str = "cuda") -> str | None:
    """Why processes with `env` cannot share memory on `device`, or None if they can."""
    command = [sys.executable, "-P", ipc_check.__file__, device]
    deadline = time.monotonic() + _CHECK_SECONDS
    with tempfile.TemporaryFile() as output:
        check = TetheredProcess(command, env=env, output=output, grace=2)
        try:
            while check.is_running():
                if time.monotonic() > deadline:
                    return f"The check did not end within {_CHECK_SECONDS} s"
                await asyncio.sleep(0.05)
        finally:
            check.stop()
        if check.status == 0:
            return None
        output.seek(0)
        lines = output.read().decode(errors="replace").splitlines()
    faults = [line for line in lines if line.startswith(ipc_check.FAULT)] or lines
    if not faults:
        return f"The check ended with status {check.status}"
    return faults[-1].removeprefix(ipc_check.FAULT)


def _would_have_arenas(options: ServeOptions) -> bool:
    """Without arenas, `torch_shm` copies every tensor through /dev/shm for no gain."""
    media = options["media_io_kwargs"]
    video = media["video"]
    decodes_on_gpu = (
        bool({"auto", "pynvvideocodec"} & {video.get("backend"), _loader(video)})
        or (video.get("backend") == "torchcodec" and "cuda" in str(video.get("device")))
        or media.get("image", {}).get("image_backend") == "nvjpeg"
    )
    processor = options.get("mm_processor_kwargs") or {}
    return (
        decodes_on_gpu
        and options["mm_ipc_gpu_memory_gb"] != 0
        and gpus_per_server(options) == 1
        and options.get("distributed_executor_backend") in (None, "uni")
        and processor.get("device", options.get("mm_processor_device")) != "cpu"
        and not options.get("ec_transfer_config")
        and not envs.VLLM_USE_RUST_FRONTEND
        # With any other method, `torch_shm` refuses to start.
        and os.getenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn") == "spawn"
    )


def _loader(video: Mapping[str, object]) -> object:
    return video.get("video_backend") or os.getenv("VLLM_VIDEO_LOADER_BACKEND")


async def with_clip_transport(
    given: ServeOptions, machine: Machine, env: Mapping[str, str]
) -> ServeOptions:
    """`given`, with `torch_shm` unless it chooses a transport or cannot use that.

    `env` is the server's, since MPS and torch's allocator both bear on CUDA IPC.
    """
    if "mm_tensor_ipc" in given or not machine.gpus:
        return given
    if not _would_have_arenas(with_video_defaults(given, machine)):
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
    return given | {"mm_tensor_ipc": "torch_shm"}
