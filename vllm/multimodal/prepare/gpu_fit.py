# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Convert, turn and resize one picture on the GPU, to the bytes the CPU path gives."""

import math
import threading
from dataclasses import astuple
from enum import IntEnum
from functools import lru_cache
from itertools import groupby, pairwise

import av
import torch

from ..loading.fallbacks import BackendRefusal
from ..loading.frame_fit import GPU_FILTERS, Size
from .colour_tags import FULL_RANGE, LUMA_WEIGHTS
from .fit import FrameOutput
from .gpu_kernels import convert, resample, tone_map
from .stream_format import StreamFormat
from .tone import ToneMap, signal_matrix

_BLOCK = 1024
_RESAMPLE_BLOCK = 512
# Triton compiles a kernel on first use, and not safely from several threads.
launching = threading.Lock()


def _stage_sizes(
    source: Size, output: FrameOutput, unstretched: Size | None = None
) -> list[Size]:
    """Like the CPU's, the resize goes across first, and rounds between passes."""
    stages = [source, (source[0], output.width), (output.height, output.width)]
    return [size for size, _ in groupby([unstretched or source, *stages])]


def scratch_bytes(
    source: Size, output: FrameOutput, unstretched: Size | None = None
) -> int:
    """The GPU memory that one `GpuFitter` holds."""
    return sum(3 * math.prod(s) for s in _stage_sizes(source, output, unstretched))


def _is_cubic(output: FrameOutput) -> bool:
    if output.filter not in (None, *GPU_FILTERS):
        raise BackendRefusal(f"the {output.filter} filter")
    return output.filter != "bilinear"


def _resize(source: torch.Tensor, target: torch.Tensor, is_cubic: bool) -> None:
    axis = 0 if source.shape[1] == target.shape[1] else 1
    old, new = source.shape[axis], target.shape[axis]
    taps = math.ceil((4 if is_cubic else 2) * max(old / new, 1))
    pixels = target.numel() // 3
    resample[(math.ceil(pixels / _RESAMPLE_BLOCK),)](
        source,
        target,
        pixels,
        old,
        new,
        source.stride(axis) // 3,
        taps,
        int(is_cubic),
        BLOCK=_RESAMPLE_BLOCK,
    )


def resize_picture(picture: torch.Tensor, output: FrameOutput) -> torch.Tensor:
    """Resize contiguous HWC RGB, on the current stream."""
    for size in _stage_sizes((picture.shape[0], picture.shape[1]), output)[1:]:
        source, picture = picture, picture.new_empty((*size, 3))
        with launching:
            _resize(source, picture, _is_cubic(output))
    return picture


class _Chroma(IntEnum):
    """How swscale finds a pixel's chroma."""

    NEAREST = 0
    INTERPOLATED_FOR_PAIRS = 1
    INTERPOLATED = 2
    ITS_OWN = 3

    @classmethod
    def of(cls, format_: StreamFormat) -> "_Chroma":
        if "444" in format_.pix_fmt:
            return cls.ITS_OWN
        if format_.pix_fmt.endswith("420p") and format_.height % 2 == 0:
            return cls.NEAREST
        return cls.INTERPOLATED if format_.width % 2 else cls.INTERPOLATED_FOR_PAIRS


def _is_full_range(format_: StreamFormat) -> bool:
    return format_.color_range == FULL_RANGE or format_.pix_fmt.startswith("yuvj")


def _sdr_colours(format_: StreamFormat) -> tuple[float, ...]:
    """The arguments of `convert` from `black` on."""
    kr, kb = LUMA_WEIGHTS[format_.colorspace]
    luma, chroma = (1, 1) if _is_full_range(format_) else (255 / 219, 255 / 224)
    red, blue = 2 * (1 - kr) * chroma, 2 * (1 - kb) * chroma
    green = 1 - kr - kb
    gains = (luma, red, -blue * kb / green, -red * kr / green, blue)
    # FFmpeg's chroma locations: 1 left, 3 top left, 4 top, 5 and 6 bottom.
    location = format_.chroma_location
    return (
        0 if _is_full_range(format_) else 16 * 8,
        *(round(gain * 8192) for gain in gains),
        0.25 if location in (1, 3, 5) else 0.0,
        {3: 0.0, 4: 0.0, 5: 1.0, 6: 1.0}.get(location, 0.5),
    )


@lru_cache(maxsize=8)
def _tone_tables(tone: ToneMap, device: torch.device) -> list[torch.Tensor]:
    return [torch.from_numpy(table).to(device) for table in astuple(tone)]


def _hdr_colours(format_: StreamFormat, device: torch.device) -> list[torch.Tensor]:
    """The arguments of `tone_map` from `signal` on."""
    depth = av.VideoFormat(format_.pix_fmt).components[0].bits
    signal = signal_matrix(format_.colorspace, _is_full_range(format_), depth)
    signal[:, :3] /= 1 << 16 - depth
    tables = _tone_tables(ToneMap.of(format_.transfer, format_.primaries), device)
    return [torch.from_numpy(signal).to(device), *tables]


class GpuFitter:
    """Fits pictures one at a time, on the current stream."""

    def __init__(
        self, format_: StreamFormat, output: FrameOutput, device: torch.device
    ) -> None:
        self._format, self._chroma = format_, _Chroma.of(format_)
        height, width = (n + n % 2 for n in (format_.height, format_.width))
        is_planar = self._chroma is _Chroma.ITS_OWN
        self._shape = (height * 3 if is_planar else height * 3 // 2, width)
        sizes = _stage_sizes(format_.upright_size, output, format_.turned_size)
        self._stages = [
            torch.empty((*size, 3), dtype=torch.uint8, device=device) for size in sizes
        ]
        self._is_cubic = [_is_cubic(output)] * (len(sizes) - 1)
        if format_.upright_size != format_.turned_size:
            self._is_cubic[0] = True
        turn = format_.orientation
        self._geometry = (
            self._stages[0],
            format_.height,
            format_.width,
            *format_.window,
            turn.transpose + 2 * turn.flip_x + 4 * turn.flip_y,
            int(self._chroma),
        )
        self._colours = (
            _hdr_colours(format_, device) if format_.is_hdr else _sdr_colours(format_)
        )

    def fit(self, surface: torch.Tensor, by_field: bool = False) -> torch.Tensor:
        """A picture as HWC RGB, which the next call overwrites.

        `surface` has the luma rows, padded to an even size, and then interleaved
        4:2:0 chroma or the two planes of 4:4:4. Samples deeper than 8 bits fill the
        top of 16. `by_field` is for an interlaced picture.
        """
        format_, size = self._format, surface.element_size()
        if surface.shape != self._shape:
            raise BackendRefusal("a picture of another size than its header's")
        if by_field and (self._chroma is not _Chroma.NEAREST or format_.height % 4):
            raise BackendRefusal("interlaced video of this size")
        grid = (math.ceil(self._stages[0].numel() / 3 / _BLOCK),)
        where = (surface.data_ptr(), surface.stride(0), *self._geometry)
        with launching:
            if format_.is_hdr:
                tone_map[grid](*where, size, *self._colours, BLOCK=_BLOCK)
            else:
                colours = (int(by_field), *self._colours)
                convert[grid](*where, *colours, DEEP=size == 2, BLOCK=_BLOCK)
            for pair, is_cubic in zip(pairwise(self._stages), self._is_cubic):
                _resize(*pair, is_cubic)
        return self._stages[-1]
