# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Say why bytes that were sent as video or audio are not."""

import regex as re

from .byte_source import Content

UNKNOWN_FORMAT = "its format is unknown or it is damaged"

_PLAYLIST = re.compile(rb"#extm3u|ffconcat|\[playlist]|(<.*)?<mpd", re.DOTALL)
# By name, since audio with no header may well begin with "<".
_MARKUP = re.compile(rb"<(\?xml|!doctype|!--|html|head|body|h1>|error>)")


def why_not_media(data: Content) -> str | None:
    """What can be told before a library opens the file."""
    if not data:
        return "it is empty"
    head = data[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if _PLAYLIST.match(head):
        return "it is a playlist, and references to other files are not followed"
    if _MARKUP.match(head):
        return "it is a web page or other markup"
    return None


def why_unopenable(data: Content, detail: str | None = None) -> str:
    """`detail` is what the library that failed to open it said."""
    if cause := why_not_media(data):
        return cause
    if data[4:8] == b"ftyp":
        return "it is an MP4 whose index (moov) is missing or damaged"
    return f"{UNKNOWN_FORMAT} ({detail})" if detail else UNKNOWN_FORMAT
