# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A large file meets several limits in turn, so one refusal names them all."""

from collections.abc import Iterator
from contextlib import contextmanager

from vllm.connections import (
    MediaDownloadSizeExceededError,
    MediaRequestDownloadSizeExceededError,
)

from ..loading.context import around_load
from ..loading.metrics import is_over_limit

_DOWNLOAD_ERRORS = MediaDownloadSizeExceededError, MediaRequestDownloadSizeExceededError
_DOWNLOAD_LIMITS = (
    "Downloads are bounded by both VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB and "
    "VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB."
)
_AUDIO_LIMITS = (
    "For long audio, raise all of VLLM_MAX_AUDIO_CLIP_FILESIZE_MB, "
    "VLLM_MAX_AUDIO_DECODE_DURATION_S, VLLM_MAX_AUDIO_DECODE_BYTES and "
    "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES, or ask for a part of it with #t=START,END. "
    f"{_DOWNLOAD_LIMITS}"
)


def _add(error: Exception, hint: str) -> None:
    error.args = (f"{error.args[0].removesuffix('.')}. {hint}",)


@contextmanager
def naming_limits(modality: str | None) -> Iterator[None]:
    """Add the limits that would come next to a refusal in this block."""
    try:
        yield
    except Exception as error:
        if modality == "audio" and is_over_limit(error):
            _add(error, _AUDIO_LIMITS)
        elif isinstance(error.__cause__, _DOWNLOAD_ERRORS):
            _add(error, _DOWNLOAD_LIMITS)
        raise


with_limit_hints = around_load(
    lambda _, media_io: naming_limits(getattr(media_io, "modality", None))
)
