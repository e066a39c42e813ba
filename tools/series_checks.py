# SPDX-License-Identifier: Apache-2.0
"""Prove that the series works in order, and each patch with only what it needs."""

import importlib.util
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from base_release import BaseRelease, SeriesError
from patchset import Patch, check_ownership, git, with_needs
from series_export import Exporter
from series_tree import clone_base

# No patch changes these, so they are imported once and not after every patch.
SLOW_IMPORTS = """
aiohttp anthropic av cutlass.cute cv2 fastapi mcp mistral_common openai.types.chat
openai.types.responses ray.data scipy.signal torch._dynamo torch._inductor.lowering
torchaudio torchcodec.decoders torchvision transformers.modeling_utils
transformers.processing_utils xgrammar
""".split()  # noqa: SIM905
# Not in the source release: the version, and the kernels of the CPU engine.
_BUILT_FILES = ("_version.py", "_C_AVX2.abi3.so")
_NAME_ERRORS = "attr-defined|call-arg|import-not-found|name-defined|syntax"
_NO_TESTS_SELECTED = 5
_IMPORT = re.compile(r"(?m)^(?:from|import) [^(\n]*(?:\([^)]*\))?")


def _sources(patches: Iterable[Patch]) -> list[str]:
    paths = {path for patch in patches for path in patch.paths}
    return sorted(path for path in paths if re.fullmatch(r"vllm/.+\.py", path))


def _at_risk(folder: Path, sources: list[str], patch: Patch) -> list[str]:
    """Those of `sources` that `patch` edits, or that import one of those by name."""
    edited = _sources([patch])
    names = {Path(path.removesuffix("/__init__.py")).stem for path in edited}

    def imports_one(path: str) -> bool:
        statements = _IMPORT.findall((folder / path).read_text())
        return not names.isdisjoint(re.findall(r"\w+", " ".join(statements)))

    return [path for path in sources if path in edited or imports_one(path)]


def _import_fault(folder: Path, sources: list[str]) -> str | None:
    sys.path.insert(0, str(folder))
    # vLLM warns that a source tree has no kernels.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        for path in sources:
            name = path.removesuffix(".py").removesuffix("/__init__")
            importlib.import_module(name.replace("/", "."))
    except Exception:
        return traceback.format_exc()
    return None


def check(
    root: Path, folder: Path, imports: bool = True, preload: Sequence[str] = ()
) -> None:
    """Prove the series against the source release, and leave the result in `folder`."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(list(preload))
    with Exporter.of(root) as exporter, tempfile.TemporaryDirectory() as scratch:
        series = exporter.series
        check_ownership(root, series)
        for stored, rebuilt in zip(series, exporter.tree.patches(), strict=True):
            if stored != rebuilt:
                raise SeriesError(
                    f"{stored.name} does not round-trip. Run `tree`, then `refresh`."
                )
        shutil.rmtree(folder, ignore_errors=True)
        clone_base(BaseRelease.pinned(root), folder)
        for count, exported in enumerate(exporter.export(Path(scratch)), 1):
            git(folder, "am", "--keep-non-patch", str(exported))
            if not imports:
                continue
            patch, sources = series[count - 1], _sources(series[:count])
            # Python misses an edit that keeps a file's size and its time, in seconds.
            for path in _sources([patch]):
                compiled = importlib.util.cache_from_source(str(folder / path))
                Path(compiled).unlink(missing_ok=True)
            if count < len(series):
                sources = _at_risk(folder, sources, patch)
            with ProcessPoolExecutor(1, forks) as fresh:
                if fault := fresh.submit(_import_fault, folder, sources).result():
                    raise SeriesError(f"Imports fail after {patch.name}:\n{fault}")
            print(f"{patch.name}: round-trips, applies and imports", flush=True)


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
    tests = [p for p in patch.paths if re.fullmatch(r"tests/(.+/)?test_\w+\.py", p)]
    if not tests:
        return "it has no tests" if _sources([patch]) else None
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-W", "ignore"]
    command += ["-p", "no:cacheprovider", "-p", "offline_pytest", "-m", "not gpu"]
    paths = os.pathsep.join([str(folder), str(Path(__file__).parent)])
    env = os.environ | {"PYTHONPATH": paths}
    status = subprocess.run([*command, *tests], cwd=folder, env=env).returncode
    if status == _NO_TESTS_SELECTED:
        return "all of its tests need a GPU"
    return "its tests fail" if status else None


def check_each_alone(
    root: Path, folder: Path, names: Sequence[str] = (), for_machine: str | None = None
) -> None:
    """Apply each of `names`, or of all patches, to the bare base, and test it.

    `for_machine` is a patch without which the base cannot run on this machine at
    all. It joins each set for the tests, once the set's names have been checked.
    """
    faults = []
    with Exporter.of(root) as exporter, tempfile.TemporaryDirectory() as scratch:
        series, sources = exporter.series, _sources(exporter.series)
        chosen = [with_needs(series, name)[-1] for name in names] or series
        shutil.rmtree(folder, ignore_errors=True)
        clone_base(BaseRelease.pinned(root), folder)
        installed = Path(sysconfig.get_path("platlib"), "vllm")
        for name in _BUILT_FILES:
            if (installed / name).exists():
                shutil.copy(installed / name, folder / "vllm")

        machine_patch = str(Path(scratch, "machine.diff"))
        if for_machine is not None:
            exporter.export(Path(scratch), for_machine)[-1].rename(machine_patch)

        def apply(only: str | None) -> None:
            git(folder, "reset", "-q", "--hard", "origin/series")
            files = exporter.export(Path(scratch), only)
            git(folder, "am", "--keep-non-patch", *map(str, files))

        # Without its libraries mypy misses some names even in the whole series.
        apply(None)
        excused = _unknown_names(folder, sources)
        git(folder, "reset", "-q", "--hard", "origin/series")
        excused |= _unknown_names(folder, sources)
        for patch in chosen:
            print(f"\n{patch.name}", flush=True)
            apply(patch.name)
            unknown = sorted(_unknown_names(folder, sources) - excused)
            present = {p.name for p in with_needs(series, patch.name)}
            if for_machine is not None and for_machine not in present:
                git(folder, "apply", "--index", machine_patch)
            if fault := "\n  ".join(unknown) or _test_fault(folder, patch):
                print(f"  {fault}", flush=True)
                faults.append(f"{patch.name}:\n  {fault}")
    if faults:
        raise SeriesError("\n".join(["With only what they need:", *faults]))
