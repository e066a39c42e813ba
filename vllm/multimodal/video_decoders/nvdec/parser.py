# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The driver's bitstream parser, which reports what it finds through callbacks."""

import ctypes as C
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from vllm.multimodal.gpu import cuvid
from vllm.multimodal.loading.fallbacks import BackendRefusal

from .capacity import SPARE_SURFACES, Capacity

Handler = Callable[[int], int]
"""Takes the address of the driver's structure. It returns 0 to stop the parser."""


@dataclass(frozen=True)
class Sequence:
    """A sequence header, as NVDEC reads it."""

    need: Capacity
    area: tuple[int, int, int, int]
    """The left, top, right and bottom edges of the part that is shown."""

    @classmethod
    def at(cls, address: int, codec: str) -> "Sequence":
        found = cuvid.VideoFormat.from_address(address)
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
    codec: str, on_sequence: Handler, on_decode: Handler, on_display: Handler
) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that parses one picture's bytes, or flushes if given none.

    It raises what a handler raised, which cannot pass through the driver.
    """
    errors: list[BaseException] = []

    def as_callback(handler: Handler) -> object:
        def guarded(_: int, address: int) -> int:
            try:
                return 0 if errors else handler(address)
            except BaseException as error:
                errors.append(error)
                return 0

        return cuvid.Callback(guarded)

    def parse(payload: bytes) -> None:
        flags = cuvid.END_OF_PICTURE if payload else cuvid.END_OF_STREAM
        packet = cuvid.Packet(flags, len(payload), payload)
        try:
            cuvid.call("cuvidParseVideoData", parser, C.byref(packet))
        finally:
            if errors:
                raise errors.pop()

    parser = C.c_void_p()
    params = cuvid.ParserParams(
        codec=cuvid.CODEC_IDS[codec],
        surfaces=1,  # `on_sequence` returns the true number.
        display_delay=SPARE_SURFACES,
        on_sequence=as_callback(on_sequence),
        on_decode=as_callback(on_decode),
        on_display=as_callback(on_display),
    )
    cuvid.call("cuvidCreateVideoParser", C.byref(parser), C.byref(params))
    try:
        yield parse
    finally:
        cuvid.call("cuvidDestroyVideoParser", parser)


def read_sequence(codec: str, keyframe: bytes) -> Sequence:
    """Learn what a stream needs of a decoder, without one."""
    found: list[Sequence] = []

    def on_sequence(address: int) -> int:
        found.append(Sequence.at(address, codec))
        return 0

    def ignore(_: int) -> int:
        return 0

    with refusing(), parsing(codec, on_sequence, ignore, ignore) as parse:
        for payload in (keyframe, b""):
            with suppress(cuvid.DriverError):
                parse(payload)
            if found:
                return found[0]
    raise BackendRefusal("a sequence header that NVDEC cannot read")
