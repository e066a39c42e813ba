# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode a video's pictures on NVDEC."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # The backend loads PyAV and Triton, which a reader of `caps` does not need.
    if name == "decode_nvdec":
        return import_module(".backend", __name__).decode_nvdec
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
