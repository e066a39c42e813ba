# SPDX-License-Identifier: Apache-2.0
"""The format of `patches/`: read a patch, write it, apply it to a folder.

A patch file is a commit message, a `---` line, header lines and a diff:

    Needs: FILE     an earlier patch that this one cannot do without
    Adds: PATH      one of our files, which begins with this patch
    Extends: PATH   one of our files that an earlier patch adds, and this one edits

The diff of the base's files has no context lines. Our files are stored whole, as
the last patch leaves them, so their diffs serve only to recover earlier versions.
"""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from base_release import SeriesError


def git(folder: Path, *args: str, stdin: str | None = None) -> str:
    """Run git in `folder`, never in a repository that encloses it."""
    if shutil.which("git") is None:
        raise SeriesError("git is needed to apply the patches. Install it.")
    env = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    env["GIT_CEILING_DIRECTORIES"] = str(folder.resolve().parent)
    done = subprocess.run(
        ["git", "-c", "core.autocrlf=false", "-c", "core.quotepath=false", *args],
        cwd=folder,
        env=env,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        raise SeriesError(f"git {args[0]}: {(done.stdout + done.stderr).strip()}")
    return done.stdout


_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_APPLY = ("apply", "--unidiff-zero", "--whitespace=nowarn")


@dataclass(frozen=True)
class Patch:
    name: str
    message: str
    adds: tuple[str, ...]
    diff: str
    """Its edits to the base's files."""
    needs: tuple[str, ...] = ()
    own_diff: str = field(default="", compare=False)
    """Its edits to our files. Their line numbers drift as those files change."""

    @classmethod
    def read(cls, path: Path) -> "Patch":
        if not path.is_file():
            raise SeriesError(f"patches/series names {path.name}, which is missing.")
        message, separator, rest = path.read_text("utf-8").partition("\n---\n")
        if not separator:
            raise SeriesError(f"Patch {path.name} has no '---' line after its message.")
        head, *diffs = re.split(r"(?m)^(?=diff --git )", rest)
        needs, adds, extends = (
            tuple(re.findall(rf"(?m)^{key}: (.+)$", head))
            for key in ("Needs", "Adds", "Extends")
        )
        own = [diff for diff in diffs if set(_paths(diff)).intersection(extends)]
        base = "".join(diff for diff in diffs if diff not in own)
        return cls(path.name, message.strip(), adds, base, needs, "".join(own))

    def dump(self) -> str:
        head = {"Needs": self.needs, "Adds": self.adds, "Extends": self.extends}
        lines = "".join(f"{key}: {value}\n" for key in head for value in head[key])
        return f"{self.message}\n---\n{lines}{self.diff}{self.own_diff}"

    @property
    def edits(self) -> list[str]:
        """The base's files that it changes."""
        return _paths(self.diff)

    @property
    def extends(self) -> list[str]:
        """The files of earlier patches that it changes."""
        return _paths(self.own_diff)

    @property
    def paths(self) -> list[str]:
        return [*self.edits, *self.adds, *self.extends]

    def added_to(self, path: str) -> list[str]:
        """The lines that it adds to one of the base's files."""
        diffs = re.split(r"(?m)^(?=diff --git )", self.diff)
        own = "".join(diff for diff in diffs if _paths(diff) == [path])
        return re.findall(r"(?m)^\+(?!\+\+ b/)(.*)$", own)

    def apply(self, root: Path, folder: Path, prefix: str = "") -> None:
        """Apply the part under `prefix` to `folder`. Our files come from `root`."""
        try:
            if self.diff:
                git(folder, *_APPLY, f"--include={prefix}*", stdin=self.diff)
        except SeriesError as error:
            raise SeriesError(f"Patch {self.name} does not apply. {error}") from None
        for path in self.adds:
            if not path.startswith(prefix):
                continue
            if not (root / path).is_file():
                raise SeriesError(f"Patch {self.name} adds {path}, which is missing.")
            if (folder / path).exists():
                raise SeriesError(f"Patch {self.name} adds {path}, which exists.")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / path, folder / path)


def _paths(diff: str) -> list[str]:
    return re.findall(r"(?m)^diff --git a/(.+) b/\1$", diff)


def read_series(root: Path) -> list[Patch]:
    series: dict[str, Patch] = {}
    for name in (root / "patches/series").read_text().split():
        patch = Patch.read(root / "patches" / name)
        if unknown := [need for need in patch.needs if need not in series]:
            raise SeriesError(f"{name} needs {unknown[0]}, which is no earlier patch.")
        series[name] = patch
    return list(series.values())


def with_needs(series: list[Patch], name: str) -> list[Patch]:
    """The patch `name`, after all that it needs, directly or not."""
    wanted = {name}
    for patch in reversed(series):
        if patch.name in wanted:
            wanted.update(patch.needs)
    if not (subset := [patch for patch in series if patch.name in wanted]):
        raise SeriesError(f"patches/series does not name {name}.")
    return subset


def versions_of_our_files(root: Path, series: list[Patch]) -> list[dict[str, bytes]]:
    """For each patch, its own version of the files that any patch extends."""
    extended = {path for patch in series for path in patch.extends}
    versions = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for path in extended:
            if not (root / path).is_file():
                raise SeriesError(f"A patch extends {path}, which is missing.")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / path, folder / path)
        for patch in reversed(series):
            paths = extended.intersection(patch.paths)
            versions.append({path: (folder / path).read_bytes() for path in paths})
            try:
                if patch.own_diff:
                    git(folder, *_APPLY, "--reverse", "--recount", stdin=patch.own_diff)
            except SeriesError as error:
                raise SeriesError(
                    f"Lines that {patch.name} extends were edited in place. Make the "
                    "same edit in that patch's diff, or undo it and make it in the "
                    f"tree. {error}"
                ) from None
    return versions[::-1]


def check_ownership(root: Path, series: list[Patch]) -> None:
    """Refuse a module that no patch lists, as it would silently not be built."""
    owned = {path for patch in series for path in patch.adds}
    present = {path.relative_to(root).as_posix() for path in root.glob("vllm/**/*.py")}
    if stray := sorted(present - owned):
        raise SeriesError(f"No patch has an 'Adds:' line for {', '.join(stray)}.")
