# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find where MP3 or bare AAC begins, by a chain of frames that lead to one another.

Neither has a file header, and any bytes hold something like one frame's header.
"""

from itertools import islice

import regex as re

_SYNC = re.compile(rb"\xff(?=[\xe2-\xe7\xf0-\xff][\x00-\xef])")
_CHAIN = 8
# Random bytes have one in about 3 kB, so this reaches the end of any ordinary file.
_MAX_CANDIDATES = 20_000

_RATES = (44100, 48000, 32000)
# By whether it is MPEG-1, and by layer.
_KILOBITS = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_KILOBITS[False, 3] = _KILOBITS[False, 2]


def _frame_length(header: bytes) -> int:
    """0 if these 6 bytes begin no frame."""
    if len(header) < 6 or not _SYNC.match(header):
        return 0
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    if layer == 4:  # AAC, in ADTS.
        length = int.from_bytes(header[3:6], "big") >> 5 & 0x1FFF
        return length if length > 7 else 0
    bits, rate, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if bits == 0 or rate == 3:
        return 0
    bit_rate = 1000 * _KILOBITS[version == 3, layer][bits - 1]
    hertz = _RATES[rate] >> min(3 - version, 2)
    if layer == 1:
        return (12 * bit_rate // hertz + padding) * 4
    return (72 if layer == 3 and version != 3 else 144) * bit_rate // hertz + padding


def frames_begin_at(data: bytes, start: int) -> bool:
    """Whether a chain begins here. A short one must end where the sound does."""
    position = start
    for count in range(_CHAIN):
        header = data[position : position + 6]
        if not (length := _frame_length(header)) or header[1] != data[start + 1]:
            is_end = position == len(data) or header.startswith((b"TAG", b"APETAG"))
            return is_end and count >= 2
        position += length
    return True


def find_frames(data: bytes, start: int) -> int | None:
    """Where the first chain from `start` on begins."""
    candidates = islice(_SYNC.finditer(data, start), _MAX_CANDIDATES)
    places = (candidate.start() for candidate in candidates)
    return next((place for place in places if frames_begin_at(data, place)), None)
