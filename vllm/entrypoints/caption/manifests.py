# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read lists of clips: text, CSV or JSONL, as editors and spreadsheets save them."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from vllm.logger import init_logger

from .job import CaptionError, Clip, clip_path, is_unicode, is_url

logger = init_logger(__name__)

# For a file with no byte order mark. Any bytes are Latin-1, so nothing is guessed.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_TABLES = (".csv", ".tsv")
_JSON_LINES = (".jsonl", ".ndjson")
MANIFEST_SUFFIXES = (".txt", ".lst", ".list", *_TABLES, *_JSON_LINES)
_PATH_COLUMNS = (
    *("path", "filepath", "videopath", "url", "videourl"),
    *("file", "filename", "video", "clip"),
)
_DELIMITERS = ",;\t"
_LINES_ABOVE_HEADER = 20
_FILE_NAME = re.compile(r"\S\.[a-z][a-z0-9]{1,3}$|://", re.IGNORECASE)

_Row = Mapping[str, Any]
_Rows = Iterator[tuple[int, _Row]]


class _BadLine(Exception):
    """Its arguments are the line's number and the fault."""


def read_manifest(manifest: Path) -> Iterator[Clip]:
    text = UnicodeDammit(manifest.read_bytes(), user_encodings=_ENCODINGS)
    encoding = text.original_encoding or "utf-8"
    if not encoding.startswith("utf"):
        logger.warning("%s is not UTF-8. Reading it as %s.", manifest, encoding)
    lines = io.StringIO(text.unicode_markup, newline=None)
    suffix = manifest.suffix.lower()
    folder = manifest.parent if manifest.is_file() else Path()
    try:
        if suffix in _JSON_LINES:
            rows = _json_rows(lines)
        else:
            rows = _text_rows(lines, is_table=suffix in _TABLES)
        for number, row in rows:
            yield _clip(number, row, folder, encoding)
    except _BadLine as bad:
        raise CaptionError("{}, line {}: {}".format(manifest, *bad.args)) from None
    except csv.Error as error:
        raise CaptionError(f"{manifest} is not valid text: {error}") from None


def _column(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _json_rows(lines: Iterable[str]) -> _Rows:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except ValueError as error:
            raise _BadLine(number, f"it is not JSON ({error.args[0]})") from None
        if not isinstance(row, dict):
            row = {"path": row}
        yield number, {_column(key): value for key, value in row.items()}


def _text_rows(lines: Iterator[str], is_table: bool) -> _Rows:
    """A table if it has a header, whatever the file is called; else one column."""
    head = list(islice(lines, _LINES_ABOVE_HEADER))
    for number, line in enumerate(head, 1):
        if "\0" in line:
            raise _BadLine(number, "it is not text. Save the file as UTF-8")
        splits = {d: next(csv.reader([line], delimiter=d), []) for d in _DELIMITERS}
        if any(_FILE_NAME.search(c.strip()) for row in splits.values() for c in row):
            if not line.startswith("#"):
                break
            continue
        for delimiter, cells in splits.items():
            columns = list(map(_column, cells))
            if set(columns).intersection(_PATH_COLUMNS):
                return _table(chain(head[number:], lines), number, delimiter, columns)
    if is_table:
        first = next(filter(str.strip, head), "")
        delimiter = max(_DELIMITERS, key=first.count)
        return _table(chain(head, lines), 0, delimiter, ["path"])
    return (
        (number, {"path": line.rstrip("\n")})
        for number, line in enumerate(chain(head, lines), 1)
        if line.strip() and not re.match(r"#(\s|$)", line)
    )


def _table(
    lines: Iterable[str], header_line: int, delimiter: str, columns: list[str]
) -> _Rows:
    for name in ("id", "prompt", *_PATH_COLUMNS):
        if columns.count(name) > 1:
            raise _BadLine(header_line, f"two columns are called {name}")
    while not columns[-1]:
        columns.pop()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            number = header_line + reader.line_num
            if any(map(str.strip, cells[len(columns) :])):
                fault = (
                    f"it has more cells than the header. Quote cells with {delimiter!r}"
                    if header_line
                    else "several columns need a header, such as path,id,prompt"
                )
                raise _BadLine(number, fault)
            is_header = list(map(_column, cells[: len(columns)])) == columns
            if any(map(str.strip, cells)) and not is_header:
                yield number, dict(zip(columns, cells))
    except csv.Error as error:
        number = header_line + reader.line_num
        raise _BadLine(number, f"check the quotes up to here ({error})") from None


def _clip(number: int, row: _Row, folder: Path, encoding: str) -> Clip:
    def cell(column: str) -> str:
        value = row.get(column)
        if value is None or isinstance(value, str):
            return value or ""
        if column == "id" and type(value) in (int, float):
            return str(value)
        raise _BadLine(number, f"its {column} is not text")

    name = next(filter(str.strip, map(cell, _PATH_COLUMNS)), None)
    if name is None:
        raise _BadLine(number, "it has no path")
    if "\0" in name:
        raise _BadLine(number, "its path has a NUL character")
    if not all(map(is_unicode, map(cell, ("id", "prompt")))):
        raise _BadLine(number, "its id or prompt has half of a surrogate pair")
    path = clip_path(_locate(number, name, folder, encoding))
    id_, prompt = (cell(column).strip() for column in ("id", "prompt"))
    return Clip(id_ or path, path, prompt or None)


def _locate(number: int, name: str, folder: Path, encoding: str) -> str:
    """Look beside the manifest, then in the working folder.

    Spaces, quotes and backslashes are legal in a name, so they go only if no file
    has them. So are bytes that are not UTF-8, which `find` lists as they are.
    """
    as_listed = os.fsdecode(name.encode(encoding, "replace"))
    for spelling in (name, as_listed):
        if os.path.lexists(path := os.path.join(folder, spelling)):
            return path
        if os.path.lexists(spelling):
            return spelling
    name = name.strip().strip('"')
    if is_url(name):
        return name
    if re.match(r"[A-Za-z]:[\\/]|\\\\", name):
        raise _BadLine(number, f"{name} is on a Windows drive. Use relative paths")
    name = os.path.expanduser(name.replace("\\", "/"))
    path = os.path.join(folder, name)
    return name if os.path.lexists(name) and not os.path.lexists(path) else path
