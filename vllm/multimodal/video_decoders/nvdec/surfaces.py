# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a picture where a decoder has left it on the GPU."""

from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace

import torch


@dataclass(frozen=True)
class Picture:
    """One of a decoder's surfaces."""

    surface: int
    is_interlaced: bool


# A decoder gives its pictures at few addresses. A new view for each would cost more
# than mapping it, and 200 bytes that torch never releases.
@lru_cache(maxsize=1024)
def surface_at(
    address: int,
    device: torch.device,
    rows: int,
    width: int,
    pitch: int,
    item_bytes: int,
) -> torch.Tensor:
    """It owns nothing. `device` only keeps the views of different GPUs apart."""
    interface = {
        "version": 2,
        "shape": (rows, pitch // item_bytes),
        "typestr": "|u1" if item_bytes == 1 else "<i2",
        "data": (address, False),
    }
    rows_with_padding = SimpleNamespace(__cuda_array_interface__=interface)
    return torch.as_tensor(rows_with_padding)[:, :width]
