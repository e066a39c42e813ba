# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Ask the card how many NVDEC engines it has, and what they decode."""

import ctypes
from functools import cache

import torch

from vllm.logger import init_logger
from vllm.platforms import current_platform

from . import cuvid
from .device import decode_device

logger = init_logger(__name__)


@cache
def decode_caps(
    codec: str, bit_depth: int, chroma: int = cuvid.CHROMA_420
) -> cuvid.DecodeCaps | None:
    """Ask the driver, once and in torch's own context. None if that fails.

    A lack of memory may pass, so it is raised, and the next call asks again.
    """
    caps = cuvid.DecodeCaps(cuvid.CODEC_IDS[codec], chroma, bit_depth - 8)
    try:
        with cuvid.raising_out_of_memory(), cuvid.in_context(decode_device().index):
            cuvid.call("cuvidGetDecoderCaps", ctypes.byref(caps))
    except (OSError, cuvid.DriverError) as error:
        logger.warning_once("Cannot ask NVDEC what it decodes: %s.", str(error))
        return None
    return caps


@cache
def count_engines() -> int:
    """The card's NVDEC engines: 0 without a card, or without its video libraries.

    Like `decode_caps`, it raises a lack of memory and asks again at the next call.
    """
    if not current_platform.is_cuda():
        return 0
    caps = decode_caps("h264", 8, cuvid.CHROMA_420)
    return caps.num_decoder_engines if caps else 0


def may_have_nvdec() -> bool:
    """Whether to offer a clip to NVDEC. A card too full to answer may have one."""
    try:
        return count_engines() > 0
    except torch.OutOfMemoryError:
        return True
