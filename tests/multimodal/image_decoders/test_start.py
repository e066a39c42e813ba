# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the start says of an image decoder that cannot work."""

import pytest

from vllm.multimodal.image_decoders import nvjpeg


def test_nvjpeg_without_a_gpu_stops_the_start(renderer_of, monkeypatch):
    monkeypatch.setattr(nvjpeg.current_platform, "is_cuda", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        renderer_of("Qwen2VL", "nvjpeg")
