# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The encoded audio that a backend is given, and how a backend refuses it.

Given a name or a URL, FFmpeg follows a playlist to other files and URLs. So the
backends give it bytes or an open file, from which it may open nothing else.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
import numpy.typing as npt
import regex as re

from vllm import envs
from vllm.logger import init_logger
from vllm.utils.mem_constants import GiB_bytes

from ..sources.byte_source import Content
from ..sources.file_faults import UNKNOWN_FORMAT, why_not_media, why_unopenable
from ..sources.mp4_boxes import has_encrypted_track
from .formats import has_signature, is_certain, without_junk
from .labels import with_header
from .registry import AudioSource

logger = init_logger(__name__)

Encoded = bytes | str
"""A file's bytes, or the absolute name of a regular file."""

NO_STREAM = "it has no audio stream"
# A live stream has no end.
_MAX_DOWNLOAD_BYTES = GiB_bytes
_HEAD_BYTES = 4096
# These formats have no header. FFmpeg or libsndfile knows them by a file's name.
FFMPEG_SUFFIX = re.compile(
    r"(?i)\.([su][bw]|sln|gsm|g723_1|[rt]co|g72[89]|aptx(hd)?|m?sbc|dfpwm|302|daud)$"
)
LIBSNDFILE_SUFFIX = re.compile(r"(?i)\.(gsm|vox[68]?)$")


class UnreadableAudioError(ValueError):
    """This backend cannot read the file. Unlike with a limit, another may."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"Invalid or corrupted audio data: {self.cause}."


def _download(url: str) -> bytes:
    try:
        with urlopen(url, timeout=envs.VLLM_AUDIO_FETCH_TIMEOUT) as reply:
            data = reply.read(_MAX_DOWNLOAD_BYTES + 1)
            media_type = reply.headers.get("Content-Type")
    except (OSError, HTTPException) as error:
        raise UnreadableAudioError(f"its URL cannot be read ({error})") from None
    if len(data) > _MAX_DOWNLOAD_BYTES:
        raise ValueError("Audio at a URL may be at most 1 GiB. Download it first.")
    return _recognised(data, media_type, urlsplit(url).path)


def _checked(data: bytes) -> bytes:
    if cause := why_not_media(data):
        raise UnreadableAudioError(cause)
    return data


def _recognised(data: bytes, media_type: str | None = None, name: str = "") -> bytes:
    """`data` in a form whose format is plain, as far as that can be had."""
    return without_junk(with_header(_checked(data), media_type, name))


def _read_named(name: str) -> Encoded:
    if re.match(r"\w+://", name):
        return _download(name)
    try:
        with open(name, "rb") as file:
            if not os.path.isfile(name):  # A pipe can be read only once.
                return _recognised(file.read(), name=name)
            head = _checked(file.read(_HEAD_BYTES))
            is_named = FFMPEG_SUFFIX.search(name) or LIBSNDFILE_SUFFIX.search(name)
            if not (is_named or has_signature(head)):
                return _recognised(head + file.read(), name=name)
    except FileNotFoundError:
        raise UnreadableAudioError("there is no such file") from None
    except OSError as error:
        raise UnreadableAudioError(f"it cannot be read ({error.strerror})") from None
    return str(Path(name).absolute())


def read_source(source: AudioSource) -> Encoded:
    """Take a file object's bytes at once: each read from C would need the GIL."""
    if isinstance(source, (str, os.PathLike)):
        return _read_named(os.fspath(source))
    if isinstance(source, bytes):
        return _recognised(source)
    with suppress(OSError):  # A pipe cannot seek.
        source.seek(0)
    return _recognised(source.read(), name=str(getattr(source, "name", "")))


def _is_encrypted(encoded: Encoded) -> bool:
    if isinstance(encoded, bytes):
        return has_encrypted_track(memoryview(encoded), "audio")
    return has_encrypted_track(np.memmap(encoded, mode="r").data, "audio")


def check_format(encoded: Encoded, codec: str | None = None) -> None:
    """Refuse a file at whose format FFmpeg could only guess, as `is_certain` tells."""
    if _is_encrypted(encoded):
        raise ValueError("Invalid or unsupported audio data: it is encrypted.")
    if isinstance(encoded, str):
        if FFMPEG_SUFFIX.search(encoded) or not LIBSNDFILE_SUFFIX.search(encoded):
            return  # It has a header, or a name that FFmpeg knows.
        encoded = Path(encoded).read_bytes()
    if not is_certain(encoded, codec):
        raise UnreadableAudioError(
            f"{UNKNOWN_FORMAT}. Audio with no header needs a media type such as "
            "audio/basic, or a suffix such as .ul"
        )


def cannot_open(encoded: Content | str) -> UnreadableAudioError:
    if not isinstance(encoded, str):
        return UnreadableAudioError(why_unopenable(encoded))
    return UnreadableAudioError(UNKNOWN_FORMAT)


def check_damage(packets: int, failures: int) -> None:
    """A bad packet is skipped, as the tags between two joined files must be."""
    if 2 * failures > packets:
        raise UnreadableAudioError(
            f"{failures} of its {packets} packets cannot be decoded"
        )


def load_with_first_able(
    loads: Iterable[Callable[..., tuple[npt.NDArray, float]]],
    source: AudioSource,
    **options: Any,
) -> tuple[npt.NDArray, float]:
    """Pass over a backend that is missing or cannot read the file, not a limit."""
    # An exception would keep the failed attempt's samples alive: keep its text.
    causes, missing = [], []
    for load in loads:
        try:
            return load(source, **options)
        except UnreadableAudioError as error:
            causes.append(error.cause)
        except ImportError as error:
            missing.append(str(error))
            logger.warning_once("Skipping an audio backend: %s", missing[-1])
    if causes:
        raise UnreadableAudioError(causes[-1])
    raise ImportError(f"No audio backend is installed: {'; '.join(missing)}")
