# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a clip is known by: not its URL's credentials, nor the folder that it is in."""

import hashlib
import os
import re
from urllib.parse import unquote

from .job import is_url, local_file

_PARTS = re.compile(r"([^/]+//)(?:[^/?#]*@)?([^?#]*)\??([^#]*)(.*)", re.DOTALL)
# Each scheme's signature, and its other fields. They sign the rest of the URL, so that
# is what names the object.
_SCHEMES = {
    "x-amz-signature": "x-amz-.*|x-id",
    "x-goog-signature": "x-goog-.*",
    "x-oss-signature": "x-oss-(sig.*|credential|date|expires|security-token|add.*)",
    "signature": "signature|expires|(aws|oss)accesskeyid|googleaccessid|key-pair-id"
    "|keyname|policy|urlprefix|(x-amz-)?security-token",
    "sv": "s(ig|v|s|rt|p|e|t|pr|ip|r|i|dd|es|aoid|uoid|cid|k(oid|tid|t|e|s|v))",
}
# One of these may be all that tells two clips apart.
_TOKEN = re.compile(
    r"(.*[-_])?(token|secret|password|sig|signature|hmac|jwt|auth|hdnts|api[-_]?key)_*"
)
_TOKEN_TIMES = re.compile("exp|expires|expiry")
_DIGEST = re.compile("sha256-[0-9a-f]{16}")
_NAMES_A_FILE = re.compile(
    r"(?i)/.*\.(3gp|avi|flv|gif|m2?ts|m4v|mkv|mov|mp4|mpe?g|mxf|ogv|ts|webm|wmv"
    r"|avif|heic|jpe?g|png|tiff?|webp|aac|flac|m4a|mp3|ogg|opus|wav)$"
)


def _digest(field: str) -> str:
    name, _, value = field.partition("=")
    if _DIGEST.fullmatch(value):
        return field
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
    fields = [(unquote(f.partition("=")[0]).lower(), f) for f in query.split("&") if f]
    names = {name for name, _ in fields}
    for mark, members in _SCHEMES.items():
        if mark in names and (mark != "sv" or "sig" in names):
            fields = [(n, f) for n, f in fields if not re.fullmatch(members, n)]
    if any(_TOKEN.fullmatch(name) for name, _ in fields):
        fields = [
            (name, _digest(field) if _TOKEN.fullmatch(name) else field)
            for name, field in fields
            if not _TOKEN_TIMES.fullmatch(name)
            and not (_is_dropped(name, field, place) and not keep_apart)
        ]
    query = "&".join(field for _, field in fields)
    return f"{scheme}{place}{'?' * bool(query)}{query}{fragment}"


def _is_dropped(name: str, field: str, place: str) -> bool:
    is_digest = _DIGEST.fullmatch(field.partition("=")[2])
    return bool(
        _TOKEN.fullmatch(name) and _NAMES_A_FILE.search(place) and not is_digest
    )


def may_have_moved(old: str, new: str) -> bool:
    """Whether a clip that was at `old` may be the one at `new`."""
    if os.path.basename(old) != os.path.basename(new):
        return False
    files = [local_file(old), local_file(new)]
    sizes = {os.path.getsize(f) for f in files if f and os.path.isfile(f)}
    return len(sizes) < 2
