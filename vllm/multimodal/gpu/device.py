# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The GPU on which this process decodes."""

import torch

_device_index: int | None = None


def set_decode_device(index: int) -> None:
    global _device_index
    _device_index = index


def decode_device() -> torch.device:
    """Where this process decodes. An engine's worker only asks of its own GPU."""
    if _device_index is None and torch.cuda.is_initialized():
        return torch.device("cuda", torch.accelerator.current_device_index())
    return torch.device("cuda", _device_index or 0)
