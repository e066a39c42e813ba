# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One NVDEC decoder, which is reconfigured from clip to clip.

It calls the driver, as PyNvVideoCodec maps and copies every picture, wanted or not,
and only prints that a picture was faulty.
"""

import ctypes as C
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from types import SimpleNamespace

import torch

from vllm.multimodal.gpu import cuvid
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.prepare.stream_format import StreamFormat

from .capacity import Capacity
from .checks import MPEG_CODECS
from .parser import Sequence, parsing, refusing

# A packet of these can hold hidden frames too. They never reorder, so are counted.
_COUNTED_CODECS = ("vp9", "av1")
_POLL_SECONDS = 0.001
_MAX_PICTURE_SECONDS = 30


@dataclass(frozen=True)
class Picture:
    surface: int
    is_interlaced: bool


# A decoder maps its pictures to one address. A new view for each would cost more
# than the mapping, and 200 bytes that torch never releases.
@lru_cache(maxsize=1024)
def _view(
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


def _destroy(handle: C.c_void_p, device_index: int) -> None:
    if handle:
        # A context that has met a fatal fault refuses this too.
        with suppress(cuvid.DriverError), cuvid.in_context(device_index):
            cuvid.call("cuvidDestroyDecoder", handle)
        handle.value = None


class NvDecoder:
    """A `PacketDecoder` for every stream that `capacity` covers.

    Without a capacity it is as large as its first stream needs.
    """

    def __init__(
        self,
        format_: StreamFormat,
        stream: torch.cuda.Stream,
        capacity: Capacity | None = None,
    ) -> None:
        self._codec, self._device = format_.codec, stream.device
        self._capacity = capacity
        self._handle = C.c_void_p()
        self._sequence: Sequence | None = None
        self._size = (0, 0)
        self._mapped = C.c_uint64()
        self._reports_status = True
        weakref.finalize(
            self, _destroy, self._handle, self._device.index
        ).atexit = False

    def _configure(self, address: int) -> int:
        sequence = Sequence.at(address, self._codec)
        need = sequence.need
        self._capacity = most = self._capacity or need
        if not most.covers(need):
            raise BackendRefusal("a change of format mid-clip")
        if sequence == self._sequence:
            return most.surfaces
        # NVDEC would rescale an odd area to an even size, so ask for an even one.
        left, top, right, bottom = sequence.area
        width, height = (n + n % 2 for n in (right - left, bottom - top))
        common = {
            "width": need.width,
            "height": need.height,
            "surfaces": most.surfaces,
            "area": cuvid.Area(left, top, left + width, top + height),
            "target_width": width,
            "target_height": height,
        }
        if self._handle:
            change = cuvid.ReconfigureInfo(**common)
            cuvid.call("cuvidReconfigureDecoder", self._handle, C.byref(change))
        else:
            info = cuvid.CreateInfo(
                codec=cuvid.CODEC_IDS[most.codec],
                chroma=most.chroma,
                extra_bits=most.bit_depth - 8,
                flags=cuvid.PREFER_CUVID,
                max_width=most.width,
                max_height=most.height,
                # NV12, P016, and planar 4:4:4 in 8 and in 16 bits.
                output_format=2 * (most.chroma == cuvid.CHROMA_444)
                + (most.bit_depth > 8),
                output_surfaces=1,
                **common,
            )
            cuvid.call("cuvidCreateDecoder", C.byref(self._handle), C.byref(info))
        self._sequence, self._size = sequence, (height, width)
        return most.surfaces

    def _check_status(self, surface: int) -> None:
        """Wait for the picture in `surface`, and refuse the clip if it is faulty."""
        result = cuvid.DecodeStatus()
        deadline = time.monotonic() + _MAX_PICTURE_SECONDS
        while self._reports_status:
            try:
                cuvid.call(
                    "cuvidGetDecodeStatus", self._handle, surface, C.byref(result)
                )
            except cuvid.DriverError as error:
                if error.code != cuvid.NOT_SUPPORTED:
                    raise
                self._reports_status = False
            if result.status in cuvid.FAULTY:
                raise BackendRefusal("a picture that NVDEC reports as damaged")
            if result.status != cuvid.IN_PROGRESS:
                return
            if time.monotonic() > deadline:
                raise BackendRefusal("a picture that NVDEC does not finish")
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _destroyed_on_failure(self) -> Iterator[None]:
        """At once, as the error's traceback would keep its memory from the next."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the decoder's GPU memory now."""
        with suppress(cuvid.DriverError):
            self._unmap()
        _destroy(self._handle, self._device.index)
        self._sequence = None

    def pictures(
        self, payloads: Iterable[tuple[int, bytes]]
    ) -> Iterator[tuple[int | None, Picture]]:
        labels: dict[int, int | None] = {}
        """By surface, for each picture whose status has not been checked."""
        shown: list[tuple[int | None, Picture]] = []
        label: int | None = None

        def on_decode(address: int) -> int:
            picture = cuvid.PictureParams.from_address(address)
            surface = picture.surface
            # The index takes the container's word for these codecs' keyframes.
            if not labels and self._codec in MPEG_CODECS and not picture.is_intra:
                raise BackendRefusal("keyframes that decoding cannot start from")
            if picture.is_field and self._codec != "mpeg2video":
                raise BackendRefusal("interlaced video")
            if any(waiting.surface == surface for _, waiting in shown):
                raise BackendRefusal("a picture that NVDEC overwrites before its turn")
            # Even an unwanted picture's fault spreads to those that refer to it.
            if surface in labels and not picture.is_second_field:
                self._check_status(surface)
            labels[surface] = None if self._codec in _COUNTED_CODECS else label
            cuvid.call("cuvidDecodePicture", self._handle, C.c_void_p(address))
            return 1

        def on_display(address: int) -> int:
            info = cuvid.DisplayInfo.from_address(address)
            if info.surface not in labels:
                raise BackendRefusal("a picture that NVDEC shows without decoding")
            is_interlaced = self._codec == "mpeg2video" and not info.is_progressive
            shown.append((labels[info.surface], Picture(info.surface, is_interlaced)))
            return 1

        with refusing(), self._destroyed_on_failure():
            cuvid.call("cuCtxSetCurrent", cuvid.primary_context(self._device.index))
            with parsing(self._codec, self._configure, on_decode, on_display) as parse:
                for label, payload in chain(payloads, [(None, b"")]):  # noqa: B007
                    parse(payload)
                    yield from shown
                    shown.clear()
                    self._unmap()
            for surface in labels:
                self._check_status(surface)

    def _unmap(self) -> None:
        if self._mapped:
            address, self._mapped = self._mapped, C.c_uint64()
            cuvid.call("cuvidUnmapVideoFrame64", self._handle, address)

    @refusing()
    def surface(self, picture: Picture) -> torch.Tensor:
        """Wait for the picture. The current stream may read it until the next one."""
        assert self._capacity is not None
        self._unmap()
        pitch, (height, width) = C.c_uint(), self._size
        # As progressive, so that NVDEC leaves an interlaced picture's rows alone.
        stream = torch.cuda.current_stream(self._device).cuda_stream
        params = cuvid.MapParams(is_progressive=1, stream=stream)
        arguments = map(C.byref, (self._mapped, pitch, params))
        cuvid.call("cuvidMapVideoFrame64", self._handle, picture.surface, *arguments)
        is_planar = self._capacity.chroma == cuvid.CHROMA_444
        rows = height * 3 if is_planar else height * 3 // 2
        item_bytes = 1 if self._capacity.bit_depth == 8 else 2
        layout = (rows, width, pitch.value, item_bytes)
        return _view(self._mapped.value, self._device, *layout)
