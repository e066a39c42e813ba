# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Limits on what one video may cost, whichever backend decodes it."""

from vllm import envs
from vllm.exceptions import MediaLimitError
from vllm.utils.mem_constants import MiB_bytes

# About 10,000 frames of 1080p. Less work than this is never called a bomb.
_ALWAYS_ALLOWED_PIXELS = 20_000_000_000


def check_file_size(num_bytes: int, in_parts: bool = False) -> None:
    """The default guards memory, so it leaves a file that is read in parts alone."""
    if in_parts and not envs.is_set("VLLM_MAX_VIDEO_FILESIZE_MB"):
        return
    limit = envs.VLLM_MAX_VIDEO_FILESIZE_MB
    if 0 < limit * MiB_bytes < num_bytes:
        raise MediaLimitError(
            f"The video is larger than VLLM_MAX_VIDEO_FILESIZE_MB={limit}."
        )


def check_packet_count(packets: int) -> None:
    limit = envs.VLLM_MAX_VIDEO_PACKETS
    if 0 < limit < packets:
        raise MediaLimitError(
            f"The video has more than VLLM_MAX_VIDEO_PACKETS={limit}."
        )


def check_decode_work(pictures: int, width: int, height: int, file_bytes: int) -> None:
    """Refuse, before decoding, a video that needs too many pixels decoded.

    `pictures` counts those that the sampled frames depend on too. The byte budget
    sees only the resized sample, so it cannot stop a decompression bomb.
    """
    pixels = pictures * width * height
    work = f"Sampling this video means decoding {pictures} frames of {width}x{height}"
    limit = envs.VLLM_MAX_VIDEO_DECODE_PIXELS
    if 0 < limit < pixels:
        raise MediaLimitError(
            f"{work}, more than VLLM_MAX_VIDEO_DECODE_PIXELS={limit}."
        )
    ratio = envs.VLLM_MAX_VIDEO_DECODE_PIXELS_PER_BYTE
    if ratio > 0 and pixels > _ALWAYS_ALLOWED_PIXELS + ratio * file_bytes:
        raise MediaLimitError(
            f"{work} from only {file_bytes} bytes, like a decompression bomb: "
            f"more than VLLM_MAX_VIDEO_DECODE_PIXELS_PER_BYTE={ratio}."
        )
