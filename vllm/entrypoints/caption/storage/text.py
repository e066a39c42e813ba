# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a text file as editors and spreadsheets save it."""

import io
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

# The first that fits is taken. UTF-16 and UTF-32 fit only with a byte order mark, and
# Latin-1 fits any bytes.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


class Text:
    """A file's lines, which can be gone through more than once."""

    def __init__(self, data: bytes) -> None:
        # It is given no text to judge, as names and ids look like no language.
        found = charset_normalizer.from_bytes(
            data,
            steps=1,
            chunk_size=0,
            cp_isolation=_ENCODINGS,
            preemptive_behaviour=False,
        )[0]
        self.encoding = found.encoding
        self.is_unicode = self.encoding.startswith(("utf", "ascii"))
        self._data = found.output()
        self.has_quotes = b'"' in self._data

    def __iter__(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._data), "utf-8")


def read_text(name: str) -> str:
    """All of a local file. Raises `ValueError`, saying why it cannot be read."""
    try:
        return "".join(Text(Path(name).read_bytes()))
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror}") from None
