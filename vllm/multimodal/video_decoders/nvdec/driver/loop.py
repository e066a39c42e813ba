# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The work for each packet and picture, as machine code that runs without the GIL.

In Python, a process's decoders would take turns at the GIL several times for each
picture, and could not keep a card's engines busy. Numba compiles this on first use.
"""

import ctypes as C
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Final

import numpy as np

from vllm.multimodal.gpu import cuvid

from .structures import (
    FAULTY,
    IN_PROGRESS,
    DecodeStatus,
    DisplayInfo,
    Packet,
    PictureParams,
)

UNUSED: Final = -2
"""The label of a surface that holds no picture of this run."""
RING: Final = 1024
"""How many shown pictures can await Python."""
_SURFACES = 64
_POLL_MICROSECONDS = 1000
_MAX_POLLS = 30_000

CALLS: Final = (
    "cuvidParseVideoData",
    "cuvidDecodePicture",
    "cuvidGetDecodeStatus",
    "cuvidMapVideoFrame64",
    "cuMemcpyDtoDAsync_v2",
    "cuvidUnmapVideoFrame64",
)
REFUSALS: Final = (
    "keyframes that decoding cannot start from",
    "interlaced video",
    "a picture that NVDEC overwrites before its turn",
    "a picture that NVDEC shows without decoding",
    "a picture that NVDEC reports as damaged",
    "a picture that NVDEC does not finish",
    "more pictures than there is room for",
)
_PARSE, _DECODE, _STATUS, _MAP, _COPY, _UNMAP = range(len(CALLS))
_NO_KEYFRAME, _FIELD, _OVERWRITTEN, _UNDECODED, _DAMAGED, _STUCK, _NO_ROOM = range(7)

_i64 = C.c_int64


class State(C.Structure):
    """One run's progress, which Python and the machine code share."""

    _fields_ = (
        # Python sets these.
        ("parser", _i64),
        ("decoder", _i64),
        ("needs_intra", _i64),
        ("takes_fields", _i64),
        # If there is room, every picture's rows are copied there, on `stream`.
        ("room", _i64),
        ("room_bytes", _i64),
        ("rows", _i64),
        ("stream", _i64),
        ("map_params", _i64),
        # Counts of this run's pictures: that the parser has shown, that can no longer
        # be mapped, and that Python has been told of.
        ("shown", _i64),
        ("passed", _i64),
        ("taken", _i64),
        # The next of the packets at hand, and the label of the last.
        ("next", _i64),
        ("label", _i64),
        # The first fault is one of `CALLS` with its code, or else one of `REFUSALS`.
        ("has_failed", _i64),
        ("fault", _i64),
        ("code", _i64),
        # The driver writes these.
        ("mapped", _i64),
        ("pitch", _i64),
        ("status", C.c_int * (C.sizeof(DecodeStatus) // 4)),
        ("label_in_surface", _i64 * _SURFACES),
        # By a shown picture's count, modulo `RING`.
        ("labels", _i64 * RING),
        ("surfaces", _i64 * RING),
        ("are_progressive", _i64 * RING),
    )

    def check(self) -> str | None:
        """Raises the driver's error, or gives the cause for a refusal if any."""
        if self.has_failed and self.code:
            raise cuvid.DriverError(CALLS[self.fault], self.code)
        return REFUSALS[self.fault] if self.has_failed else None


STATE: Final = np.dtype(State)
_MAPPED, _PITCH, _STATUS_AT = (
    getattr(State, name).offset for name in ("mapped", "pitch", "status")
)
# The callbacks read the driver's structures as arrays of `int`.
_SURFACE, _IS_FIELD, _IS_SECOND_FIELD, _IS_INTRA = (
    getattr(PictureParams, name).offset // 4
    for name in ("surface", "is_field", "is_second_field", "is_intra")
)
_SHOWN, _IS_PROGRESSIVE = (
    getattr(DisplayInfo, name).offset // 4 for name in ("surface", "is_progressive")
)
_PACKET_BYTES = C.sizeof(Packet)
_NOT_SUPPORTED = cuvid.NOT_SUPPORTED


@dataclass(frozen=True)
class Loop:
    advance: Callable[[Any, int, Any, int, int], None]
    """Parses packets until a picture is due to Python, or none is left.

    It takes the `State` in an array, the address of the packets, their labels, which
    packet ends the stream, and the count of the next picture that Python will map.
    """
    on_decode: Any
    on_display: Any


def _native(function: Any, arguments: int) -> Any:
    """`function` as Numba can call it. All its arguments are integers or pointers."""
    return C.cast(function, C.CFUNCTYPE(C.c_int, *[_i64] * arguments))


@cache
def _compile(entry_point: Callable[[str], Any]) -> Loop:
    from numba import carray, cfunc, from_dtype, njit, types

    parse, decode, get_status, map_, copy, unmap = (
        _native(entry_point(name), arguments)
        for name, arguments in zip(CALLS, (2, 2, 3, 5, 4, 2))
    )
    sleep = _native(C.CDLL(None).usleep, 1)
    states, i64 = from_dtype(STATE)[::1], types.int64
    callback = cfunc(types.intc(types.voidptr, types.voidptr))

    @njit((states, i64, i64), no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def fail(shared: Any, fault: int, code: int) -> int:
        state = shared[0]
        if not state.has_failed:
            state.has_failed, state.fault, state.code = 1, fault, code
        return 0

    @njit((states, i64), no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def is_sound(shared: Any, surface: int) -> int:
        """Wait for the picture in `surface`."""
        state = shared[0]
        for _ in range(_MAX_POLLS):
            code = get_status(state.decoder, surface, shared.ctypes.data + _STATUS_AT)
            if code:
                return 1 if code == _NOT_SUPPORTED else fail(shared, _STATUS, code)
            if state.status[0] in FAULTY:
                return fail(shared, _DAMAGED, 0)
            if state.status[0] != IN_PROGRESS:
                return 1
            sleep(_POLL_MICROSECONDS)
        return fail(shared, _STUCK, 0)

    @callback
    def on_decode(user_data: Any, address: Any) -> int:
        shared, picture = carray(user_data, 1, STATE), carray(address, 16, np.intc)
        state, surface = shared[0], picture[_SURFACE]
        if state.has_failed or not state.decoder or not 0 <= surface < _SURFACES:
            return fail(shared, _NO_ROOM, 0)
        if state.needs_intra and not picture[_IS_INTRA]:
            return fail(shared, _NO_KEYFRAME, 0)
        if picture[_IS_FIELD] and not state.takes_fields:
            return fail(shared, _FIELD, 0)
        for count in range(state.passed, state.shown):
            if state.surfaces[count % RING] == surface:
                return fail(shared, _OVERWRITTEN, 0)
        # Even an unwanted picture's fault spreads to those that refer to it.
        is_reused = state.label_in_surface[surface] != UNUSED
        if is_reused and not (picture[_IS_SECOND_FIELD] or is_sound(shared, surface)):
            return 0
        state.label_in_surface[surface], state.needs_intra = state.label, 0
        code = decode(state.decoder, picture.ctypes.data)
        return fail(shared, _DECODE, code) if code else 1

    @callback
    def on_display(user_data: Any, address: Any) -> int:
        shared, info = carray(user_data, 1, STATE), carray(address, 2, np.intc)
        state, surface = shared[0], info[_SHOWN]
        if not 0 <= surface < _SURFACES or state.label_in_surface[surface] == UNUSED:
            return fail(shared, _UNDECODED, 0)
        if state.has_failed or state.shown - state.taken == RING:
            return fail(shared, _NO_ROOM, 0)
        at = state.shown % RING
        state.labels[at], state.surfaces[at] = state.label_in_surface[surface], surface
        state.are_progressive[at] = info[_IS_PROGRESSIVE]
        state.shown += 1
        return 1

    @njit((states,), no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def copy_next(shared: Any) -> int:
        """Copy a shown picture to the room, unless that is full."""
        state, at = shared[0], shared.ctypes.data
        offset = (state.passed - state.taken) * state.rows * state.pitch
        if offset and offset + state.rows * state.pitch > state.room_bytes:
            return 0
        surface, params = state.surfaces[state.passed % RING], state.map_params
        code = map_(state.decoder, surface, at + _MAPPED, at + _PITCH, params)
        if code:
            return fail(shared, _MAP, code)
        size = state.rows * state.pitch
        if offset + size > state.room_bytes:
            return fail(shared, _NO_ROOM, 0)
        code = copy(state.room + offset, state.mapped, size, state.stream)
        if code:
            return fail(shared, _COPY, code)
        code = unmap(state.decoder, state.mapped)
        if code:
            return fail(shared, _UNMAP, code)
        state.mapped, state.passed = 0, state.passed + 1
        return 1

    @njit((states, i64, i64[::1], i64, i64), nogil=True, no_cfunc_wrapper=True)
    def advance(shared: Any, packets: int, labels: Any, last: int, due: int) -> None:
        state = shared[0]
        while not state.has_failed:
            while state.room and state.passed < state.shown:
                if not copy_next(shared):
                    return
            number = state.next
            if number == len(labels) or state.shown > due:
                return
            state.next, state.label = number + 1, labels[number]
            state.passed = state.shown
            code = parse(state.parser, packets + number * _PACKET_BYTES)
            if code:
                fail(shared, _PARSE, code)
            for surface in range(_SURFACES if number == last else 0):
                if not state.has_failed and state.label_in_surface[surface] != UNUSED:
                    is_sound(shared, surface)

    return Loop(advance, on_decode, on_display)


_compiling = threading.Lock()


def compiled_loop() -> Loop:
    with _compiling:
        return _compile(cuvid.entry_point)
