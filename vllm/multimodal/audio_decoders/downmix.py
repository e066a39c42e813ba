# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Mix channels down to one, each by where its speaker stands.

A mean leaves the centre of 5.1, where speech lies, 5 dB lower than FFmpeg does.
"""

from contextlib import suppress
from functools import cached_property, lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ..sources.byte_source import ByteSource, Content
from ..sources.demuxing import opened
from .probe import as_file, av, streams_of
from .waveform import Samples, average

_VORBIS_ORDER = ("FL", "FC", "FR", "SL", "SR", "BL", "BR", "BC", "LFE")
_USUAL_LAYOUTS = {6: "5.1", 8: "7.1"}
_LFE = 3


@lru_cache(maxsize=64)
def _weights(layout: str) -> npt.NDArray[np.float32] | None:
    """FFmpeg's weight for each channel, scaled to a sum of 1 so that nothing clips."""
    with suppress(av.FFmpegError, ValueError):
        impulses = np.eye(av.AudioLayout(layout).nb_channels, dtype=np.float32)
        frame = av.AudioFrame.from_ndarray(impulses, format="fltp", layout=layout)
        frame.sample_rate = 48000
        (mixed,) = av.AudioResampler("flt", "mono").resample(frame)
        weights = np.asarray(mixed.to_ndarray()[0], np.float32)
        if weights.any():
            return weights / weights.sum()
    return None


def _channel_names(encoded: Content | str, tracks: tuple[str, ...]) -> list[str]:
    with opened(as_file(encoded)) as container:
        audio = container and streams_of(container, encoded, tracks).audio
        codec = audio and audio.codec_context
        return [channel.name for channel in codec.layout.channels] if codec else []


def count_channels(
    source: BytesIO | Path | ByteSource, tracks: tuple[str, ...] = ()
) -> int:
    """How many channels were mixed, by the file's header. 1 if it does not say."""
    if isinstance(source, Path):
        return len(_channel_names(str(source), tracks)) or 1
    data = source.getvalue() if isinstance(source, BytesIO) else source
    return len(_channel_names(data, tracks)) or 1


class Downmix:
    """The mix of one file. It reads the layout only if it meets over two channels."""

    def __init__(
        self,
        encoded: Content | str,
        tracks: tuple[str, ...] = (),
        vorbis_order: bool = False,
    ) -> None:
        self._encoded, self._tracks, self._vorbis_order = encoded, tracks, vorbis_order

    @cached_property
    def _speakers(self) -> list[str]:
        names = _channel_names(self._encoded, self._tracks)
        if self._vorbis_order:
            return [name for name in _VORBIS_ORDER if name in names]
        return [name for name in names if name != "NONE"]

    def _weights_of(self, channels: int) -> npt.NDArray[np.float32] | None:
        if channels <= 2:
            return None
        if len(self._speakers) == channels:
            return _weights("+".join(self._speakers))
        if channels in _USUAL_LAYOUTS:
            # They may as well be a recorder's microphones, so none is left out.
            usual = _weights(_USUAL_LAYOUTS[channels])
            assert usual is not None
            weights = usual.copy()
            weights[_LFE] = 1 / channels
            return weights
        return None

    def __call__(self, samples: Samples, out: Samples) -> None:
        if (weights := self._weights_of(len(samples))) is None:
            average(samples, out)
        else:
            np.einsum("c,cs->s", weights, np.ascontiguousarray(samples), out=out)
