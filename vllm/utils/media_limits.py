# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A large file meets several limits in turn. One refusal names them all."""

DOWNLOAD_LIMITS = (
    "Downloads are bounded by both VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB and "
    "VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB."
)
AUDIO_LIMITS = (
    "For long audio, raise all of VLLM_MAX_AUDIO_CLIP_FILESIZE_MB, "
    "VLLM_MAX_AUDIO_DECODE_DURATION_S, VLLM_MAX_AUDIO_DECODE_BYTES and "
    "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES, or ask for a part of it with #t=START,END. "
    f"{DOWNLOAD_LIMITS}"
)
