# SPDX-License-Identifier: Apache-2.0
"""Find the imports of a file that a source tree cannot satisfy, without running it.

Unlike a test, this also sees the imports of code that only a GPU runs.
"""

import ast
from collections.abc import Callable, Iterator
from functools import cache

Read = Callable[[str], str | None]
"""A file's text by its path, or None if the tree does not have it."""

_PACKAGES = ("vllm", "tests")


def imports_of(path: str, text: str) -> Iterator[tuple[str, str | None]]:
    """Each module of the tree that the file imports, with the name taken from it."""
    folders = path.split("/")[:-1]
    for module, level, name in _statements(text):
        parts = folders[: len(folders) - level + 1] if level else []
        parts += module.split(".") if module else []
        if parts and parts[0] in _PACKAGES:
            yield "/".join(parts), name


@cache
def _statements(text: str) -> list[tuple[str | None, int, str | None]]:
    found: list[tuple[str | None, int, str | None]] = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found += [(alias.name, 0, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.module, node.level, alias.name) for alias in node.names]
    return found


@cache
def _names(text: str) -> set[str]:
    """What a module binds outside its functions and classes."""
    names, waiting = set(), list[ast.AST](ast.parse(text).body)
    while waiting:
        match node := waiting.pop():
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.alias():
                names.add(node.asname or node.name)
            case ast.Name(ctx=ast.Store()):
                names.add(node.id)
            case _:
                waiting += ast.iter_child_nodes(node)
    return names


def missing_imports(path: str, read: Read) -> set[str]:
    """The dotted names that the file at `path` asks for in vain."""

    def source(module: str) -> str | None:
        text = read(f"{module}.py")
        return read(f"{module}/__init__.py") if text is None else text

    def is_there(module: str, name: str | None) -> bool:
        if name is not None and source(f"{module}/{name}") is not None:
            return True
        text = source(module)
        return text is not None and (
            name is None or bool(_names(text) & {name, "*", "__getattr__"})
        )

    return {
        f"{module}/{name or ''}".strip("/").replace("/", ".")
        for module, name in imports_of(path, read(path) or "")
        if not is_there(module, name)
    }
