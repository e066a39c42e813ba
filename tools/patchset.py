# SPDX-License-Identifier: Apache-2.0
"""The format of `patches/`: read a patch, write it, apply it to a folder.

A patch file is a commit message, a `---` line, one `Adds: PATH` line for each
of our files that belongs to the patch, and a diff of the base's files without
context lines.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Patch:
    name: str
    message: str
    adds: tuple[str, ...]
    diff: str

    @classmethod
    def read(cls, path: Path) -> "Patch":
        if not path.is_file():
            raise SeriesError(f"patches/series names {path.name}, which is missing.")
        message, separator, rest = path.read_text("utf-8").partition("\n---\n")
        if not separator:
            raise SeriesError(f"Patch {path.name} has no '---' line after its message.")
        head, marker, diff = rest.partition("diff --git ")
        adds = re.findall(r"^Adds: (.+)$", head, re.MULTILINE)
        return cls(path.name, message.strip(), tuple(adds), marker + diff)

    def dump(self) -> str:
        adds = "".join(f"Adds: {path}\n" for path in self.adds)
        return f"{self.message}\n---\n{adds}{self.diff}"

    @property
    def edits(self) -> list[str]:
        """The base's files that the diff changes."""
        return re.findall(r"^diff --git a/(.+) b/\1$", self.diff, re.MULTILINE)

    def apply(self, root: Path, folder: Path, prefix: str = "") -> None:
        """Apply the part under `prefix` to `folder`. Our files come from `root`."""
        try:
            if self.diff:
                options = ("--unidiff-zero", "--whitespace=nowarn")
                git(folder, "apply", *options, f"--include={prefix}*", stdin=self.diff)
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


def read_series(root: Path) -> list[Patch]:
    names = (root / "patches/series").read_text().split()
    return [Patch.read(root / "patches" / name) for name in names]


def check_ownership(root: Path, series: list[Patch]) -> None:
    """Refuse a module that no patch lists, as it would silently not be built."""
    owned = {path for patch in series for path in patch.adds}
    present = {path.relative_to(root).as_posix() for path in root.glob("vllm/**/*.py")}
    if stray := sorted(present - owned):
        raise SeriesError(f"No patch has an 'Adds:' line for {', '.join(stray)}.")
