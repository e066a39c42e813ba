# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The kinds of file that can be captioned."""

import os
from collections.abc import Sequence

_VIDEO_SUFFIXES = frozenset(
    """.264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .gif .h264 .h265 .hevc .ivf
    .m2t .m2ts .m2v .m4v .mjpeg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .qt .ts .vob
    .webm .wmv .y4m""".split()  # noqa: SIM905
)
SUFFIXES = {
    "video": _VIDEO_SUFFIXES,
    "image": frozenset(
        """.avif .bmp .heic .heif .jfif .jp2 .jpeg .jpg .png .tif .tiff
        .webp""".split()  # noqa: SIM905
    ),
    "audio": frozenset(
        """.aac .ac3 .aif .aiff .amr .caf .flac .m4a .m4b .mka .mp2 .mp3 .oga .ogg .opus
        .w64 .wav .weba .wma""".split()  # noqa: SIM905
    ),
}
UPLOAD_TYPES = {"video": "video/mp4", "image": "image/jpeg", "audio": "audio/wav"}
"""The server goes by a file's bytes, so one type does for each kind."""


def default_prompt(kinds: Sequence[str]) -> str:
    return f"Describe this {kinds[0]}." if len(kinds) == 1 else "Describe this."


def media_of(path: str, kinds: Sequence[str]) -> str:
    """The one of `kinds` that the name tells, or else the first."""
    name = path.partition("?")[0].partition("#")[0] if "://" in path else path
    suffix = os.path.splitext(name)[1].lower()
    return next((kind for kind in kinds if suffix in SUFFIXES[kind]), kinds[0])
