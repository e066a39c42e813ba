# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode audio with libsndfile, and refuse what it would misread or cut short."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vllm.utils.import_utils import PlaceholderModule

from . import pyav
from .downmix import Downmix
from .registry import AudioSource
from .source import (
    LIBSNDFILE_SUFFIX,
    UnreadableAudioError,
    cannot_open,
    check_format,
    read_source,
)
from .waveform import AudioLimits, Block, Samples, at_rate, gather

try:
    import soundfile
except ImportError:
    soundfile = PlaceholderModule("soundfile")

# They may be padding, or the error of an estimated length.
_MP3_SLACK_FRAMES = 2


def _refusal(cause: str) -> UnreadableAudioError:
    return UnreadableAudioError(
        f"the soundfile backend cannot read it ({cause}); "
        "try the torchcodec or pyav backend"
    )


def _blocks(sound: Any, block_size: int) -> Iterator[Block]:
    step, left = block_size // sound.channels + 1, sound.frames
    while len(samples := sound.read(min(step, left), "float32", always_2d=True)):
        left -= len(samples)
        yield samples.T, sound.samplerate


def _check_encoding(sound: Any, data: bytes) -> None:
    """The library takes every Wave64 with an extensible header for integer PCM."""
    if sound.format == "W64":
        at = data.find(b"fmt \xf3\xac") + 24
        if data.startswith(b"\xfe\xff", at) and not data.startswith(b"\1\0", at + 24):
            raise _refusal("it is Wave64 with an extensible header")


def _check_whole(sound: Any, data: bytes, position: int) -> None:
    kind = sound.format
    if kind == "OGG" and data.rfind(b"OggS\0\2") > data.find(b"OggS\0\0") > 0:
        raise _refusal("it is several Ogg streams, one after another")
    if kind == "MP3":
        # libsndfile stops at the length that it read or guessed at the start.
        end = len(data) - 128 * data[-128:].startswith(b"TAG")
        unread = data[position:end].partition(b"APETAGEX")[0].rstrip(b"\0")
        slack = _MP3_SLACK_FRAMES * (1152 if sound.samplerate >= 32000 else 576)
        if len(unread) * sound.frames > slack * position:
            raise _refusal("it is an MP3 that is joined or does not state its length")


def load(
    source: AudioSource, sr: float | None, mono: bool, limits: AudioLimits
) -> tuple[Samples, int]:
    class Stream(soundfile.SoundFile):
        def seekable(self) -> bool:
            """Else each read ends with a seek, which needs a stated length."""
            return False

    encoded, size = read_source(source), limits.block_size
    try:
        data = Path(encoded).read_bytes() if isinstance(encoded, str) else encoded
    except OSError:
        raise cannot_open(encoded) from None
    file = io.BytesIO(data)
    by_name = isinstance(encoded, str) and LIBSNDFILE_SUFFIX.search(encoded)
    try:
        with Stream(encoded if by_name else file) as sound:
            if sound.format == "MP3":  # libsndfile goes by its first four bytes.
                check_format(data)
            _check_encoding(sound, data)
            blocks = at_rate(_blocks(sound, size), sr, pyav.resample, size)
            mix = Downmix(data, vorbis_order=sound.format == "OGG")
            audio, rate = gather(blocks, mono or sound.channels == 1, limits, mix)
            if not by_name:
                _check_whole(sound, data, file.tell())
    except soundfile.LibsndfileError as error:
        raise _refusal(error.error_string.rstrip(".")) from None
    return audio, rate
