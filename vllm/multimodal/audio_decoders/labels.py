# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give sound with no header the one that its media type or its suffix stands for.

Every backend then reads it alike, a plugin's included.
"""

import struct
from email.message import Message
from pathlib import PurePath

import numpy as np

from .formats import states_its_format

# The encodings of a Sun AU header.
_MU_LAW, _LINEAR_16, _G722, _A_LAW = 1, 3, 24, 27
# By the subtype of `audio/`, less any "x-", or by suffix: the encoding and its rate.
_ENCODINGS = {
    **dict.fromkeys(("basic", "au", "snd"), (_MU_LAW, 8000)),
    **dict.fromkeys(("pcmu", "mulaw", "ulaw", "ul", "mu"), (_MU_LAW, 8000)),
    **dict.fromkeys(("pcma", "alaw", "alaw-basic", "al"), (_A_LAW, 8000)),
    **dict.fromkeys(("g722", "722"), (_G722, 16000)),
    **dict.fromkeys(("l16", "pcm"), (_LINEAR_16, None)),
}
_MAGIC = {"amr": b"#!AMR\n", "amr-wb": b"#!AMR-WB\n", "awb": b"#!AMR-WB\n"}
_MAX_CHANNELS = 64
_MAX_TYPE_LENGTH = 256


def _big_endian(data: bytes) -> bytes:
    """`audio/L16` should be, yet often is not. The wrong order makes loud noise."""
    samples = np.frombuffer(data, ">i2", len(data) // 2)
    some = samples[:: len(samples) // 65536 + 1]
    as_is, swapped = (np.abs(s.astype(float)).sum() for s in (some, some.byteswap()))
    return samples.byteswap().tobytes() if swapped < as_is else data


def _number(label: Message, parameter: str, default: int | None, most: int) -> int:
    value = str(label.get_param(parameter, default))
    if not (value.isdecimal() and 0 < int(value) <= most):
        raise ValueError(
            f"Audio with no header needs a valid `{parameter}` in its media type, "
            "as in audio/L16;rate=16000;channels=1."
        )
    return int(value)


def with_header(data: bytes, media_type: str | None = None, name: str = "") -> bytes:
    """`data` with a header, if it has none and `media_type` or `name` says which."""
    label = Message()
    label["Content-Type"] = (media_type or "")[:_MAX_TYPE_LENGTH]
    kinds = [label.get_content_subtype().removeprefix("x-"), PurePath(name).suffix[1:]]
    kind = next((k for k in map(str.lower, kinds) if k in _ENCODINGS | _MAGIC), None)
    if kind is None or not data or states_its_format(data):
        return data
    if kind in _MAGIC:
        return _MAGIC[kind] + data

    encoding, rate = _ENCODINGS[kind]
    # RTP calls G.722's rate 8,000, though it is always 16,000.
    if encoding != _G722:
        rate = _number(label, "rate", rate, 2**31 - 1)
    channels = _number(label, "channels", 1, _MAX_CHANNELS)
    if encoding == _LINEAR_16:
        data = _big_endian(data)
    return struct.pack(">4s5I", b".snd", 24, 2**32 - 1, encoding, rate, channels) + data
