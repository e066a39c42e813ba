# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A camera's address: as FFmpeg takes it, and as it may be shown."""

from typing import Any
from urllib.parse import quote, unquote

import regex as re

from ..job.credentials import without_credentials

_STREAM = re.compile(r"(?is)(?P<kind>rtsp|rtmp)s?://|https?://[^?]*\.m3u8(?:[?#]|$)")
_HOST = r"(?:\[[\w:.%]+\]|[\w-]+(?:\.[\w-]+)+)(?::\d+)?(?:[/?]|$)"
_SHORT_HOST = r"[\w-]+(?::\d+)?(?:[/?]|$)"
# People paste a password as it is, with any `@`, `/`, `?` or `#`, and a path may have
# an `@` too. So the login ends where something most like a host begins.
_LOGIN = re.compile(
    rf"(?s)(?<=^\w+://)(?!{_HOST})(?:[^/?#:]*:.*?@(?={_HOST})"
    rf"|(?!{_SHORT_HOST}).*?@(?={_SHORT_HOST}|{_HOST})|[^/?#]*@)"
)
# Many recorders take the password as a field of the path or of the query.
_PASSWORD = re.compile(
    r"(?is)(?<=(?:pass(?:w(?:or)?d)?|pwd?|loginpas|secret|[?&]auth)=)"
    r".*?(?=[&;_][a-z]\w*=|$)"
)


def kind_of_stream(url: str) -> str | None:
    """`rtsp`, `rtmp` or `hls`. None for any other path or URL."""
    found = _STREAM.match(_LOGIN.sub("", url) if "@" in url else url)
    return (found["kind"] or "hls").lower() if found else None


def escaped(url: str) -> str:
    """The address, with its user and password written as a URL must have them."""
    url = _LOGIN.sub(lambda login: quote(unquote(login[0][:-1]), safe=":") + "@", url)
    scheme, _, rest = url.partition(":")
    return f"{scheme.lower()}:{rest}"


def shown(url: str) -> str:
    """The address without its passwords. No digest is left, as one could be guessed."""
    place, mark, query = _LOGIN.sub("", url).partition("?")
    fields = [f for f in query.split("&") if f and not _PASSWORD.search(f"&{f}")]
    query = mark * bool(fields) + "&".join(fields)
    return without_credentials(_PASSWORD.sub("", place) + query)


def without_passwords(cell: Any) -> Any:
    """An id, an argument or a row's cells, with each camera's address as `shown`."""
    if isinstance(cell, dict):
        return {name: without_passwords(value) for name, value in cell.items()}
    is_stream = isinstance(cell, str) and kind_of_stream(cell.strip())
    return shown(cell.strip()) if is_stream else cell
