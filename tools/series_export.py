# SPDX-License-Identifier: Apache-2.0
"""Write the series, or one patch with those that it needs, as ordinary patches.

A merge cannot leave a patch out: it conflicts wherever two patches add lines side
by side, as their imports always do. So each line is traced to the patch that
added it and the one that removed it, which gives the file under any set of them.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from base_release import SeriesError
from patchset import Patch, read_series, with_needs
from series_tree import Tree, commit_files

_BASE = "the base"
_HUNK = re.compile(r"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


@dataclass
class Line:
    text: str
    added_by: str
    removed_by: str | None = None


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _record(history: list[Line], patch: str, diff: str, result: list[str]) -> None:
    """Add to a file's `history` a diff without context, which gave `result`."""
    alive = [at for at, line in enumerate(history) if line.removed_by is None]
    for hunk in reversed(_HUNK.findall(diff)):
        old, removed, new, added = (int(number or 1) for number in hunk)
        # A hunk that removes nothing gives the line before it.
        end = old + max(removed - 1, 0)
        for at in alive[end - removed : end]:
            history[at].removed_by = patch
        at = alive[end - 1] + 1 if end else 0
        history[at:at] = (Line(text, patch) for text in result[new - 1 :][:added])


class Exporter:
    """It takes over a tree that was just created, and moves that tree's HEAD."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.series = read_series(tree.root)
        self._commits = dict(zip((p.name for p in self.series), tree.commits()))
        self._base = tree.git("rev-parse", f"HEAD~{len(self.series)}").strip()
        self._owners = {path: p.name for p in self.series for path in p.adds}
        self.histories: dict[str, list[Line]] = {}
        for patch in self.series:
            for path in (*patch.edits, *patch.extends):
                self._trace(patch.name, path)

    @classmethod
    @contextmanager
    def of(cls, root: Path) -> Iterator["Exporter"]:
        with tempfile.TemporaryDirectory() as scratch:
            tree = Tree(root, Path(scratch, "tree"))
            tree.create()
            yield cls(tree)

    def _trace(self, name: str, path: str) -> None:
        commit, git = self._commits[name], self.tree.git
        if path not in self.histories:
            first, owner = git("show", f"{commit}~:{path}"), self._owners.get(path)
            self.histories[path] = [Line(t, owner or _BASE) for t in _lines(first)]
        diff = git("diff-tree", "-U0", f"{commit}~", commit, "--", path)
        result = _lines(git("show", f"{commit}:{path}"))
        _record(self.histories[path], name, diff, result)

    def check_needs(self, patch: Patch) -> None:
        """Refuse a patch that changes the lines of one that it does not need."""
        present = {_BASE, *(p.name for p in with_needs(self.series, patch.name))}
        for path in (*patch.edits, *patch.extends):
            lines = self.histories[path]
            authors = {line.added_by for line in lines if line.removed_by == patch.name}
            if missing := (authors | {self._owners.get(path, _BASE)}) - present:
                raise SeriesError(
                    f"{patch.name} changes what {min(missing)} wrote in {path}, "
                    "but does not need it."
                )

    def _text(self, path: str, present: set[str]) -> str:
        return "".join(
            line.text
            for line in self.histories[path]
            if line.added_by in present and line.removed_by not in present
        )

    def reader(self, subset: list[Patch]) -> Callable[[str], str | None]:
        """Reads the files as these patches alone leave them. Call before `export`."""
        present = {_BASE, *(patch.name for patch in subset)}

        @cache
        def read(path: str) -> str | None:
            if self._owners.get(path, _BASE) not in present:
                return None
            if path in self.histories:
                return self._text(path, present)
            file = self.tree.path / path
            return file.read_text("utf-8") if file.is_file() else None

        return read

    def added_lines(self, patch: Patch, folder: str) -> int:
        commit = self._commits[patch.name]
        counts = self.tree.git("diff", "--numstat", f"{commit}~", commit, "--", folder)
        return sum(map(int, re.findall(r"(?m)^\d+", counts)))

    def _commit(self, patch: Patch, present: set[str]) -> None:
        if patch.adds:
            self.tree.git("checkout", self._commits[patch.name], "--", *patch.adds)
        for path in (*patch.edits, *patch.extends):
            (self.tree.path / path).write_text(self._text(path, present), "utf-8")
        commit_files(self.tree.path, patch.paths, patch.message)

    def export(self, folder: Path, only: str | None = None) -> list[Path]:
        subset = self.series if only is None else with_needs(self.series, only)
        self.tree.git("checkout", "-q", "--detach", self._base)
        present = {_BASE}
        for patch in subset:
            if only is not None:
                self.check_needs(patch)
            present.add(patch.name)
            self._commit(patch, present)
        # Those of an earlier export would be applied along with these.
        for stale in folder.glob("[0-9][0-9][0-9][0-9]-*.patch"):
            if stale.read_bytes().startswith(b"From " + b"0" * 40):
                stale.unlink()
        options = ("--no-signature", "--zero-commit", "-o", str(folder.resolve()))
        names = self.tree.git("format-patch", *options, self._base).splitlines()
        return [Path(name) for name in names]
