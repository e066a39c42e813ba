# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The driver's bitstream parser, which reports what it finds through callbacks."""

import ctypes as C
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from vllm.multimodal.gpu import cuvid
from vllm.multimodal.loading.fallbacks import BackendRefusal

from ..capacity import SPARE_SURFACES, Capacity
from .structures import Callback, ParserParams, VideoFormat, packet_of


@dataclass(frozen=True)
class Sequence:
    """A sequence header, as NVDEC reads it."""

    need: Capacity
    area: tuple[int, int, int, int]
    """The left, top, right and bottom edges of the part that is shown."""

    @classmethod
    def at(cls, address: int, codec: str) -> "Sequence":
        found = VideoFormat.from_address(address)
        surfaces = found.min_surfaces + SPARE_SURFACES
        layout = (found.chroma, 8 + found.extra_bits, found.width, found.height)
        return cls(Capacity(codec, *layout, surfaces), tuple(found.area))


@contextmanager
def refusing() -> Iterator[None]:
    """A failure of the driver hands the clip to another decoder."""
    try:
        with cuvid.raising_out_of_memory():
            yield
    except cuvid.DriverError as error:
        raise BackendRefusal(f"a decoding error ({error})") from None


@contextmanager
def parsing(
    codec: str,
    on_sequence: Callable[[Sequence], int],
    on_decode: int,
    on_display: int,
    user_data: int = 0,
) -> Iterator[C.c_void_p]:
    """Yield a parser.

    `on_sequence` returns the number of surfaces, or 0 to stop the parser. What it
    raises cannot pass through the driver, and is raised when the block ends. The
    others are the addresses of native callbacks, and of their first argument.
    """
    errors: list[BaseException] = []

    def guarded(_: int, address: int) -> int:
        try:
            return 0 if errors else on_sequence(Sequence.at(address, codec))
        except BaseException as error:
            errors.append(error)
            return 0

    parser = C.c_void_p()
    params = ParserParams(
        codec=cuvid.CODEC_IDS[codec],
        surfaces=1,  # `on_sequence` returns the true number.
        display_delay=SPARE_SURFACES,
        user_data=user_data,
        on_sequence=Callback(guarded),
        on_decode=Callback(on_decode),
        on_display=Callback(on_display),
    )
    cuvid.call("cuvidCreateVideoParser", C.byref(parser), C.byref(params))
    try:
        yield parser
    finally:
        cuvid.call("cuvidDestroyVideoParser", parser)
        if errors:
            raise errors.pop()


@Callback
def _stop(_user_data: int, _structure: int) -> int:
    return 0


def read_sequence(codec: str, keyframe: bytes) -> Sequence:
    """Learn what a stream needs of a decoder, without one."""
    found: list[Sequence] = []

    def on_sequence(sequence: Sequence) -> int:
        found.append(sequence)
        return 0

    stop = C.cast(_stop, C.c_void_p).value or 0
    with refusing(), parsing(codec, on_sequence, stop, stop) as parser:
        for payload in (keyframe, b""):
            with suppress(cuvid.DriverError):
                cuvid.call("cuvidParseVideoData", parser, C.byref(packet_of(payload)))
            if found:
                return found[0]
    raise BackendRefusal("a sequence header that NVDEC cannot read")
