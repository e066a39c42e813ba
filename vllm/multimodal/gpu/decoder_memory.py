# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How many GPU decoders a process keeps, and what each costs in GPU memory."""

import math

from vllm.utils.mem_constants import MiB_bytes

from .nvdec_card import count_engines

# A process's CUDA context and the driver's allocations, measured on an H200.
CONTEXT_BYTES = 620 * MiB_bytes
LEAST_SLOT_BYTES = 128 * MiB_bytes
_LEAST_DECODERS = 2

# What a process's CUDA context grows by once it runs torch's own kernels.
TORCH_KERNELS_BYTES = 96 * MiB_bytes
# nvJPEG keeps buffers for the largest picture that it has decoded.
MAX_JPEG_PIXELS = 26_000_000
JPEG_DECODER_BYTES = 256 * MiB_bytes
# torchcodec copies pictures out of the decoder, and a flush returns several at once.
TORCHCODEC_COPIES = 6


def decoders_of_each(engines: int, processes: int) -> int:
    """One process's part of a card's engines."""
    return max(_LEAST_DECODERS, math.ceil(engines / max(1, processes)))


def default_hw_decoders(api_process_count: int = 1) -> int:
    """For how many decoders of 4K each API process has memory set aside."""
    return decoders_of_each(count_engines(), api_process_count)


def running_decoders() -> int:
    """The most that one process runs at once. It can then fill the card alone.

    With one decoder to an engine, engines would wait for the CPU and for the fit.
    """
    return 2 * max(_LEAST_DECODERS, count_engines())


def torchcodec_decoders(api_process_count: int = 1) -> int:
    """The same for torchcodec, which cannot count engines. It assumes 8."""
    return max(_LEAST_DECODERS, 8 // max(1, api_process_count))


def _picture_bytes(width: int, height: int, bit_depth: int) -> int:
    return width * height * 3 // 2 * math.ceil(bit_depth / 8)


def decoder_bytes(
    width: int, height: int, bit_depth: int = 8, is_level_6: bool = False
) -> int:
    """An estimate of one decoder's reference and output surfaces.

    At 4K on an H200, H.264 took 208 MiB, VP9 246, HEVC 256 and 10-bit HEVC 480. Only
    level 6 allows 16 references at that size, with which H.264 took 376.
    """
    pictures = 28 if is_level_6 else 17
    return 64 * MiB_bytes + pictures * _picture_bytes(width, height, bit_depth)


def working_bytes(
    scratch: int, size: tuple[int, int], bit_depth: int, excess: int, copies: int
) -> int:
    """What a decoder leases while it works, with room for the allocators' rounding.

    `excess` is what it takes beyond the bytes set aside for a decoder, and `copies`
    how many pictures its library holds outside it.
    """
    held = scratch + copies * _picture_bytes(*size, bit_depth)
    return math.ceil(1.4 * held + 1.1 * max(0, excess))


def slot_bytes(max_width: int | None = None, max_height: int | None = None) -> int:
    """What is set aside for each decoder. By default it covers 4K."""
    return max(LEAST_SLOT_BYTES, decoder_bytes(max_width or 3840, max_height or 2160))
