# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a `data:` URL as a browser does (https://fetch.spec.whatwg.org/#data-urls).

The payload stays in base64, so that a `MediaIO` can check its size before it decodes
it. One that is already well formed is only searched, as a video's may be very long.
"""

from urllib.parse import unquote_to_bytes

import pybase64
import regex as re


def _without(characters: str, text: str) -> str:
    for character in characters:
        if character in text:
            text = text.replace(character, "")
    return text


def _unescape(text: str) -> bytes:
    # In pieces, since `unquote_to_bytes` holds an object for every escape.
    pieces = re.finditer(r"(?s).{1,65536}[^%]*", text)
    return b"".join(unquote_to_bytes(piece[0]) for piece in pieces)


def split_data_url(url: str) -> tuple[str, str]:
    """The media type without its parameters, and the payload in strict base64."""
    header, comma, payload = url[5:].partition("#")[0].partition(",")
    if not comma:
        raise ValueError(f"Invalid data URL {url[:32]!r}: missing ',' separator.")
    media_type = header.partition(";")[0].strip()
    _, semicolon, encoding = header.rpartition(";")

    if not semicolon or encoding.strip().lower() != "base64":
        data = _unescape(_without("\t\n\r", payload))
        return media_type, pybase64.b64encode_as_string(data)

    if "%" in payload:
        payload = _unescape(payload).decode("latin-1")
    payload = _without("\t\n\f\r ", payload)
    # Commas part the frames of `video/jpeg`, which are encoded one by one.
    if "," not in payload:
        payload += "=" * (-len(payload) % 4)
    return media_type, payload
