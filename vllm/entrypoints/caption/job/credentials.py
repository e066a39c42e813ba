# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Take the credentials out of URLs, so that they are neither stored nor identity."""

import hashlib
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import regex as re

from .clip import Clip
from .paths import local_file

_PARTS = re.compile(r"([^/]+//)(?:[^/?#]*@)?([^?#]*)\??([^#]*)(.*)", re.DOTALL)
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
_DIGEST = re.compile(r"sha256-[0-9a-f]{16}(?![\w-])")
# A cell that is one URL may have spaces in its path.
_URL_IN_TEXT = re.compile(
    r"""(?i)^\w{2,8}://[^?\n"]*\?[^\s"]*$"""
    r"""|\w{2,8}:(?:\\*/){2}[^\s"<>]*[^\s"'<>.,;)\]\\]"""
)
# What is left of a URL that has no scheme.
_QUERY_IN_TEXT = re.compile(r"""\?[\w.-]+=[^\s"'<>]*[^\s"'<>.,;)\]\\]""")
_BETWEEN_URLS = re.compile(r"""([,;|'\s]+|\\+[nt])(?=\w{2,8}:(?:\\*/){2})""")
_INNER_URL = re.compile(r"(?<==)\w{2,8}://.*", re.DOTALL)
_PERCENT_ENCODED_URL = re.compile(
    r"""(?i)\w{2,8}(?::|%(?:25)*3A)(?:/|%(?:25)*2F){2}[^\s"'<>&?,;|\\]*"""
    r"""%(?:25)*(?:3F|40)[^\s"'<>&?,;|\\#]*"""
)
# How JSON and HTML may write a URL's punctuation.
_ESCAPE = re.compile(r"(?i)\\+/|\\+u00(26|2f|3a|3d|3f|40)|&(?:amp|#0*38|#x0*26);")
_MAY_HOLD_URL = re.compile(r"(?i)[?@]|%(25)*(3F|40)|\\u00(3f|40)")
_FILE_SUFFIXES = frozenset(
    """3gp avi flv gif m2ts mts m4v mkv mov mp4 mpeg mpg mxf ogv ts webm wmv avif heic
    jpeg jpg png tif tiff webp aac flac m4a mp3 ogg opus wav""".split()  # noqa: SIM905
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
    return stored_and_token(path, keep_apart)[0] if may_hold_credentials(path) else path


def token_of(path: str) -> str:
    """A digest of the tokens that a URL's stored form leaves out, if it has any."""
    return stored_and_token(path)[1] if "?" in path else ""


def stored_and_token(path: str, keep_apart: bool = False) -> tuple[str, str]:
    """Both `without_credentials` and `token_of`, for the cost of one."""
    is_remote = path.startswith(("https://", "http://")) or not local_file(path)
    if not (is_remote and (parts := _PARTS.fullmatch(path))):
        return path, ""
    scheme, place, query, fragment = parts.groups()
    given, fields, tokens = query.split("&"), [], ""
    for position, is_token in _kept_fields(_names(given)):
        field = given[position]
        if not is_token:
            fields.append(_without_encoded_urls_secrets(field, keep_apart))
            if fields[-1] != field and not keep_apart:
                # The URL within it may have had a token.
                apart = _without_encoded_urls_secrets(field, keep_apart=True)
                tokens += apart * (apart != fields[-1])
        elif "=sha256-" in field and _DIGEST.match(field.partition("=")[2]):
            fields.append(field)
        elif keep_apart or not _names_a_file(place):
            fields.append(_digest(field))
        else:
            tokens += f"&{field}"
    query = "&".join(fields)
    token = tokens and hashlib.sha256(tokens.encode(errors="replace")).hexdigest()[:16]
    return f"{scheme}{place}{'?' * bool(query)}{query}{fragment}", token


@lru_cache(256)
def _kept_fields(fields: tuple[str, ...]) -> list[tuple[int, bool]]:
    """The places of the fields that sign nothing, and whether each is a token.

    `fields` are only names, and so are the same for most of a manifest's URLs.
    """
    names = {
        n: unquote(field).lower() for n, field in enumerate(fields) if field != "&"
    }
    given = set(names.values())
    for mark, members in _SCHEMES.items():
        if mark in given and (mark != "sv" or "sig" in given):
            names = {n: x for n, x in names.items() if not re.fullmatch(members, x)}
    if any(map(_TOKEN.fullmatch, names.values())):
        names = {n: x for n, x in names.items() if not _TOKEN_TIMES.fullmatch(x)}
    return [(n, bool(_TOKEN.fullmatch(name))) for n, name in names.items()]


def _names(fields: list[str]) -> tuple[str, ...]:
    """Each field's name, or `&` for one that is empty."""
    return tuple([field.partition("=")[0] if field else "&" for field in fields])


def _names_a_file(place: str) -> bool:
    start, _, suffix = place.rpartition(".")
    return suffix.lower() in _FILE_SUFFIXES and "/" in start.split("://", 1)[-1]


def tokens_in(name: str) -> list[str]:
    """The digests that stand for tokens in a stored URL or id."""
    return _DIGEST.findall(name)


def _without_encoded_urls_secrets(text: str, keep_apart: bool = False) -> str:
    """For URLs that are percent-encoded, once or more, as when one is in another."""

    def stored(found: re.Match[str]) -> str:
        plain = unquote(found[0])
        clean = _without_encoded_urls_secrets(plain, keep_apart)
        clean = without_credentials(clean, keep_apart)
        return found[0] if clean == plain else quote(clean, safe="")

    is_encoded = "%" in text and _MAY_HOLD_URL.search(text)
    return _PERCENT_ENCODED_URL.sub(stored, text) if is_encoded else text


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1], 16)) if found[1] else "&" if found[0][0] == "&" else "/"


def _stored_url(found: re.Match[str]) -> str:
    """A URL in a text. One that holds no credentials stays exactly as it was."""
    plain = found[0]
    for _ in range(2):  # JSON may hold HTML.
        plain = _ESCAPE.sub(_unescaped, plain)
    if "=" not in plain and "@" not in plain:
        return found[0]
    # A query alone is given a host, and loses it again.
    host = "no://host" * plain.startswith("?")
    clean = without_credentials(host + _INNER_URL.sub(_stored_url, plain))[len(host) :]
    return found[0] if clean == plain else clean


def cell_without_credentials(cell: Any) -> Any:
    """A manifest's cell, with each URL in it as it may be stored."""
    if isinstance(cell, dict):
        names = map(cell_without_credentials, cell)
        return dict(zip(names, map(cell_without_credentials, cell.values())))
    if isinstance(cell, list | tuple):
        return list(map(cell_without_credentials, cell))
    if not (isinstance(cell, str) and _MAY_HOLD_URL.search(cell)):
        return cell
    parts = _BETWEEN_URLS.split(cell)
    text = "".join(_URL_IN_TEXT.sub(_stored_url, part) for part in parts)
    return _without_encoded_urls_secrets(_QUERY_IN_TEXT.sub(_stored_url, text))


def is_same_but_for_tokens(old: str, new: str) -> bool:
    """Whether two prompts are one, though a URL in them has been signed anew."""
    if old == new:
        return True
    old, new = (_DIGEST.sub("", cell_without_credentials(text)) for text in (old, new))
    return old == new


def known_without_credentials(clip: Clip, stored_path: str | None = None) -> Clip:
    """Take them out of a new clip's ids, which are often its path."""
    is_path = clip.id == clip.path
    clip.id = stored_path if is_path and stored_path else without_credentials(clip.id)
    clip.source_id = clip.source_id and without_credentials(clip.source_id)
    return clip
