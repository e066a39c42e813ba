# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Resample audio to the model's rate in the thread that decoded it.

It is the model's own resampler, so the processor finds the rate right, and skips that
step.
"""

import threading
from typing import Any

import numpy.typing as npt
import torch

from ..loading.context import MediaContext, current_context
from ..loading.stages import stage

# torch's convolution copies each input sample once for each window that holds it.
# Windows that fit the CPU's cache are also faster.
_UNFOLDED_SAMPLES = 1 << 19
_SHORT_SAMPLES = 1 << 17


class AudioFit:
    """The fit on offer where this is built, whichever thread then calls it."""

    def __init__(self, context: MediaContext | None = None) -> None:
        processor = (context or current_context()).get_processor()
        parser = processor and processor.info.data_parser
        self._resampler = getattr(parser, "audio_resampler", None)

    @stage("fit")
    def __call__(self, audio: tuple[npt.NDArray, float]) -> tuple[npt.NDArray, float]:
        if self._resampler is None or self._resampler.target_sr is None:
            return audio
        samples, rate = audio
        resampled = self._resampler.resample(samples, orig_sr=rate)
        return resampled, self._resampler.target_sr


class _WithoutOneDNN:
    """The switch is the whole process's, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._was_enabled = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._was_enabled = torch._C._get_mkldnn_enabled()
                torch._C._set_mkldnn_enabled(False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch._C._set_mkldnn_enabled(self._was_enabled)


without_onednn = _WithoutOneDNN()


def resample_in_windows(resampler: Any, audio: torch.Tensor) -> torch.Tensor:
    """What torchaudio's `resampler` makes of `audio`, in bounded memory."""
    if audio.numel() <= _SHORT_SAMPLES:
        return resampler(audio)

    # Each `stride` samples in give `phases` samples out.
    stride = resampler.orig_freq // resampler.gcd
    phases = resampler.new_freq // resampler.gcd
    unfolded = resampler.kernel.shape[-1] * audio.shape[:-1].numel()
    window = max(_UNFOLDED_SAMPLES // unfolded // 64, 1) * 64
    margin = -(-resampler.width // stride)
    length = audio.shape[-1]

    # torchaudio rounds the length to float32 before it rounds it up.
    total = int(torch.as_tensor(phases * length / stride).ceil())
    total = min(total, (length // stride + 1) * phases)
    result = audio.new_empty((*audio.shape[:-1], total))
    for first in range(0, -(-total // phases), window):
        lead = min(first, margin)
        start, stop = (first - lead) * stride, (first + window + margin) * stride
        stop = min(stop, length + stride)
        piece = audio[..., start:stop]
        if stop > length:
            piece = torch.nn.functional.pad(piece, (0, stop - length))
        out = result[..., first * phases : (first + window) * phases]
        out.copy_(resampler(piece).narrow(-1, lead * phases, out.shape[-1]))
    return result
