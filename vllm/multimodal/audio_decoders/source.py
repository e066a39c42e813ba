# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The encoded audio that a backend is given, and how a backend refuses it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

AudioSource = BinaryIO | Path | str
Encoded = bytes | str
"""A file's bytes, or its name."""

NO_STREAM = "it has no audio stream"
UNKNOWN_FORMAT = "its format is unknown or it is damaged"


class UnreadableAudioError(ValueError):
    """This backend cannot read the file. Unlike with a limit, another may."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"Invalid or corrupted audio data: {self.cause}."


def read_source(source: AudioSource) -> Encoded:
    """Take a file object's bytes at once: each read from C would need the GIL."""
    if isinstance(source, (str, os.PathLike)):
        return os.fspath(source)
    if isinstance(source, bytes):
        data = source
    else:
        with suppress(OSError):  # A pipe cannot seek.
            source.seek(0)
        data = source.read()

    if not data:
        raise UnreadableAudioError("it is empty")
    head = data[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if head.startswith((b"#extm3u", b"ffconcat", b"[playlist]")):
        raise UnreadableAudioError("it is a playlist, and other files are not opened")
    if head.startswith((b"<?xml", b"<!doctype", b"<html", b"<mpd")):
        raise UnreadableAudioError("it is a web page or other markup")
    return data


def cannot_open(encoded: Encoded) -> UnreadableAudioError:
    if isinstance(encoded, str):
        if "://" not in encoded and not Path(encoded).is_file():
            return UnreadableAudioError("there is no such file")
    elif encoded[4:8] == b"ftyp":
        return UnreadableAudioError(
            "it is an MP4 whose index (moov) is missing or damaged"
        )
    return UnreadableAudioError(UNKNOWN_FORMAT)


def check_damage(packets: int, failures: int) -> None:
    """A bad packet is skipped, as the tags between two joined files must be."""
    if 2 * failures > packets:
        raise UnreadableAudioError(
            f"{failures} of its {packets} packets cannot be decoded"
        )
