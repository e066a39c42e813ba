#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Edit, export and move the patch series, as commits on the base's source."""

import argparse
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from base_release import BaseRelease, SeriesError, cache_dir
from patchset import Patch, check_ownership, git, read_series

ROOT = Path(__file__).resolve().parents[1]
# The tree's state when it last agreed with the repository.
SYNCED = "refs/series/synced"
# Packaging writes these. Upstream's git does not have them, and a build changes them.
GENERATED = ("PKG-INFO", "vllm.egg-info", "vllm/_version.py")


def ensure_identity(folder: Path) -> None:
    for key, value in (("name", "vllm-media"), ("email", "vllm-media@example.invalid")):
        if not git(folder, "config", "--default=", f"user.{key}").strip():
            git(folder, "config", f"user.{key}", value)


def base_repository(release: BaseRelease) -> Path:
    """A cached repository whose one commit is the source release, and states it."""
    key = hashlib.sha256(release.dump().encode()).hexdigest()[:12]
    path = cache_dir() / f"vllm-{release.version}-{key}.git"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=cache_dir()) as folder:
            with tarfile.open(release.fetch("sdist")) as archive:
                archive.extractall(folder, filter="data")
            (source,) = Path(folder).iterdir()
            git(source, "init", "-b", "series")
            ensure_identity(source)
            git(source, "add", "--force", ".")
            git(source, "rm", "-rq", "--cached", "--ignore-unmatch", *GENERATED)
            message = f"vLLM {release.version}\n\n{release.dump()}"
            git(source, "-c", "gc.auto=0", "commit", "-qm", message)
            git(source, "config", "core.bare", "true")
            (source / ".git").rename(path)
    return path


def clone_base(release: BaseRelease, folder: Path) -> None:
    folder.mkdir(parents=True)
    git(folder, "clone", "-q", "-c", "gc.auto=0", str(base_repository(release)), ".")
    ensure_identity(folder)


def patch_name(number: int, message: str) -> str:
    subject = re.sub(r"\[.*?\]", "", message.partition("\n")[0]).lower()
    return f"{number:04}-{'-'.join(re.findall('[a-z0-9]+', subject)[:7])}.patch"


class Tree:
    """A git checkout of the base with one commit for each patch of `root`."""

    def __init__(self, root: Path, path: Path) -> None:
        self.root, self.path = root, path
        self._digest_file = path / ".git/series-digest"

    def git(self, *args: str) -> str:
        return git(self.path, *args)

    def _commit(self, name: str) -> str:
        return self.git("rev-parse", name).strip()

    def _base(self) -> str:
        return self.git("rev-list", "--max-parents=0", "HEAD").strip()

    def _changes(self, old: str, new: str, kinds: str) -> list[str]:
        options = ("--name-only", "--no-renames", f"--diff-filter={kinds}")
        return self.git("diff-tree", "-r", *options, old, new).splitlines()

    def _digest(self) -> str:
        files = [*sorted(self.root.glob("patches/*")), self.root / _PINS]
        return hashlib.sha256(b"".join(f.read_bytes() for f in files)).hexdigest()

    def _mark_synced(self) -> None:
        self.git("update-ref", SYNCED, "HEAD")
        self._digest_file.write_text(self._digest())

    def _require_committed(self) -> None:
        if not self.path.exists():
            raise SeriesError("There is no tree yet. Run `tools/series.py tree`.")
        if (self.path / ".git/rebase-merge").exists():
            raise SeriesError(f"Finish or abort the rebase in {self.path} first.")
        if changes := self.git("status", "--short"):
            raise SeriesError(f"Commit the changes in {self.path} first:\n{changes}")

    def create(self, force: bool = False) -> None:
        series = read_series(self.root)
        release = BaseRelease.pinned(self.root)
        if self.path.exists():
            if not force and self._digest_file.exists():
                self._require_committed()
                if self._commit("HEAD") != self._commit(SYNCED):
                    raise SeriesError(
                        f"{self.path} has commits that are not in patches/. Run "
                        "`refresh` to keep them, or `tree --force` to drop them."
                    )
            shutil.rmtree(self.path)
        clone_base(release, self.path)
        for patch in series:
            patch.apply(self.root, self.path)
            self.git("add", "--force", "--", *patch.edits, *patch.adds)
            self.git("commit", "--cleanup=whitespace", "-qm", patch.message)
        self._mark_synced()

    def patches(self) -> list[Patch]:
        series: list[Patch] = []
        owners: dict[str, str] = {}
        commits = self.git("rev-list", "--reverse", f"{self._base()}..HEAD").split()
        for number, commit in enumerate(commits, 1):
            message = self.git("log", "-1", "--format=%B", commit).strip()
            name = patch_name(number, message)
            if message.startswith(("fixup!", "squash!", "amend!")):
                raise SeriesError(f"Run `git rebase -i --autosquash` to fold {name}.")
            if "\n---\n" in f"{message}\n":
                raise SeriesError(f"The message of {name} has a '---' line.")
            if deleted := self._changes(f"{commit}~", commit, "D"):
                raise SeriesError(f"{name} deletes {deleted[0]}; a patch cannot.")
            for path in self._changes(f"{commit}~", commit, "M"):
                if path in owners:
                    raise SeriesError(
                        f"{name} edits {path}, which is stored whole. "
                        f"Fold that edit into {owners[path]}."
                    )
            adds = self._changes(f"{commit}~", commit, "A")
            owners |= dict.fromkeys(adds, name)
            options = ("-U0", "--no-renames", "--diff-filter=M")
            diff = self.git("diff-tree", *options, f"{commit}~", commit)
            # Blob names churn, and git quotes a line of the base after each `@@`.
            diff = re.sub(r"(?m)^index \w+\.\.\w+.*\n", "", diff)
            diff = re.sub(r"(?m)^(@@ .+? @@).*$", r"\1", diff)
            series.append(Patch(name, message, tuple(adds), diff))
        return series

    def _files_to_write_back(self, series: list[Patch]) -> dict[str, Path | None]:
        """Our files that changed in the tree; None stands for a removed one."""
        before = {path for patch in read_series(self.root) for path in patch.adds}
        after = {path for patch in series for path in patch.adds}
        changed = set(self._changes(SYNCED, "HEAD", "AMD")) & (before | after)
        for path in sorted(changed):
            ours = self.root / path
            if not ours.exists():
                continue
            known = self.git("ls-tree", SYNCED, path)
            known += self.git("ls-tree", "HEAD", path)
            if self.git("hash-object", str(ours)).strip() not in known:
                raise SeriesError(
                    f"{path} changed both in the repository and in the tree. "
                    "Make the two copies agree, then refresh again."
                )
        return {path: self.path / path if path in after else None for path in changed}

    def refresh(self) -> None:
        self._require_committed()
        if self._digest_file.read_text() != self._digest():
            raise SeriesError(
                "patches/ or the base's pins changed after the tree was made. Save "
                "your commits with `git format-patch`, then run `tree --force`."
            )
        series = self.patches()
        for path, source in self._files_to_write_back(series).items():
            if source is None:
                (self.root / path).unlink(missing_ok=True)
            else:
                (self.root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, self.root / path)
        folder = self.root / "patches"
        for old in read_series(self.root):
            (folder / old.name).unlink()
        for patch in series:
            (folder / patch.name).write_text(patch.dump(), "utf-8")
        (folder / "series").write_text("".join(f"{p.name}\n" for p in series))
        pins = self.git("log", "-1", "--format=%b", self._base())
        (self.root / _PINS).write_text(BaseRelease.parse(pins).dump())
        self._mark_synced()

    def export(self, folder: Path) -> list[Path]:
        options = ("--no-signature", "--zero-commit", "-o", str(folder.resolve()))
        names = self.git("format-patch", *options, self._base()).splitlines()
        return [Path(name) for name in names]

    def rebase(self, release: BaseRelease) -> None:
        self.create()
        self.git("fetch", "-q", str(base_repository(release)), "series")
        try:
            self.git("rebase", "--onto", self._commit("FETCH_HEAD"), self._base())
        except SeriesError as error:
            raise SeriesError(
                f"{error}\nResolve this in {self.path}, run `git rebase --continue` "
                "there, then `tools/series.py refresh`."
            ) from None
        self.refresh()


