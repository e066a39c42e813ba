# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell by a file's own structure whether it is cut short."""

from collections.abc import Callable

from vllm.utils.mem_constants import MiB_bytes

from . import ebml
from .byte_source import Content
from .mp4_boxes import MAX_TOP_BOXES, top_boxes

_CLUSTER = b"\x1f\x43\xb6\x75"
# A cluster begins with its time, or with a checksum.
_FIRST_IN_CLUSTER = (0xE7, 0xBF)
_SEARCHED_BYTES = 8 * MiB_bytes
_LONGEST_OGG_PAGE = 65307


def _mp4(data: Content) -> bool:
    """Phones add trailers that are no boxes, so only boxes of media count."""
    if not (boxes := list(top_boxes(data))):
        return False
    kinds, (last, end) = {kind for kind, _ in boxes}, boxes[-1]
    # FFmpeg reads no fragment behind a damaged one.
    is_broken = b"moof" in kinds and len(boxes) < MAX_TOP_BOXES and end != len(data)
    return is_broken or (last == b"mdat" and end > len(data))


def _matroska(data: Content) -> bool:
    if (end := ebml.stated_end(data)) is not None:
        return end > len(data)
    # A live recording states no size. Its last cluster must end with a whole element.
    tail = data[-_SEARCHED_BYTES:]
    if (at := tail.rfind(_CLUSTER)) < 0:
        return False
    _, at, _ = ebml.element_at(tail, at)
    if ebml.element_at(tail, at)[0] not in _FIRST_IN_CLUSTER:
        return False
    while at < len(tail):
        at = ebml.element_at(tail, at)[2] or len(tail) + 1
    return at > len(tail)


def _avi(data: Content) -> bool:
    """One that was written to a pipe states the largest size."""
    return len(data) < 8 + int.from_bytes(data[4:8], "little", signed=True)


def _flv(data: Content) -> bool:
    """Each tag is followed by its size."""
    size = int.from_bytes(data[-4:])
    return int.from_bytes(data[-4 - size : -size][1:]) + 11 != size


def _mpegts(data: Content) -> bool:
    return b"G" not in (data[-188:-187], data[-204:-203])


def _ogg(data: Content) -> bool:
    """The last page of a stream is marked as such."""
    flags = data[-_LONGEST_OGG_PAGE:].rpartition(b"OggS\0")[2][:1]
    return not int.from_bytes(flags) & 4


_CHECKS: dict[str, Callable[[Content], bool]] = {
    "avi": _avi,
    "flv": _flv,
    "matroska": _matroska,
    "mov": _mp4,
    "mpegts": _mpegts,
    "ogg": _ogg,
}


def is_cut_short(data: Content, container: str) -> bool:
    """False for a container whose end leaves no trace."""
    return container in _CHECKS and _CHECKS[container](data)
