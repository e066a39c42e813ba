# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The backends that hold the limits while they decode.

torchcodec, which `auto` tries first, does so once its own patch is there.
"""

from importlib.util import find_spec

_HAS_TORCHCODEC = bool(find_spec("vllm.multimodal.audio_decoders.torchcodec"))
FFMPEG_BACKENDS = ["torchcodec"] * _HAS_TORCHCODEC + ["pyav"]
ANY_FORMAT_BACKENDS = ["auto"] * _HAS_TORCHCODEC + FFMPEG_BACKENDS
BACKENDS = [*ANY_FORMAT_BACKENDS, "soundfile"]