_PINS = "requirements/base.toml"


def check(root: Path, folder: Path, imports: bool = True) -> None:
    """Prove the series against the source release, and leave the result in `folder`."""
    series = read_series(root)
    check_ownership(root, series)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Tree(root, Path(scratch, "tree"))
        tree.create()
        for stored, rebuilt in zip(series, tree.patches(), strict=True):
            if stored != rebuilt:
                raise SeriesError(
                    f"{stored.name} does not round-trip. Run `tree`, then `refresh`."
                )
        shutil.rmtree(folder, ignore_errors=True)
        clone_base(BaseRelease.pinned(root), folder)
        modules = {"vllm"}
        for patch, exported in zip(series, tree.export(Path(scratch)), strict=True):
            git(folder, "am", "--keep-non-patch", str(exported))
            if not imports:
                continue
            modules |= {
                path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                for path in (*patch.edits, *patch.adds)
                if path.startswith("vllm/") and path.endswith(".py")
            }
            code = f"import {', '.join(sorted(modules))}"
            done = subprocess.run(
                [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True
            )
            if done.returncode:
                raise SeriesError(f"Imports fail after {patch.name}:\n{done.stderr}")
            print(f"{patch.name}: round-trips, applies and imports", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "tree", help="make .build/tree: the base, then one commit per patch"
    ).add_argument("--force", action="store_true", help="drop unsaved work there")
    commands.add_parser("refresh", help="write the tree's commits back")
    commands.add_parser(
        "export", help="write full-context patches for upstream"
    ).add_argument("folder", nargs="?", type=Path, default=ROOT / ".build/export")
    commands.add_parser(
        "rebase", help="move the series to another release"
    ).add_argument("version")
    commands.add_parser(
        "check", help="test the series, leaving it in .build/check"
    ).add_argument("--no-imports", action="store_true", help="skip the slow part")
    args = parser.parse_args()

    tree = Tree(ROOT, ROOT / ".build/tree")
    if args.command == "tree":
        tree.create(args.force)
        print(tree.path)
    elif args.command == "refresh":
        tree.refresh()
    elif args.command == "export":
        with tempfile.TemporaryDirectory() as scratch:
            fresh = Tree(ROOT, Path(scratch, "tree"))
            fresh.create()
            print(*fresh.export(args.folder), sep="\n")
    elif args.command == "rebase":
        tree.rebase(BaseRelease.published(args.version))
    else:
        check(ROOT, ROOT / ".build/check", imports=not args.no_imports)


if __name__ == "__main__":
    if importlib.util.find_spec("unearth") is None and "UV" not in os.environ:
        # Only downloads need more than the standard library; uv supplies it.
        uv = ROOT / "tools/uv.sh"
        run = ["run", "-q", "--no-project", "--with=unearth", "python"]
        os.execv(uv, [str(uv), *run, *sys.argv])
    try:
        main()
    except SeriesError as error:
        sys.exit(f"error: {error}")
