# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gather a backend's blocks of samples into one waveform, within the limits.

Only the blocks' samples count. A stated length is never consulted: it is often
absent or estimated, and a file can forge it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice

import numpy as np
import numpy.typing as npt

from vllm.exceptions import MediaLimitError
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from .source import UnreadableAudioError

Samples = npt.NDArray[np.float32]
Block = tuple[Samples, int]
"""Samples of shape `(channels, length)`, and their rate."""

Resample = Callable[[Iterable[Samples], int, int], Iterator[Samples]]
"""Streams consecutive samples from the first rate to the second."""

_SAMPLE_BYTES = 4
# A resampler's filter grows with the rate that a header states.
_MAX_RATE = 3_072_000
# libswresample gives nothing for an input that is shorter than its filter.
_MIN_RESAMPLED = 1024


@dataclass(frozen=True)
class AudioLimits:
    """How much audio one file may decode to. None or 0 is no limit."""

    max_duration_s: float | None = None
    max_decode_bytes: int | None = None

    @property
    def block_size(self) -> int:
        """The samples, over all channels, that a backend should decode at once.

        Many, so that threads seldom need the GIL, yet a small part of the limit.
        """
        share = (self.max_decode_bytes or GiB_bytes) // _SAMPLE_BYTES // 32
        return min(max(share, 1 << 12), 1 << 20)

    def check(self, length: int, rate: float, size: int) -> None:
        """Refuse `length` samples a channel, which take `size` bytes in all."""
        if self.max_duration_s and length > rate * self.max_duration_s:
            raise MediaLimitError(
                f"Audio exceeds maximum allowed duration of {self.max_duration_s}s. "
                "Set VLLM_MAX_AUDIO_DECODE_DURATION_S to increase this limit."
            )
        if self.max_decode_bytes and size > self.max_decode_bytes:
            raise MediaLimitError(
                f"Audio decode exceeded {self.max_decode_bytes / MiB_bytes:.4g} MiB "
                "memory limit. Set VLLM_MAX_AUDIO_DECODE_BYTES to increase this limit."
            )


def at_rate(
    blocks: Iterable[Block], sr: float | None, resample: Resample, block_size: int
) -> Iterator[Block]:
    """Bring `blocks` to `sr`, or else to the rate of the first."""
    if sr and round(sr) < 1:
        raise ValueError(f"The sample rate must be positive, not {sr}.")
    target = round(sr or 0)
    for (channels, rate), run in groupby(blocks, lambda b: (len(b[0]), b[1])):
        if not 0 < rate <= _MAX_RATE:
            raise UnreadableAudioError(f"its sample rate is {rate} Hz")
        target = target or rate
        if rate == target:
            yield from run
            continue

        # Upsampling must not make a block larger than `block_size`.
        step = max(block_size * min(rate, target) // target // channels, 1)
        pieces = (
            samples[:, start : start + step]
            for samples, _ in run
            for start in range(0, samples.shape[1], step)
        )
        head = list(islice(pieces, 2))
        keep = None
        if len(head) == 1 and head[0].shape[1] < _MIN_RESAMPLED <= step:
            keep = math.ceil(head[0].shape[1] * target / rate)
            head = [np.pad(head[0], [(0, 0), (0, _MIN_RESAMPLED - head[0].shape[1])])]
        for samples in resample(chain(head, pieces), rate, target):
            yield samples[:, :keep], target
            if keep is not None:
                keep = max(keep - samples.shape[1], 0)


def average(samples: Samples, out: Samples) -> None:
    np.mean(np.ascontiguousarray(samples), axis=0, out=out)


def gather(
    blocks: Iterable[Block],
    mono: bool,
    limits: AudioLimits,
    mix: Callable[[Samples, Samples], None] = average,
) -> tuple[Samples, int]:
    """Join `blocks`, all of one rate. With `mono`, `mix` makes one channel of each."""
    # Pages that are never written cost nothing, and no joining copy is needed.
    reserved = min(limits.max_decode_bytes or 256 * MiB_bytes, 4 * GiB_bytes)
    buffer = np.empty(reserved // _SAMPLE_BYTES, np.float32)
    rows = length = size = rate = 0
    for samples, rate in blocks:
        rows = rows or (1 if mono else len(samples))
        if not mono and len(samples) != rows:
            raise UnreadableAudioError("its channel count changes, so it needs mono")
        start, length = length, length + samples.shape[1]
        size += samples.nbytes
        limits.check(length, rate, size)
        if rows * length > len(buffer):
            filled = _as_rows(buffer, rows)[:, :start]
            buffer = np.empty(2 * rows * length, np.float32)
            _as_rows(buffer, rows)[:, :start] = filled
            del filled
        out = _as_rows(buffer, rows)[:, start:length]
        if len(samples) == rows:
            out[:] = samples
        else:
            mix(samples, out[0])
    if not length:
        raise UnreadableAudioError("it holds no audio samples")

    for row in range(1, rows):
        buffer[row * length : (row + 1) * length] = _as_rows(buffer, rows)[row, :length]
    buffer.resize((length,) if mono else (rows, length), refcheck=False)
    return buffer, rate


def _as_rows(buffer: Samples, rows: int) -> Samples:
    return buffer[: len(buffer) // rows * rows].reshape(rows, -1)
