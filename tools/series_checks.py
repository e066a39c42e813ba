# SPDX-License-Identifier: Apache-2.0
"""Prove that the series works in order, and each patch with only what it needs."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from base_release import BaseRelease, SeriesError
from patchset import Patch, check_ownership, git, with_needs
from series_export import Exporter
from series_imports import missing_imports
from series_tree import clone_base

# A maintainer should be able to review a patch in one sitting.
_MAX_SOURCE_LINES = 1500
# Each of these pins lines of one of our files, which then cannot be edited in place.
_MAX_EXTENDS = 20
_NAME_ERRORS = "attr-defined|call-arg|import-not-found|name-defined|syntax"
_NO_TESTS_SELECTED = 5


def _sources(patches: Iterable[Patch]) -> list[str]:
    paths = {path for patch in patches for path in patch.paths}
    return sorted(path for path in paths if re.fullmatch(r"vllm/.+\.py", path))


def _tests(patch: Patch) -> list[str]:
    return [p for p in patch.paths if re.fullmatch(r"tests/(.+/)?test_\w+\.py", p)]


def _faults_alone(exporter: Exporter, patch: Patch) -> Iterator[str]:
    """What shows without running anything, with only the patches that it needs."""
    subset = with_needs(exporter.series, patch.name)
    exporter.check_needs(patch)
    read, read_base = exporter.reader(subset), exporter.reader([])
    for path in sorted({path for each in subset for path in each.paths}):
        if path.endswith(".py"):
            missing = missing_imports(path, read) - missing_imports(path, read_base)
            yield from (f"{path} cannot import {name}" for name in sorted(missing))
    if _sources([patch]) and not _tests(patch):
        yield "it has no tests"
    if (lines := exporter.added_lines(patch, "vllm")) > _MAX_SOURCE_LINES:
        yield f"it adds {lines} lines of source, which is over {_MAX_SOURCE_LINES}"


def _raise_if_any(faults: dict[str, list[str]]) -> None:
    lines = [f"{name}: {fault}" for name in faults for fault in faults[name]]
    if lines:
        raise SeriesError("\n".join(["With only what they need:", *lines]))


def check(root: Path, folder: Path) -> None:
    """Prove the series against the source release, and leave the result in `folder`."""
    with Exporter.of(root) as exporter, tempfile.TemporaryDirectory() as scratch:
        series = exporter.series
        check_ownership(root, series)
        for stored, rebuilt in zip(series, exporter.tree.patches(), strict=True):
            if stored != rebuilt:
                raise SeriesError(
                    f"{stored.name} does not round-trip. Run `tree`, then `refresh`."
                )
        if (count := sum(len(patch.extends) for patch in series)) > _MAX_EXTENDS:
            raise SeriesError(
                f"There are {count} Extends lines, which is over {_MAX_EXTENDS}. "
                "Fold a change into the patch that adds its file."
            )
        _raise_if_any({p.name: list(_faults_alone(exporter, p)) for p in series})
        shutil.rmtree(folder, ignore_errors=True)
        clone_base(BaseRelease.pinned(root), folder)
        git(folder, "am", "--keep-non-patch", *map(str, exporter.export(Path(scratch))))
    print(f"{len(series)} patches round-trip, apply, and import only what they need")


def touched_patches(root: Path, series: list[Patch], since: str) -> list[str]:
    """The patches whose own file, or one of whose files, differs from `since`."""
    # A patch that was only renumbered is a rename without a change.
    changes = git(root, "diff", "--numstat", "-z", "--find-renames", since)
    found = re.findall(r"(\S+)\t(\S+)\t(?:\0[^\0]+\0)?([^\0]+)\0", changes)
    paths = {path for *counts, path in found if counts != ["0", "0"]}
    return [p.name for p in series if paths & {f"patches/{p.name}", *p.adds}]


def _unknown_names(folder: Path, sources: list[str]) -> set[str]:
    """What mypy cannot find. Unlike the tests, it sees code that needs a GPU."""
    command = [sys.executable, "-m", "mypy", "--config-file=", "--no-site-packages"]
    command += ["--follow-imports=skip", "--check-untyped-defs"]
    present = {path for path in sources if (folder / path).exists()}
    command += sorted({"vllm/__init__.py", *present})
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        raise SeriesError(f"mypy did not run: {done.stderr}")
    errors = rf"(?m)^(.+?):\d+: error: (.+\[(?:{_NAME_ERRORS})\])$"
    return {
        f"{path}: {text}"
        for path, text in re.findall(errors, done.stdout)
        # No library is visible here, so only vLLM's own modules can be missing.
        if not text.endswith("[import-not-found]") or '"vllm.' in text
    }


def _test_fault(folder: Path, patch: Patch) -> str | None:
    if not (tests := _tests(patch)):
        return None
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-W", "ignore"]
    command += ["-p", "no:cacheprovider", "-p", "offline_pytest", "-m", "not gpu"]
    paths = os.pathsep.join([str(folder), str(Path(__file__).parent)])
    env = os.environ | {"PYTHONPATH": paths}
    status = subprocess.run([*command, *tests], cwd=folder, env=env).returncode
    if status == _NO_TESTS_SELECTED:
        return "all of its tests need a GPU"
    return "its tests fail" if status else None


def check_each_alone(
    root: Path,
    folder: Path,
    names: Sequence[str],
    for_machine: str | None = None,
    built_files: Sequence[Path] = (),
    minutes: float | None = None,
) -> None:
    """Apply each of the patches `names` to the bare base, and run its tests there.

    Args:
        for_machine: A patch without which the base cannot run on this machine at
            all. It joins each set for the tests, once the set's names are checked.
        built_files: What a source tree lacks, to be copied into its `vllm/`.
        minutes: No patch is begun after so long. Those left over are named.

    """
    faults, began = {}, time.monotonic()
    with Exporter.of(root) as exporter, tempfile.TemporaryDirectory() as scratch:
        series, sources = exporter.series, _sources(exporter.series)
        shutil.rmtree(folder, ignore_errors=True)
        clone_base(BaseRelease.pinned(root), folder)
        for file in built_files:
            shutil.copy(file, folder / "vllm")

        machine_patch = str(Path(scratch, "machine.diff"))
        if for_machine is not None:
            exporter.export(Path(scratch), for_machine)[-1].rename(machine_patch)

        def apply(only: str | None) -> None:
            git(folder, "reset", "-q", "--hard", "origin/series")
            files = exporter.export(Path(scratch), only)
            git(folder, "am", "--keep-non-patch", *map(str, files))

        # Without its libraries mypy misses some names even in the whole series.
        excused = _unknown_names(folder, sources)
        apply(None)
        excused |= _unknown_names(folder, sources)
        for done, name in enumerate(names):
            if done and minutes is not None and time.monotonic() - began > 60 * minutes:
                print("\nOut of time. Not run alone:", *names[done:], sep="\n  ")
                break
            print(f"\n{name}", flush=True)
            apply(name)
            faults[name] = sorted(_unknown_names(folder, sources) - excused)
            subset = with_needs(series, name)
            if for_machine is not None and for_machine not in [p.name for p in subset]:
                git(folder, "apply", "--index", machine_patch)
            if fault := _test_fault(folder, subset[-1]):
                faults[name].append(fault)
            print(*faults[name], sep="\n", flush=True)
    _raise_if_any(faults)
