# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The encoded audio that a backend is given, and how a backend refuses it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ..sources.file_faults import UNKNOWN_FORMAT, why_not_media, why_unopenable

AudioSource = BinaryIO | Path | str
Encoded = bytes | str
"""A file's bytes, or its name."""

NO_STREAM = "it has no audio stream"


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

    if cause := why_not_media(data):
        raise UnreadableAudioError(cause)
    return data


def cannot_open(encoded: Encoded) -> UnreadableAudioError:
    if isinstance(encoded, bytes):
        return UnreadableAudioError(why_unopenable(encoded))
    if "://" not in encoded and not Path(encoded).is_file():
        return UnreadableAudioError("there is no such file")
    return UnreadableAudioError(UNKNOWN_FORMAT)


def check_damage(packets: int, failures: int) -> None:
    """A bad packet is skipped, as the tags between two joined files must be."""
    if 2 * failures > packets:
        raise UnreadableAudioError(
            f"{failures} of its {packets} packets cannot be decoded"
        )
