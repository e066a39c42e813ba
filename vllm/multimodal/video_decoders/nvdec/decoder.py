# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A thin adapter over PyNvVideoCodec's packet decoder."""

import ctypes
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import torch

from ..base import BackendRefusal
from ..planning.container import StreamFormat
from .caps import BIT_DEPTHS, CODECS, LABELLED_CODECS, load_nvdec


# Torch never releases the tuples that it reads from a description. With a new one
# for each picture, that is 200 bytes a frame for as long as the process lives.
@lru_cache(maxsize=1024)
def _describe(address: int, shape: tuple[int, int], item_bytes: int) -> object:
    interface = {
        "version": 2,
        "shape": shape,
        "typestr": "|u1" if item_bytes == 1 else "<i2",
        "data": (address, False),
    }
    return SimpleNamespace(__cuda_array_interface__=interface)


class NvDecoder:
    """A `PacketDecoder`."""

    def __init__(self, format_: StreamFormat, stream: torch.cuda.Stream) -> None:
        self._nvc = nvc = load_nvdec()
        self._format = format_
        self._has_labels = format_.codec in LABELLED_CODECS
        self._decoder = self._call(
            nvc.CreateDecoder,
            gpuid=stream.device.index,
            codec=getattr(nvc.cudaVideoCodec, CODECS[format_.codec]),
            cudacontext=0,
            cudastream=stream.cuda_stream,
            usedevicememory=True,
        )

    @staticmethod
    def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not type(error).__name__.startswith("PyNvVCException"):
                raise
        # Outside the handler, so that no traceback keeps the decoder alive.
        raise BackendRefusal("a decoding error")

    def pictures(
        self, payloads: Iterable[tuple[int, bytes]]
    ) -> Iterator[tuple[int | None, Any]]:
        for label, payload in payloads:
            packet = self._nvc.PacketData()
            packet.bsl_data = ctypes.cast(
                ctypes.c_char_p(payload), ctypes.c_void_p
            ).value
            packet.bsl, packet.pts = len(payload), label
            yield from self._decode(packet)
        # An empty packet flushes, and readies the decoder for the next run.
        yield from self._decode(self._nvc.PacketData())

    def _decode(self, packet: Any) -> Iterator[tuple[int | None, Any]]:
        for picture in self._call(self._decoder.Decode, packet):
            yield picture.timestamp if self._has_labels else None, picture

    def surface(self, picture: Any) -> torch.Tensor:
        shape = (self._format.height * 3 // 2, self._format.width)
        item_bytes = 1 if BIT_DEPTHS[self._format.pix_fmt] == 8 else 2
        if (
            tuple(picture.shape) != shape
            or picture.framesize() != shape[0] * shape[1] * item_bytes
        ):
            raise BackendRefusal("a picture of another size than its header's")
        return torch.as_tensor(_describe(picture.GetPtrToPlane(0), shape, item_bytes))
