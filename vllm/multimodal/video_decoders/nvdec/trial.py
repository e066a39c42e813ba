# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Trust a kind of stream on a card only once a clip of it has decoded rightly there.

The driver says what a card decodes. It does not say that our use of it is right for
cards, codecs and depths that are newer than this code.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from threading import Lock
from typing import Any

import av
import numpy as np
import numpy.typing as npt

from vllm.multimodal.gpu.cuvid import CHROMA_444
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.prepare.stream_format import StreamFormat

from .checks import LAYOUTS, MPEG_CODECS
from .trial_clips import TRIAL_CLIPS

Samples = npt.NDArray[np.int32]
DecoderLoan = Callable[[], AbstractContextManager[Any]]
"""Lends a new `PacketDecoder` for a trial clip."""

TRIAL_SIZE = (168, 152)
"""The width and height of the trial clips, but for MPEG-1 and MPEG-2."""
TRIAL_BYTES = 128 << 20
"""No decoder of that size takes more."""

# The MPEG standards leave some rounding open. The others leave none.
_MPEG_MEAN_ERROR = 0.5


def trial_packets(codec: str, pix_fmt: str) -> list[bytes]:
    """None for a kind that no card is known to decode."""
    text = TRIAL_CLIPS.get((codec, pix_fmt))
    return list(map(bytes.fromhex, text.split(","))) if text else []


def trial_format(format_: StreamFormat) -> StreamFormat:
    """That of the trial clip of this kind."""
    return replace(format_, width=TRIAL_SIZE[0], height=TRIAL_SIZE[1])


def expected_surfaces(codec: str, pix_fmt: str) -> list[Samples]:
    """FFmpeg's pictures of a trial clip, laid out as NVDEC's surfaces are."""
    chroma, depth = LAYOUTS[pix_fmt]
    context = av.CodecContext.create("libdav1d" if codec == "av1" else codec, "r")
    assert isinstance(context, av.VideoCodecContext)
    packets = [*map(av.Packet, trial_packets(codec, pix_fmt)), None]
    surfaces = []
    for frame in (frame for packet in packets for frame in context.decode(packet)):
        y, u, v = (
            np.frombuffer(plane, np.uint8 if depth == 8 else np.uint16)  # type: ignore[call-overload]
            .reshape(plane.height, -1)[:, : plane.width]
            .astype(np.int32)
            for plane in frame.planes
        )
        planes = [u, v] if chroma == CHROMA_444 else [np.dstack([u, v])]
        rows = np.concatenate([p.reshape(-1, frame.width) for p in (y, *planes)])
        # Deeper samples fill the top of 16 bits.
        surfaces.append(rows << -depth % 8)
    return surfaces


def _passes(codec: str, pix_fmt: str, lend: DecoderLoan) -> bool:
    if not (packets := trial_packets(codec, pix_fmt)):
        return False
    with lend() as decoder:
        found = [
            decoder.surface(picture).cpu().numpy().astype(np.int32) & 0xFFFF
            for _, picture in decoder.pictures(enumerate(packets))
        ]
        del decoder  # Its memory is only lent.
    expected = expected_surfaces(codec, pix_fmt)
    if [rows.shape for rows in found] != [rows.shape for rows in expected]:
        return False
    errors = np.abs(np.subtract(found, expected)).mean((1, 2))
    return bool(errors.max() <= (_MPEG_MEAN_ERROR if codec in MPEG_CODECS else 0))


class Trials:
    """What one card has shown, by codec and pixel format."""

    def __init__(self) -> None:
        self._passed: dict[tuple[str, str], bool] = {}
        self._lock = Lock()

    def require(self, format_: StreamFormat, lend: DecoderLoan) -> None:
        """Raise `BackendRefusal` unless the card gives FFmpeg's pictures of this kind.

        A trial that the driver breaks off, as for lack of memory, is held again.
        """
        kind = (format_.codec, format_.pix_fmt.replace("yuvj", "yuv"))
        if kind not in self._passed:
            with self._lock:
                if kind not in self._passed:
                    self._passed[kind] = _passes(*kind, lend)
        if not self._passed[kind]:
            raise BackendRefusal(f"{' in '.join(kind)}, unproven on this GPU")
