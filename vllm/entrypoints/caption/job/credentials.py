# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Take the credentials out of URLs, so that they are neither stored nor identity."""

import hashlib
import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from .clip import Clip
from .paths import is_url, local_file

_PARTS = re.compile(r"([^/]+//)(?:[^/?#]*@)?([^?#]*)\??([^#]*)(.*)", re.DOTALL)
_VALUE = re.compile("=[^&]*")
# A cell that is one URL may have spaces in its path.
_URL_IN_TEXT = re.compile(
    r"""(?i)^\w{2,8}://[^?\n]*\?\S*$|\w{2,8}://[^\s"<>]*[^\s"'<>.,;)]"""
)
# Each scheme's signature, and its other fields. They sign the rest of the URL, so that
# is what names the object.
_SCHEMES = {
    "x-amz-signature": "x-amz-.*|x-id",
    "x-goog-signature": "x-goog-.*",
    "x-oss-signature": "x-oss-(sig.*|credential|date|expires|security-token|add.*)",
    "x-tos-signature": "x-tos-(sig.*|algorithm|credential|date|expires|security-token)",
    "q-signature": "q-(ak|sign.*|key-time|.*-list)|x-cos-security-token",
    "temp_url_sig": "temp_url_.*",
    "signature": "signature|expires|(aws|oss)?accesskeyid|googleaccessid|key-pair-id"
    "|keyname|policy|urlprefix|(x-(amz|obs)-)?security-token",
    "sv": "s(ig|v|s|rt|p|e|t|pr|ip|r|i|dd|es|aoid|uoid|cid|k(oid|tid|t|e|s|v))",
}
# One of these may be all that tells two clips apart.
_TOKEN = re.compile(
    r"(.*(token|secret|passw(or)?d|signature|credential|authorization|tempauth)"
    r"|(.*[-_])?(sig|sign|pwd|hmac|jwt|auth|hdn(ts|ea)|(api|auth|access)[-_]?key))_*"
)
_TOKEN_TIMES = re.compile("exp|expires|expiry")
_DIGEST = re.compile("sha256-[0-9a-f]{16}")
_NAMES_A_FILE = re.compile(
    r"(?i)/.*\.(3gp|avi|flv|gif|m2?ts|m4v|mkv|mov|mp4|mpe?g|mxf|ogv|ts|webm|wmv"
    r"|avif|heic|jpe?g|png|tiff?|webp|aac|flac|m4a|mp3|ogg|opus|wav)$"
)


def _digest(field: str) -> str:
    name, _, value = field.partition("=")
    digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()
    return f"{name}=sha256-{digest[:16]}"


def may_hold_credentials(text: str) -> bool:
    return "?" in text or "@" in text


def without_credentials(path: str, keep_apart: bool = False) -> str:
    """The form of a path, URL or id that may be stored. It is its own such form.

    A token of no known scheme goes if the URL names a file. Otherwise, or with
    `keep_apart`, it is replaced by a digest, since it may be what names the clip.
    """
    if not may_hold_credentials(path):
        return path
    parts = _PARTS.fullmatch(path) if is_url(path) and not local_file(path) else None
    if parts is None:
        return path
    scheme, place, query, fragment = parts.groups()
    fields = []
    if kept := _kept_fields(_VALUE.sub("=", query)):
        given = query.split("&")
        for position, is_token in kept:
            if not is_token or _DIGEST.fullmatch(given[position].partition("=")[2]):
                fields.append(given[position])
            elif keep_apart or not _NAMES_A_FILE.search(place):
                fields.append(_digest(given[position]))
    query = "&".join(fields)
    return f"{scheme}{place}{'?' * bool(query)}{query}{fragment}"


@lru_cache(256)
def _kept_fields(query: str) -> list[tuple[int, bool]]:
    """The places of the fields that sign nothing, and whether each is a token.

    `query` is without its values, and so is the same for most of a manifest's URLs.
    """
    fields = enumerate(query.split("&"))
    names = {n: unquote(field.rstrip("=")).lower() for n, field in fields if field}
    given = set(names.values())
    for mark, members in _SCHEMES.items():
        if mark in given and (mark != "sv" or "sig" in given):
            names = {n: x for n, x in names.items() if not re.fullmatch(members, x)}
    if any(map(_TOKEN.fullmatch, names.values())):
        names = {n: x for n, x in names.items() if not _TOKEN_TIMES.fullmatch(x)}
    return [(n, bool(_TOKEN.fullmatch(name))) for n, name in names.items()]


def cell_without_credentials(cell: Any) -> Any:
    """A manifest's cell, with each URL in it as it may be stored."""

    def stored(url: re.Match[str]) -> str:
        return without_credentials(url[0]) if "=" in url[0] or "@" in url[0] else url[0]

    if isinstance(cell, dict):
        return {name: cell_without_credentials(part) for name, part in cell.items()}
    if isinstance(cell, list):
        return list(map(cell_without_credentials, cell))
    if isinstance(cell, str) and may_hold_credentials(cell):
        return _URL_IN_TEXT.sub(stored, cell)
    return cell


def is_same_but_for_tokens(old: str, new: str) -> bool:
    """Whether two prompts are one, though a URL in them has been signed anew."""
    return _DIGEST.sub("", old) == _DIGEST.sub("", new)


def known_without_credentials(clip: Clip, stored_path: str | None = None) -> Clip:
    """Take them out of a new clip's ids, which are often its path."""
    is_path = clip.id == clip.path
    clip.id = stored_path if is_path and stored_path else without_credentials(clip.id)
    clip.source_id = clip.source_id and without_credentials(clip.source_id)
    return clip
