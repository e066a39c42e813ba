# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell speech from silence, noise and music, with Silero's voice activity detector.

A speech model that is given any of those makes up words. Silero's own interface takes
one frame at a time and keeps state, so its weights are run here on many at once.
"""

from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.torch import load_file

from vllm.multimodal.prepare.threads import single_threaded
from vllm.utils.math_utils import cdiv

Samples = npt.NDArray[np.float32]

RATE = 16000
FRAME = 512
"""The samples that each probability is about."""

_WEIGHTS = "silero_vad/data/silero_vad_16k.safetensors"
_CONTEXT, _FEATURES = 64, 128
# Frames that are made equally loud, and those before them that the detector also hears.
_STRETCH, _LEAD = 96, 32
_STRETCHES_AT_ONCE = 16
_MOST_GAIN = 100.0


@cache
def detector() -> Callable[[torch.Tensor], torch.Tensor]:
    """From rows of whole frames to each frame's probability of speech."""
    # Importing the package would leave the whole process with one thread for PyTorch.
    weights = load_file(str(distribution("silero-vad").locate_file(_WEIGHTS)))
    memory = torch.nn.LSTM(_FEATURES, _FEATURES, batch_first=True)
    names = memory.state_dict()
    memory.load_state_dict({n: weights[f"lstm_cell.{n[:-3]}"] for n in names})

    def layer(name: str, x: torch.Tensor, **options: int) -> torch.Tensor:
        return F.conv1d(
            x, weights[f"{name}.weight"], weights[f"{name}.bias"], **options
        )

    @torch.inference_mode()
    @single_threaded()
    def detect(rows: torch.Tensor) -> torch.Tensor:
        frames = F.pad(rows, (_CONTEXT, 0)).unfold(1, _CONTEXT + FRAME, FRAME)
        x = F.pad(frames.flatten(0, 1), (0, _CONTEXT), "reflect").unfold(1, 256, 128)
        x = torch.hypot(*F.linear(x, weights["stft_conv.weight"][:, 0]).chunk(2, 2)).mT
        for number, stride in enumerate((1, 2, 2, 1), 1):
            x = layer(f"conv{number}", x, stride=stride, padding=1).relu()
        x = memory(x.reshape(len(rows), -1, _FEATURES))[0].relu()
        return layer("final_conv", x.mT)[:, 0].sigmoid()

    return detect


def speech_probabilities(samples: Samples) -> Samples:
    """For each frame, how likely it is that someone speaks."""
    step, lead = _STRETCH * FRAME, _LEAD * FRAME
    padded = np.pad(samples, (lead, -len(samples) % step))
    stretches = sliding_window_view(padded, lead + step)[::step]
    found = []
    for first in range(0, len(stretches), _STRETCHES_AT_ONCE):
        rows = stretches[first : first + _STRETCHES_AT_ONCE]
        # The detector misses a quiet voice, which a speech model understands well.
        peaks = np.maximum(abs(rows).max(1, keepdims=True), 1 / _MOST_GAIN)
        found.append(detector()(torch.from_numpy(rows / peaks)).numpy()[:, _LEAD:])
    return np.concatenate(found).ravel()[: cdiv(len(samples), FRAME)]
