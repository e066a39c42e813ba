# SPDX-License-Identifier: Apache-2.0
"""The work behind `setup.py`: verify the base's wheel and apply the series to it.

`python tools/build_backend.py FOLDER` writes only the files that differ from
the base's into FOLDER, which brings an installed copy up to date in a second.
"""

import ast
import platform
import re
import shutil
import sys
import tempfile
import tomllib
import zipfile
from collections import defaultdict
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from base_release import BaseRelease, SeriesError
from patchset import check_ownership, read_series

ROOT = Path(__file__).resolve().parents[1]
PLATFORM = "manylinux_2_28_x86_64"
# Those from which the base's wheel takes its own.
_REQUIREMENTS = ("requirements/common.txt", "requirements/cuda.txt")
# A line of `extras_require` in the base's setup.py.
_EXTRA = re.compile(r'(?m)^ +"([\w-]+)": (\[.*\]),')


def _version(root: Path) -> str:
    project = tomllib.loads((root / "pyproject.toml").read_text())
    release = project["tool"]["vllm-media"]["release"]
    return f"{BaseRelease.pinned(root).version}+media.{release}"


def _base_wheel(root: Path) -> ZipFile:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SeriesError("The pinned base wheel is for Linux on x86-64 only.")
    return ZipFile(BaseRelease.pinned(root).fetch("wheel"))


def changed_files(root: Path, base: ZipFile) -> dict[str, bytes]:
    """Every file under `vllm/` that the series adds or edits."""
    series = read_series(root)
    check_ownership(root, series)
    touched = {path for patch in series for path in (*patch.edits, *patch.adds)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        base.extractall(folder, touched.intersection(base.namelist()))
        for patch in series:
            patch.apply(root, folder, prefix="vllm/")
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }
    public, local = _version(root).split("+")
    numbers = tuple(int(n) if n.isdigit() else n for n in public.split("."))
    files["vllm/_version.py"] = base.read("vllm/_version.py") + (
        f"\n__version__ = version = {_version(root)!r}\n"
        f"__version_tuple__ = version_tuple = {(*numbers, local)!r}\n".encode()
    )
    return files


def added_requirements(root: Path) -> list[str]:
    """What the patches add to the base's requirements. They are the only list.

    A patch that replaces a line may only narrow it, as the base's line holds too.
    """
    found: list[str] = []
    for patch in read_series(root):
        for path in _REQUIREMENTS:
            lines = (line.partition("#")[0].strip() for line in patch.added_to(path))
            found += filter(None, lines)
        for name, items in _EXTRA.findall("\n".join(patch.added_to("setup.py"))):
            found += [f'{item}; extra == "{name}"' for item in ast.literal_eval(items)]
    return found


def package_metadata(root: Path) -> dict[str, Any]:
    """Arguments for `setup`: the base's metadata, our version and our requirements."""
    with _base_wheel(root) as wheel:
        info = f"vllm-{BaseRelease.pinned(root).version}.dist-info/"
        base = PathDistribution(zipfile.Path(wheel, info))  # type: ignore[arg-type]
        fields: dict[str, Any] = base.metadata.json
        entry_points = defaultdict(list)
        for point in base.entry_points:
            entry_points[point.group].append(f"{point.name} = {point.value}")

    added = added_requirements(root)
    # These carry their `extra` markers, so an extra needs only to be declared.
    requirements = [*added, *fields.get("requires_dist", [])]
    extras = re.findall('extra == "(.+?)"', "\n".join(added))
    return {
        "name": "vllm",
        "version": _version(root),
        "description": fields.get("summary"),
        "long_description": fields.get("description"),
        "long_description_content_type": fields.get("description_content_type"),
        "author": fields.get("author"),
        "license_expression": fields.get("license_expression"),
        "project_urls": dict(u.split(", ") for u in fields.get("project_url", [])),
        "classifiers": fields.get("classifier", []),
        "python_requires": fields.get("requires_python"),
        "install_requires": requirements,
        "extras_require": {e: [] for e in [*fields.get("provides_extra", []), *extras]},
        "entry_points": dict(entry_points),
    }


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            # An installed file may be a hard link into uv's cache.
            path.unlink(missing_ok=True)
            path.write_bytes(content)


def assemble(root: Path, folder: Path, link_ours: bool = False) -> None:
    """Write the whole package to `folder`. Our modules may be links to `root`."""
    with _base_wheel(root) as base:
        files = changed_files(root, base)
        shutil.rmtree(folder / "vllm", ignore_errors=True)
        for entry in base.infolist():
            if entry.filename.startswith("vllm/") and not entry.is_dir():
                path = Path(base.extract(entry, folder))
                if entry.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    _write(folder, files)
    for name in files:
        if link_ours and (root / name).is_file():
            (folder / name).unlink()
            (folder / name).symlink_to(root / name)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    # A folder of stale bytecode would still import, as an empty package.
    if {entry.name for entry in path.parent.glob("*")} <= {"__pycache__"}:
        shutil.rmtree(path.parent, ignore_errors=True)


def write_changed_files(folder: Path) -> None:
    """It also undoes what it wrote the last time and the series no longer has."""
    record = folder / "vllm/.series-files"
    with _base_wheel(ROOT) as base:
        files = changed_files(ROOT, base)
        written = set(record.read_text().splitlines() if record.exists() else ())
        dropped = written - files.keys()
        restored = {name: base.read(name) for name in dropped & set(base.namelist())}
    for name in sorted(dropped - restored.keys(), reverse=True):
        _remove(folder / name)
    _write(folder, restored | files)
    _write(record.parent, {record.name: "\n".join(sorted(files)).encode()})


if __name__ == "__main__":
    try:
        write_changed_files(Path(sys.argv[1]))
    except SeriesError as error:
        sys.exit(f"error: {error}")
