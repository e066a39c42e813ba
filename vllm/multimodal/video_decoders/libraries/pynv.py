# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Drive a decoder through PyNvVideoCodec, and reconfigure it from clip to clip.

The library copies every picture, wanted or not, and only prints that one was faulty.
"""

import ctypes as C
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from vllm.logger import init_logger
from vllm.multimodal.gpu.decoder_memory import decoder_bytes
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..base import PYNVVIDEOCODEC_VIDEO_BACKEND
from ..job import Job
from ..nvdec.backend import Library
from ..nvdec.checks import BIT_DEPTHS, CODECS, LABELLED_CODECS, check_format
from ..nvdec.clip import DecoderChoice
from ..nvdec.surfaces import surface_at
from ..nvdec.trial import TRIAL_SIZE, trial_packets
from ..planning.index import VideoIndex

logger = init_logger(__name__)

# A square serves upright clips too.
_ROOMY_SIDE = 1920
# No codec pads a picture by as much, so sizes this far apart have unlike coded sizes.
_MOST_PADDING = 64


@cache
def load_library() -> Any:
    """Import PyNvVideoCodec, which needs the driver's video libraries."""
    import PyNvVideoCodec

    return PyNvVideoCodec


def _are_alike(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return all(abs(a - b) < _MOST_PADDING for a, b in zip(size, other))


@dataclass(frozen=True)
class _Roomy:
    """The key of a decoder that takes any 8-bit stream up to `_ROOMY_SIDE` square."""

    codec: str


class PynvDecoder:
    """A `PacketDecoder`."""

    def __init__(
        self, format_: StreamFormat, stream: torch.cuda.Stream, key: object
    ) -> None:
        self._nvc = nvc = load_library()
        self._format, self._device = format_, stream.device
        self._stream, self._reader = stream, stream
        """The library's for good, and the last on which a picture of its was read."""
        self._headers: set[bytes] | None = None
        side = _ROOMY_SIDE if isinstance(key, _Roomy) else 0
        self._decoder = self._call(
            nvc.CreateDecoder,
            gpuid=stream.device.index,
            codec=getattr(nvc.cudaVideoCodec, CODECS[format_.codec]),
            cudacontext=0,
            cudastream=stream.cuda_stream,
            usedevicememory=True,
            maxwidth=side,
            maxheight=side,
        )

    @staticmethod
    def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:  # The library's errors share no other base class.
            logger.warning_once("PyNvVideoCodec failed: %s", str(error))
        # Outside the handler, so that no traceback keeps the decoder alive.
        raise BackendRefusal("a decoding error")

    def retarget(self, index: VideoIndex) -> None:
        """Get ready for a stream, which may be another than the last."""
        old, new, headers = self._format, index.format, index.bitstream.formats
        size = (new.width, new.height)
        if self._headers not in (None, headers):
            # The library reconfigures only for another coded size. For one that is
            # alike it would keep the last stream's crop and number of references.
            if _are_alike(size, (old.width, old.height)):
                self._call(self._decoder.setReconfigParams, *TRIAL_SIZE)
                keyframe = trial_packets(new.codec, "yuv420p")[0]
                list(self.pictures([(0, keyframe)]))
            self._call(self._decoder.setReconfigParams, *size)
        self._format, self._headers = new, headers

    def pictures(
        self, payloads: Iterable[tuple[int, bytes]], places: list[int] | None = None
    ) -> Iterator[tuple[int | None, Any]]:
        for label, payload in payloads:
            packet = self._nvc.PacketData()
            packet.bsl_data = C.cast(C.c_char_p(payload), C.c_void_p).value
            packet.bsl, packet.pts = len(payload), label
            yield from self._decode(packet)
        # An empty packet flushes, and readies the decoder for the next run.
        yield from self._decode(self._nvc.PacketData())

    def _decode(self, packet: Any) -> Iterator[tuple[int | None, Any]]:
        # The library writes its next pictures over the last.
        if self._reader != self._stream:
            self._stream.wait_stream(self._reader)
            self._reader = self._stream
        has_labels = self._format.codec in LABELLED_CODECS
        for picture in self._call(self._decoder.Decode, packet):
            yield picture.timestamp if has_labels else None, picture

    def surface(self, picture: Any) -> torch.Tensor:
        rows, width = self._format.height * 3 // 2, self._format.width
        item_bytes = 1 if BIT_DEPTHS[self._format.pix_fmt] == 8 else 2
        pitch = width * item_bytes
        if tuple(picture.shape) != (rows, width) or picture.framesize() != rows * pitch:
            raise BackendRefusal("a picture of another size than its header's")
        # A kept decoder goes from slot to slot, and so from stream to stream.
        self._reader = torch.cuda.current_stream(self._device)
        self._reader.wait_stream(self._stream)
        address = picture.GetPtrToPlane(0)
        return surface_at(address, self._device, rows, width, pitch, item_bytes)


def _choose(job: Job, slot_bytes: int) -> DecoderChoice:
    check_format(job.index)
    format_, num_bytes = job.index.format, decoder_bytes(_ROOMY_SIDE, _ROOMY_SIDE)
    size = (format_.width, format_.height)
    if (
        format_.codec not in LABELLED_CODECS
        or BIT_DEPTHS[format_.pix_fmt] != 8
        or max(size) > _ROOMY_SIDE
        or _are_alike(size, TRIAL_SIZE)
        or num_bytes > slot_bytes
    ):
        return DecoderChoice.exactly_for(job)
    key = _Roomy(format_.codec)
    return DecoderChoice(key, key, num_bytes, lambda kept: kept.retarget(job.index))


PYNV = Library(PYNVVIDEOCODEC_VIDEO_BACKEND, load_library, _choose, PynvDecoder)
