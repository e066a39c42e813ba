# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The backends that take their frames from the index, on a machine with no GPU.

They arrive one patch at a time, so each is listed once its module is there.
"""

from importlib.util import find_spec

import pytest

_MODULES = {
    "pyav": "pyav",
    "opencv": "libraries.opencv",
    "torchcodec": "libraries.torchcodec",
    "auto": "auto",
}
BACKENDS = [
    name
    for name, module in _MODULES.items()
    if find_spec(f"vllm.multimodal.video_decoders.{module}")
]
CPU_BACKENDS = [name for name in BACKENDS if name != "auto"]
GPU_BACKENDS = {
    "nvdec": {"backend": "nvdec"},
    "pynvvideocodec": {"backend": "pynvvideocodec"},
    "torchcodec_cuda": {"backend": "torchcodec", "device": "cuda"},
}
EVERY_BACKEND = [
    *(pytest.param({"backend": name}, id=name) for name in CPU_BACKENDS),
    *(pytest.param(o, id=n, marks=pytest.mark.gpu) for n, o in GPU_BACKENDS.items()),
]
"""The options of each, as a test's parameters."""
