# SPDX-License-Identifier: Apache-2.0
"""The series as git commits on the base's source, and the way back to `patches/`."""

import hashlib
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from base_release import BaseRelease, SeriesError, cache_dir
from patchset import Patch, git, read_series, versions_of_our_files
from version_mentions import rewrite_version

# The tree's state when it last agreed with the repository.
SYNCED = "refs/series/synced"
# Packaging writes these. Upstream's git does not have them, and a build changes them.
GENERATED = ("PKG-INFO", "vllm.egg-info", "vllm/_version.py")
_PINS = "requirements/base.toml"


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
            try:
                (source / ".git").rename(path)
            except OSError:
                # Another checkout may have filled the shared cache meanwhile.
                if not path.exists():
                    raise
    return path


def clone_base(release: BaseRelease, folder: Path) -> None:
    folder.mkdir(parents=True)
    git(folder, "clone", "-q", "-c", "gc.auto=0", str(base_repository(release)), ".")
    ensure_identity(folder)


def commit_files(folder: Path, paths: list[str], message: str) -> None:
    git(folder, "add", "--force", "--", *paths)
    git(folder, "commit", "--cleanup=whitespace", "-qm", message)


def patch_name(number: int, message: str) -> str:
    subject = re.sub(r"\[.*?\]", "", message.partition("\n")[0]).lower()
    return f"{number:04}-{'-'.join(re.findall('[a-z0-9]+', subject)[:7])}.patch"


def _unnumbered(name: str) -> str:
    return name.partition("-")[2]


def _split_needs(message: str, name: str, earlier: list[Patch]) -> tuple[str, ...]:
    """A commit's message without its `Needs:` lines, then the patches they name.

    The numbers in those names are ignored, as moving a commit changes them.
    """
    known = {_unnumbered(patch.name): patch.name for patch in earlier}
    needs = set()
    for need in re.findall(r"(?m)^Needs: (.+)$", message):
        if _unnumbered(need) not in known:
            raise SeriesError(f"{name} needs {need}, which is no earlier patch.")
        needs.add(known[_unnumbered(need)])
    return re.sub(r"(?m)^Needs: .+\n?", "", message).strip(), *sorted(needs)


class Tree:
    """A git checkout of the base with one commit for each patch of `root`."""

    def __init__(self, root: Path, path: Path) -> None:
        self.root, self.path = root, path
        self._digest_file = path / ".git/series-digest"

    def git(self, *args: str) -> str:
        return git(self.path, *args)

    def _commit(self, name: str) -> str:
        return self.git("rev-parse", name).strip()

    def base(self) -> str:
        """The commit that holds the source release."""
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
        versions = versions_of_our_files(self.root, series)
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
        for patch, ours in zip(series, versions):
            patch.apply(self.root, self.path)
            for path, content in ours.items():
                (self.path / path).write_bytes(content)
            needs = "".join(f"\nNeeds: {need}" for need in patch.needs)
            commit_files(self.path, patch.paths, f"{patch.message}\n{needs}")
        self._mark_synced()

    def commits(self) -> list[str]:
        """One for each patch, in order."""
        return self.git("rev-list", "--reverse", f"{self.base()}..HEAD").split()

    def _diff(self, commit: str, paths: list[str], context: int) -> str:
        if not paths:
            return ""
        diff = self.git("diff-tree", f"-U{context}", f"{commit}~", commit, "--", *paths)
        # Blob names churn, and git quotes a line of the base after each `@@`.
        diff = re.sub(r"(?m)^index \w+\.\.\w+.*\n", "", diff)
        return re.sub(r"(?m)^(@@ .+? @@).*$", r"\1", diff)

    def patches(self) -> list[Patch]:
        series: list[Patch] = []
        ours: set[str] = set()
        for number, commit in enumerate(self.commits(), 1):
            message = self.git("log", "-1", "--format=%B", commit).strip()
            name = patch_name(number, message)
            if message.startswith(("fixup!", "squash!", "amend!")):
                raise SeriesError(f"Run `git rebase -i --autosquash` to fold {name}.")
            if "\n---\n" in f"{message}\n":
                raise SeriesError(f"The message of {name} has a '---' line.")
            if deleted := self._changes(f"{commit}~", commit, "D"):
                raise SeriesError(f"{name} deletes {deleted[0]}; a patch cannot.")
            if twins := [p for p in series if _unnumbered(p.name) == _unnumbered(name)]:
                raise SeriesError(f"{name} and {twins[0].name} need distinct subjects.")
            message, *needs = _split_needs(message, name, series)
            edited = self._changes(f"{commit}~", commit, "M")
            diff = self._diff(commit, [p for p in edited if p not in ours], context=0)
            own_diff = self._diff(commit, [p for p in edited if p in ours], context=1)
            adds = tuple(self._changes(f"{commit}~", commit, "A"))
            ours.update(adds)
            series.append(Patch(name, message, adds, diff, tuple(needs), own_diff))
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
        pins = self.git("log", "-1", "--format=%b", self.base())
        before, after = BaseRelease.pinned(self.root), BaseRelease.parse(pins)
        (self.root / _PINS).write_text(after.dump())
        if before.version != after.version:
            for file in rewrite_version(self.root, before.version, after.version):
                print(f"{file} now says {after.version}")
        self._mark_synced()
