# SPDX-License-Identifier: Apache-2.0
"""PEP 517 backend: verify the base's wheel, apply the series, write a wheel.

`python tools/build_backend.py FOLDER` writes only the files that differ from
the base's into FOLDER, which brings an installed copy up to date in a second.
"""

import platform
import re
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from base_release import BaseRelease, SeriesError
from patchset import check_ownership, read_series

ROOT = Path(__file__).resolve().parents[1]
_TAG = "cp38-abi3-manylinux_2_28_x86_64"
_SDIST_CONTENT = "LICENSE README.md pyproject.toml docs patches requirements tests"
_SDIST_CONTENT += " tools vllm"


def _version() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    release = project["tool"]["vllm-media"]["release"]
    return f"{BaseRelease.pinned(ROOT).version}+media.{release}"


def changed_files(base: ZipFile) -> dict[str, bytes]:
    """Every file under `vllm/` that the series adds or edits."""
    series = read_series(ROOT)
    check_ownership(ROOT, series)
    touched = {path for patch in series for path in (*patch.edits, *patch.adds)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        base.extractall(folder, touched.intersection(base.namelist()))
        for patch in series:
            patch.apply(ROOT, folder, prefix="vllm/")
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }
    public, local = _version().split("+")
    numbers = tuple(int(n) if n.isdigit() else n for n in public.split("."))
    files["vllm/_version.py"] = base.read("vllm/_version.py") + (
        f"\n__version__ = version = {_version()!r}\n"
        f"__version_tuple__ = version_tuple = {(*numbers, local)!r}\n".encode()
    )
    return files


def _metadata(base_metadata: str) -> str:
    lines = (ROOT / "requirements/runtime.txt").read_text().splitlines()
    added = list(filter(None, (line.partition("#")[0].strip() for line in lines)))
    fields = [f"Version: {_version()}", *(f"Requires-Dist: {r}" for r in added)]
    extras = sorted(set(re.findall('extra == "(.+?)"', "\n".join(added))))
    fields += [f for e in extras if (f := f"Provides-Extra: {e}") not in base_metadata]
    return re.sub("(?m)^Version: .*$", "\n".join(fields), base_metadata, count=1)


def _write_wheel(target: Path) -> None:
    from wheel.wheelfile import WheelFile

    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SeriesError("The pinned base wheel is for Linux on x86-64 only.")
    release = BaseRelease.pinned(ROOT)
    old, new = (f"vllm-{v}.dist-info/" for v in (release.version, _version()))
    with ZipFile(release.fetch("wheel")) as base:
        files = changed_files(base)
        metadata = _metadata(base.read(old + "METADATA").decode())
        files[old + "METADATA"] = metadata.encode()
        info = base.read(old + "WHEEL").decode()
        files[old + "WHEEL"] = re.sub("(?m)^Tag: .*$", f"Tag: {_TAG}", info).encode()
        modes = {e.filename: e.external_attr for e in base.infolist() if not e.is_dir()}
        names = (modes.keys() | files.keys()) - {old + "RECORD"}
        with WheelFile(target, "w") as wheel:
            wheel.compresslevel = 1
            for name in sorted(names, key=lambda n: (n.startswith(old), n)):
                entry = ZipInfo(name.replace(old, new))
                entry.external_attr = modes.get(name, 0o100644 << 16)
                content = files[name] if name in files else base.read(name)
                wheel.writestr(entry, content, ZIP_DEFLATED)


def build_wheel(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: str | None = None,
) -> str:
    name = f"vllm-{_version()}-{_TAG}.whl"
    try:
        _write_wheel(Path(wheel_directory, name))
    except SeriesError as error:
        sys.exit(f"error: {error}")
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    stem = f"vllm-{_version()}"
    with (
        tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive,
        tempfile.NamedTemporaryFile("w") as info,
    ):
        for name in _SDIST_CONTENT.split():
            archive.add(
                ROOT / name,
                f"{stem}/{name}",
                filter=lambda entry: None if "__pycache__" in entry.name else entry,
            )
        info.write(f"Metadata-Version: 2.1\nName: vllm\nVersion: {_version()}\n")
        info.flush()
        archive.add(info.name, f"{stem}/PKG-INFO")
    return f"{stem}.tar.gz"


def write_changed_files(folder: Path) -> None:
    with ZipFile(BaseRelease.pinned(ROOT).fetch("wheel")) as base:
        files = changed_files(base)
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            # An installed file may be a hard link into uv's cache.
            path.unlink(missing_ok=True)
            path.write_bytes(content)


if __name__ == "__main__":
    try:
        write_changed_files(Path(sys.argv[1]))
    except SeriesError as error:
        sys.exit(f"error: {error}")
