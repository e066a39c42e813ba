# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give nvJPEG's pictures the smooth chroma that libjpeg's have.

nvJPEG repeats each chroma sample over its pixels. libjpeg, and so Pillow, gives a
quarter of the weight to the next sample along each subsampled axis. They otherwise
agree to the bit, but this alone differs by several levels in saturated detail.
"""

import torch

from vllm.triton_utils import tl, triton

from ..prepare.gpu_fit import launching

_BLOCK = 1024


@triton.jit(do_not_specialize=["height", "width", "halved_x", "halved_y"])
def _smooth(  # type: ignore[no-untyped-def]
    planes, picture, height, width, halved_x, halved_y, BLOCK: tl.constexpr
):
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    area = height * width
    mask = pixel < area
    y, x = pixel // width, pixel % width
    # The adjacent pixel on the outer side has the next chroma sample.
    other_x = tl.minimum(tl.maximum(x + (x % 2 * 2 - 1) * halved_x, 0), width - 1)
    other_y = tl.minimum(tl.maximum(y + (y % 2 * 2 - 1) * halved_y, 0), height - 1)
    red = tl.zeros([BLOCK], tl.float32)
    green = tl.zeros([BLOCK], tl.float32)
    blue = tl.zeros([BLOCK], tl.float32)
    for tap in tl.static_range(4):
        at = planes + (other_y if tap // 2 else y) * width + (other_x if tap % 2 else x)
        r = tl.load(at, mask, 0).to(tl.float32)
        g = tl.load(at + area, mask, 0).to(tl.float32)
        b = tl.load(at + 2 * area, mask, 0).to(tl.float32)
        luma = 0.299 * r + 0.587 * g + 0.114 * b
        weight = (3 - tap // 2 * 2) * (3 - tap % 2 * 2) / 16
        # Every tap gives its chroma, and the pixel itself its luma too.
        shift = luma * ((1 if tap == 0 else 0) - weight)
        red += weight * r + shift
        green += weight * g + shift
        blue += weight * b + shift
    target = picture + pixel * 3
    tl.store(target, tl.minimum(tl.maximum(red + 0.5, 0), 255).to(tl.uint8), mask)
    tl.store(target + 1, tl.minimum(tl.maximum(green + 0.5, 0), 255).to(tl.uint8), mask)
    tl.store(target + 2, tl.minimum(tl.maximum(blue + 0.5, 0), 255).to(tl.uint8), mask)


def smooth_chroma(planes: torch.Tensor, halved_x: bool, halved_y: bool) -> torch.Tensor:
    """CHW RGB with repeated chroma, as HWC RGB with interpolated chroma."""
    _, height, width = planes.shape
    picture = planes.new_empty((height, width, 3))
    with launching:
        _smooth[(-(-height * width // _BLOCK),)](
            planes.contiguous(),
            picture,
            height,
            width,
            int(halved_x),
            int(halved_y),
            BLOCK=_BLOCK,
        )
    return picture
