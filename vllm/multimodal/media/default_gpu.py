# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An API process's part in decoding on the GPU by default: it takes up its share."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import TYPE_CHECKING

from vllm.logger import init_logger
from vllm.utils.cuda_ipc_check import ipc_fault
from vllm.utils.mem_constants import MiB_bytes

from .. import gpu_ipc_memory
from ..gpu.arena import FrameArena
from ..gpu.default_share import DefaultShare
from ..gpu.device import set_decode_device
from ..gpu.placement import decode_device_index

if TYPE_CHECKING:
    from vllm.config import VllmConfig

logger = init_logger(__name__)

_NAMES = {"video": "video", "image": "JPEGs"}


def _start_video(share: DefaultShare) -> None:
    from ..video_decoders.nvdec.backend import keep_decoders_in
    from .video_warmup import warm_up

    keep_decoders_in(share.decoders)
    warm_up("nvdec", {}, advises_mps=False)


def _start_images(_: DefaultShare) -> None:
    from ..image_decoders import nvjpeg

    nvjpeg.warm_up()


_STARTS: dict[str, Callable[[DefaultShare], None]] = {
    "video": _start_video,
    "image": _start_images,
}


class DefaultGpu:
    """Whatever fails here leaves that work on the CPU, and the server running."""

    def __init__(self, config: "VllmConfig") -> None:
        self._config = config
        self._mm_config = config.model_config.get_multimodal_config()
        self.arena = FrameArena(0) if self._mm_config.mm_has_default_arena else None
        """It has no room until the engine has set some aside."""
        self._modalities: frozenset[str] | None = None
        self._lock = threading.Lock()

    def warm_up(self) -> None:
        if self._mm_config.mm_gpu_default == "at_start":
            self.modalities()

    def modalities(self) -> frozenset[str]:
        """Those that are decoded on the GPU. The first call starts their decoders."""
        with self._lock:
            if self._modalities is None:
                # The test clips are no part of the request that may be waiting.
                self._modalities = Context().run(self._take_up)
            return self._modalities

    def _take_up(self) -> frozenset[str]:
        if (given := self._mm_config.mm_default_share) is None:
            return frozenset()  # It has no engine.
        if not (share := DefaultShare(**given)).modalities:
            logger.info("Decoding media on the CPU, as %s.", share.cause)
            return frozenset()

        set_decode_device(device := decode_device_index(self._config))
        gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(share.pool_mib / 1024)
        working, notes = list[str](), list[str]()
        with ThreadPoolExecutor(1) as aside:
            # The check's processes fit in the memory that nothing uses yet.
            check = (
                aside.submit(ipc_fault, f"cuda:{device}") if share.arena_mib else None
            )
            for modality in sorted(share.modalities, reverse=True):
                try:
                    _STARTS[modality](share)
                except Exception as error:
                    logger.debug("The GPU's decoder did not start.", exc_info=True)
                    notes.append(f"The CPU decodes {_NAMES[modality]}: {error}")
                else:
                    working.append(modality)
        if check and (fault := check.result()):
            notes.append(f"Items go through the host, as CUDA IPC fails: {fault}")
        elif check and self.arena is not None:
            self.arena.resize(share.arena_mib * MiB_bytes)
            notes.append("Items stay on the GPU for the engine.")
        logger.info(
            "Decoding %s on the GPU, in %d MiB with room for %d video decoder(s), "
            "as %s. %s --mm-ipc-gpu-memory-gb 0 turns this off.",
            " and ".join(_NAMES[name] for name in working) or "nothing",
            share.num_bytes // MiB_bytes,
            share.decoders,
            share.cause,
            " ".join(notes) or "Items go through the host.",
        )
        return frozenset(working)
