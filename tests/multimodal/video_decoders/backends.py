# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The backends that take their frames from the index, on a machine with no GPU.

They arrive one patch at a time, so each is listed once its module is there.
"""

from importlib.util import find_spec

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
