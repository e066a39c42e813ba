# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What can be wrong with a video file."""


class InvalidVideoError(ValueError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Invalid or unsupported video file: {cause}.")


class DolbyVisionError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "Unsupported video file: it is Dolby Vision profile 5, or has that "
            "profile's colours, which are wrong without Dolby's own processing. "
            "Convert it to HDR10 or SDR, as FFmpeg's libplacebo filter can."
        )


class IndexMismatchError(Exception):
    """The packets do not tell which pictures a decoder will give."""


class BrokenPacketError(IndexMismatchError):
    """A packet or the codec configuration cannot be parsed."""
