# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Parse a condition, and evaluate it where it can reach nothing but its table."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow
import regex as re

from ...job import CaptionError

Name = tuple[str, ...]
"""A field, and the keys that lead into it."""

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "python_enable_replacements": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
    "lock_configuration": True,
}
_PRYING_NODES = ("SUBQUERY", "STAR", "POSITIONAL_REFERENCE")
_PRYING_FUNCTIONS = ("current_setting", "getenv")
_NUMBER = "line number"


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from _nodes(branch)


def _name(node: dict[str, Any]) -> Name:
    if node.get("class") == "FUNCTION" and node["schema"] not in ("", "main"):
        # `caption.lower()` is parsed as a function in the schema `caption`.
        return tuple(filter(None, (node["catalog"], node["schema"])))
    return tuple(node.get("column_names", ()))


def _names(tree: Any) -> set[Name]:
    """Without the parameters of lambdas, and without the parts of a named field."""
    lambdas = [node["lhs"] for node in _nodes(tree) if node.get("class") == "LAMBDA"]
    parameters = {_name(node) for node in _nodes(lambdas)}
    names = {n for n in map(_name, _nodes(tree)) if n and n[:1] not in parameters}
    return {n for n in names if not any(n[:at] in names for at in range(len(n)))}


def _nested(columns: dict[Name, Any]) -> dict[str, Any]:
    """The columns under each first key as one, of structs."""
    nested = {}
    for key in {name[0] for name in columns}:
        inner = {name[1:]: cells for name, cells in columns.items() if name[0] == key}
        if () in inner:
            nested[key] = inner[()]
        else:
            parts = _nested(inner)
            nested[key] = pyarrow.StructArray.from_arrays([*parts.values()], [*parts])
    return nested


class Condition:
    """What would follow WHERE. A mistake in it raises `CaptionError`."""

    def __init__(self, text: str) -> None:
        self._text = text
        with self._database() as database:
            self._expression = duckdb.SQLExpression(text)
            query = database.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"])
            tree = json.loads(query.fetchall()[0][0])
        if tree["error"]:
            raise CaptionError(f"--where: {tree['error_message']}")
        for node in _nodes(tree):
            function = node.get("function_name", "").lower()
            if node.get("class") in _PRYING_NODES or function in _PRYING_FUNCTIONS:
                raise CaptionError("--where can read only a line's fields, by name")
        self.names = _names(tree)

    @contextmanager
    def _database(self) -> Iterator[Any]:
        try:
            with duckdb.connect(config=_SEALED) as database:
                yield database
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            is_syntax = isinstance(error, duckdb.ParserException)
            if is_syntax and re.search(r'(?i)(?<![\w."])end\b', self._text):
                cause += '. END is a word of SQL, so write the field as "end"'
            raise CaptionError(f"--where: {cause}") from None

    def holds(self, columns: dict[Name, Any], count: int) -> npt.NDArray[np.bool_]:
        """For each of `count` lines. `columns` has an Arrow array for each name."""
        table = pyarrow.table({_NUMBER: np.arange(count), **_nested(columns)})
        with self._database() as database:
            number = duckdb.SQLExpression(f'"{_NUMBER}"')
            result = database.from_arrow(table).select(number, self._expression)
            kind, (numbers, verdicts) = result.types[1], result.fetchnumpy().values()
        # A field that is always null has no type.
        is_void = count and np.ma.getmaskarray(verdicts).all()
        if str(kind) != "BOOLEAN" and not is_void:
            raise CaptionError(f"--where must be true or false, but its type is {kind}")
        holds = np.zeros(count, bool)
        holds[numbers] = np.ma.filled(verdicts, False)
        return holds
