# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a cell that holds a list, also where a CSV file has turned it into text."""

import ast
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import regex as re

_BRACKETS = ("[]", "()", "{}")
# NumPy parts items with spaces alone, and Python would join two such strings into one.
_ADJACENT_STRINGS = re.compile(r"""['"]\s+['"]""")
_NUMPY = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"|(?P<gap>(?<=['\"\])}\w.])\s+(?=['\"\[({\w.-]))"
    r"|(?P<nan>\bnan\b)|\b(?:array|list|np\.\w+)(?=\()|,\s*dtype=[^)]*"
)
_BARE_ITEM = re.compile(r"[^\[\],\s](?:[^\[\],]*[^\[\],\s])?")


def is_list(cell: Any) -> bool:
    """Whether it is a list or an object, or text in the brackets of one."""
    if isinstance(cell, str):
        return (text := cell.strip())[:1] + text[-1:] in _BRACKETS
    return isinstance(cell, list | tuple | dict)


def has_lists(cells: Sequence[Any]) -> bool:
    """Whether any cell `is_list`. It is quick for a column of plain text."""
    with suppress(TypeError):
        text = "\n".join([*cells, ""])
        ends = (end + space for end in "])}" if end in text for space in "\n \t")
        if not any(end in text for end in ends):
            return False
    return any(map(is_list, cells))


def _from_numpy(found: re.Match[str]) -> str:
    return found["text"] or ("," if found["gap"] else "None" if found["nan"] else "")


def _as_python(text: str) -> Iterator[str]:
    """The ways in which the text could be spelt for Python, the likeliest first."""
    if not _ADJACENT_STRINGS.search(text):
        yield text
    yield _NUMPY.sub(_from_numpy, text)
    if "'" not in text and '"' not in text:
        # Databases leave out the quotes, and PostgreSQL writes braces.
        bare = text.replace("{", "[").replace("}", "]") if text[0] == "{" else text
        yield _BARE_ITEM.sub(lambda item: json.dumps(item[0]), bare)


def list_in(cell: Any) -> Sequence[Any] | dict[Any, Any]:
    """What a cell that `is_list` holds. Raises `ValueError`.

    Text may be as JSON, Python, NumPy or a database writes it.
    """
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    # Most of Python's lists are JSON but for their quotes, and that is far quicker.
    is_simple = '"' not in text and "\\" not in text
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(text.replace("'", '"') if is_simple else text)
    for spelling in _as_python(text):
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            if isinstance(value := ast.literal_eval(spelling), list | tuple | dict):
                return value
    raise ValueError("cannot be read as a list")
