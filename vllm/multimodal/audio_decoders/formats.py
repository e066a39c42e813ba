# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell whether the bytes of a sound file leave its format in doubt.

FFmpeg takes its best guess, however weak, and some of its decoders make noise of any
bytes. So a guess is believed only if a header, or a chain of frames, bears it out.
"""

import io

import numpy as np
import regex as re

from ..sources.demuxing import opened
from .mpeg_frames import find_frames, frames_begin_at
from .probe import streams_of

# The usual headers, which spare most files a look by FFmpeg.
_SIGNATURE = re.compile(
    rb"(?s)RIF[FX]|RF64|BW64|riff|FORM|fLaC|OggS|caff|\.snd|#!AMR|FLV\x01"
    rb"|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|\0\0\x01\xba"  # Matroska, ASF, MPEG-PS
    rb"|.{4}(ftyp|styp|moov|mdat)|(G.{187}){5}"  # MP4, MPEG-TS
    rb"|\xff[\xf2\xf3\xfa\xfb][\x00-\x0b]"  # MP3 in free format, whose frames vary
)
# FFmpeg rates these low, yet checks their sync words or checksums as it reads.
_SELF_CHECKING = (
    *("ac3", "dts", "eac3", "loas", "mlp", "spdif", "tak", "truehd"),
    *("flac", "mpeg", "mpegts", "nut"),
)
_MAX_TAGS = 16


def has_signature(head: bytes) -> bool:
    return _SIGNATURE.match(head) is not None


def _after_tags(data: bytes) -> int:
    """Where the ID3v2 tags end, by their own account."""
    end = 0
    for _ in range(_MAX_TAGS):
        header = data[end : end + 10]
        if len(header) < 10 or not header.startswith(b"ID3"):
            break
        size = sum(byte << 7 * n for n, byte in enumerate(reversed(header[6:])))
        end += size + (20 if header[5] & 0x10 else 10)
    return end


def _is_gsm(data: bytes) -> bool:
    """Its frames of 33 bytes begin with 0xD. So does every byte of A-law's silence."""
    marks = np.frombuffer(data, np.uint8) >> 4 == 0xD
    return bool(marks[::33].mean() > 0.9 and marks.mean() < 0.5)


class _LabelledMuLaw(io.BytesIO):
    name = "sound.ul"


def states_its_format(data: bytes) -> bool:
    """Whether `data` begins with a header, or with a chain of frames."""
    start = _after_tags(data)
    if _SIGNATURE.match(data, start) or frames_begin_at(data, start):
        return True
    # FFmpeg gives a suffix half of its highest score, which only a header beats.
    with opened(_LabelledMuLaw(data)) as container:
        guess = container and container.format.name
    return _is_gsm(data) if guess == "gsm" else guess not in (None, "mulaw")


def is_certain(data: bytes, codec: str | None = None) -> bool:
    """`codec` is what another build of FFmpeg, which may guess otherwise, found."""
    if states_its_format(data):
        return True
    with opened(io.BytesIO(data)) as container:
        if container is None or container.format.name not in _SELF_CHECKING:
            return False
        if codec is None or not (audio := streams_of(container, data).audio):
            return True
        decoder = audio.codec_context
        return decoder is not None and decoder.codec.canonical_name == codec


def without_junk(data: bytes) -> bytes:
    """MP3 or AAC without the other bytes before it. Any other file is left as it is."""
    if is_certain(data):
        return data
    # A tag whose size is wrong may claim more than the whole file.
    end = _after_tags(data)
    start = find_frames(data, end if end < len(data) else 0)
    return data if start is None else data[start:]
