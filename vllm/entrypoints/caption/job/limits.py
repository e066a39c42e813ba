# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The limits on media for a process that reads only the user's own clips."""

import os
from collections.abc import Mapping
from typing import Any

LARGEST_FILE_MB = 1 << 20
# A server's defaults guard it against strangers, but these clips are the user's own.
# The limit on pixels for each byte stays, and still refuses a decompression bomb.
_ROOMY_LIMITS = {
    "VLLM_AUDIO_FETCH_TIMEOUT": 3600,
    "VLLM_IMAGE_FETCH_TIMEOUT": 300,
    "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB": LARGEST_FILE_MB,
    "VLLM_MAX_AUDIO_DECODE_BYTES": 16 << 30,
    "VLLM_MAX_AUDIO_DECODE_DURATION_S": 24 * 3600,
    "VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB": LARGEST_FILE_MB,
    "VLLM_MAX_MEDIA_PREPROCESSING_BYTES": 16 << 30,
    "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": 16 << 30,
    "VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB": LARGEST_FILE_MB,
    "VLLM_MAX_VIDEO_DECODE_PIXELS": 10**13,
    "VLLM_MAX_VIDEO_FILESIZE_MB": LARGEST_FILE_MB,
    "VLLM_MAX_VIDEO_PACKETS": 10**7,
    "VLLM_VIDEO_FETCH_TIMEOUT": 3600,
}


def roomy_limits() -> dict[str, str]:
    """The variables for a process that reads the user's clips. The user's own stay."""
    return {name: os.getenv(name, str(value)) for name, value in _ROOMY_LIMITS.items()}


def raise_own_limits() -> None:
    """Let this process read what its engine would, for splitting and for the report."""
    limits = roomy_limits()
    # Here it stands for the limit of a server that files are uploaded to.
    del limits["VLLM_MAX_VIDEO_FILESIZE_MB"]
    os.environ.update(limits)


def with_roomy_images(options: Mapping[str, Any]) -> dict[str, Any]:
    """An engine's options, with the one limit raised that no variable sets."""
    media = options.get("media_io_kwargs", {})
    image = {"max_filesize_mb": LARGEST_FILE_MB} | media.get("image", {})
    return {**options, "media_io_kwargs": media | {"image": image}}
