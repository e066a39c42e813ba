# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One NVDEC decoder, which is reconfigured from clip to clip.

It calls the driver, as PyNvVideoCodec maps and copies every picture, wanted or not,
and only prints that a picture was faulty.
"""

import ctypes as C
import sys
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice

import numpy as np
import torch

from vllm.multimodal.gpu import cuvid
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..capacity import Capacity
from ..checks import MPEG_CODECS
from ..surfaces import Picture, surface_at
from . import structures
from .loop import RING, STATE, UNUSED, State, compiled_loop
from .parser import Sequence, parsing, refusing

# A packet of these can hold hidden frames too. They never reorder, so are counted.
_COUNTED_CODECS = ("vp9", "av1")
_NO_LABEL = -1
_PACKETS_AT_A_TIME = 32
BATCH_BYTES = 24 << 20
"""What `NvDecoder.reduced` holds of pictures, unless a single one is larger."""
# No driver pads a row to more than a multiple of this.
_MOST_ALIGNMENT = 2048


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
        weakref.finalize(
            self, _destroy, self._handle, self._device.index
        ).atexit = False

    def _configure(self, sequence: Sequence) -> int:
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
            "area": structures.Area(left, top, left + width, top + height),
            "target_width": width,
            "target_height": height,
        }
        if self._handle:
            change = structures.ReconfigureInfo(**common)
            cuvid.call("cuvidReconfigureDecoder", self._handle, C.byref(change))
        else:
            info = structures.CreateInfo(
                codec=cuvid.CODEC_IDS[most.codec],
                chroma=most.chroma,
                extra_bits=most.bit_depth - 8,
                flags=structures.PREFER_CUVID,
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

    @property
    def _layout(self) -> tuple[int, int, int]:
        """A picture's rows, the samples in each, and the bytes of a sample."""
        assert self._capacity is not None
        height, width = self._size
        is_planar = self._capacity.chroma == cuvid.CHROMA_444
        rows = height * 3 if is_planar else height * 3 // 2
        return rows, width, 1 if self._capacity.bit_depth == 8 else 2

    def _decode(
        self,
        payloads: Iterable[tuple[int, bytes]],
        state: State,
        places: list[int] | None,
        on_configured: Callable[[], object] = int,
    ) -> Iterator[range]:
        """Yield the counts of the pictures that have come since the last time."""
        loop, shared = compiled_loop(), np.frombuffer(memoryview(state), STATE)
        shared["label_in_surface"] = UNUSED
        # The index takes the container's word for these codecs' keyframes.
        state.needs_intra = self._codec in MPEG_CODECS
        state.takes_fields = self._codec == "mpeg2video"

        def on_sequence(sequence: Sequence) -> int:
            surfaces = self._configure(sequence)
            state.decoder = self._handle.value
            on_configured()
            return surfaces

        def due() -> int:
            if places is None:
                return state.shown
            at = bisect_left(places, state.shown)
            return places[at] if at < len(places) else sys.maxsize

        callbacks = (loop.on_decode.address, loop.on_display.address)
        remaining = chain(payloads, [(_NO_LABEL, b"")])
        with refusing(), self._destroyed_on_failure():
            cuvid.call("cuCtxSetCurrent", cuvid.primary_context(self._device.index))
            with parsing(
                self._codec, on_sequence, *callbacks, C.addressof(state)
            ) as parser:
                state.parser = parser.value or 0
                while some := list(islice(remaining, _PACKETS_AT_A_TIME)):
                    labels = np.array([label for label, _ in some], np.int64)
                    last = len(some) - 1 if labels[-1] == _NO_LABEL else -1
                    packets = (structures.Packet * len(some))(
                        *(structures.packet_of(payload) for _, payload in some)
                    )
                    state.next = 0
                    while state.next < len(some) or state.taken < state.shown:
                        loop.advance(shared, C.addressof(packets), labels, last, due())
                        # After a fault, a picture may still be mapped.
                        self._mapped.value = state.mapped
                        if cause := state.check():
                            raise BackendRefusal(cause)
                        end = state.passed if state.room else state.shown
                        yield range(state.taken, end)
                        state.taken = end
                        self._unmap()

    def _label(self, state: State, count: int) -> int | None:
        return None if self._codec in _COUNTED_CODECS else state.labels[count % RING]

    def pictures(
        self, payloads: Iterable[tuple[int, bytes]], places: list[int] | None = None
    ) -> Iterator[tuple[int | None, Picture | None]]:
        state, may_interlace = State(), self._codec == "mpeg2video"
        for counts in self._decode(payloads, state, places):
            for count in counts:
                picture, at = None, count % RING
                if count >= state.passed:
                    is_interlaced = may_interlace and not state.are_progressive[at]
                    picture = Picture(state.surfaces[at], is_interlaced)
                yield self._label(state, count), picture

    def reduced(
        self,
        payloads: Iterable[tuple[int, bytes]],
        reduce: Callable[[torch.Tensor], torch.Tensor],
    ) -> Iterator[tuple[int | None, torch.Tensor]]:
        """Yield (label, what `reduce` makes of it) for every picture.

        `reduce` takes several surfaces at a time, on the current stream, and must not
        keep a view of them.
        """
        params, rooms = self._map_params(), list[torch.Tensor]()
        state = State(stream=params.stream or 0, map_params=C.addressof(params))

        def make_room() -> None:
            rows, width, item_bytes = self._layout
            if not rooms:
                size = max(BATCH_BYTES, rows * (width * item_bytes + _MOST_ALIGNMENT))
                rooms.append(torch.empty(size, dtype=torch.uint8, device=self._device))
                state.room, state.room_bytes = rooms[0].data_ptr(), size
                state.rows = rows
            if rows != state.rows:
                raise BackendRefusal("a change of format mid-clip")

        for counts in filter(None, self._decode(payloads, state, [], make_room)):
            rows, width, item_bytes = self._layout
            batch = rooms[0][: len(counts) * rows * state.pitch]
            batch = batch.view(torch.uint8 if item_bytes == 1 else torch.int16)
            results = reduce(batch.view(len(counts), rows, -1)[:, :, :width])
            labels = (self._label(state, count) for count in counts)
            yield from zip(labels, results.unbind())

    def _map_params(self) -> structures.MapParams:
        # As progressive, so that NVDEC leaves an interlaced picture's rows alone.
        stream = torch.cuda.current_stream(self._device).cuda_stream
        return structures.MapParams(is_progressive=1, stream=stream)

    def _unmap(self) -> None:
        if self._mapped:
            address, self._mapped = self._mapped, C.c_uint64()
            cuvid.call("cuvidUnmapVideoFrame64", self._handle, address)

    @refusing()
    def surface(self, picture: Picture | None) -> torch.Tensor:
        """Wait for the picture. The current stream may read it until the next one."""
        if picture is None:
            raise BackendRefusal("a picture that NVDEC shows out of turn")
        self._unmap()
        pitch, (rows, width, item_bytes) = C.c_uint(), self._layout
        arguments = map(C.byref, (self._mapped, pitch, self._map_params()))
        cuvid.call("cuvidMapVideoFrame64", self._handle, picture.surface, *arguments)
        layout = (rows, width, pitch.value, item_bytes)
        return surface_at(self._mapped.value, self._device, *layout)
