# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the elements of a Matroska or WebM file (RFC 8794, 4 to 6, and RFC 9559)."""

from .byte_source import Content

MAGIC = b"\x1a\x45\xdf\xa3"
SEGMENT = 0x18538067

_LONGEST_HEADER = 4 + 8


def element_at(data: Content | memoryview, at: int) -> tuple[int, int, int | None]:
    """An element's id, and where its content starts and stops.

    A live recording leaves the end unstated. Damage gives an id of 0.
    """
    head = bytes(data[at : at + _LONGEST_HEADER]).ljust(_LONGEST_HEADER, b"\0")
    size_at = 9 - head[0].bit_length()
    if size_at > 4 or not head[size_at]:
        return 0, at, None
    length = 9 - head[size_at].bit_length()
    mark, start = 1 << 7 * length, at + size_at + length
    size = int.from_bytes(head[size_at : size_at + length]) - mark
    stop = None if size == mark - 1 else start + size
    return int.from_bytes(head[:size_at]), start, stop


def stated_end(data: Content, at: int = 0) -> int | None:
    """Where the file that begins `at` says that it ends."""
    if (header_end := element_at(data, at)[2]) is None:
        return None
    kind, _, stop = element_at(data, header_end)
    return stop if kind == SEGMENT else None
