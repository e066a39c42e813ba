# SPDX-License-Identifier: Apache-2.0
"""The vLLM release that the series applies to: its pins and its files."""

import hashlib
import os
import tarfile
import tempfile
import tomllib
from dataclasses import asdict, dataclass
from email import message_from_bytes
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

Kind = Literal["wheel", "sdist"]


class SeriesError(Exception):
    """A fault that the user can mend. It is shown without a traceback."""


def cache_dir() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(os.environ.get("VLLM_MEDIA_BUILD_CACHE") or Path(home, "vllm-media"))
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(version: str, kind: Kind) -> Path:
    """Fetch one file of a release into the cache, unless it is there."""
    target = cache_dir() / f"vllm-{version}.{'whl' if kind == 'wheel' else 'tar.gz'}"
    if target.exists():
        return target

    from unearth import PackageFinder, TargetPython

    names = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
    index = next(filter(None, map(os.environ.get, names)), "https://pypi.org/simple/")
    finder = PackageFinder(
        index_urls=[index],
        target_python=TargetPython(
            platforms=[f"manylinux_2_{n}_x86_64" for n in range(39, 16, -1)]
        ),
        only_binary=["vllm"] if kind == "wheel" else [],
        no_binary=["vllm"] if kind == "sdist" else [],
    )
    found = finder.find_best_match(f"vllm==={version}").best
    if found is None:
        raise SeriesError(
            f"The package index has no {kind} of vllm {version}, or is out of reach. "
            f"Set VLLM_BASE_{kind.upper()} to a local copy to work offline."
        )
    with tempfile.TemporaryDirectory(dir=cache_dir()) as folder:
        partial = Path(folder, target.name)
        with finder.session.get_stream(found.link.url) as reply:
            reply.raise_for_status()
            with partial.open("wb") as file:
                file.writelines(reply.iter_bytes(1 << 20))
        partial.replace(target)
    return target


@dataclass(frozen=True)
class BaseRelease:
    version: str
    wheel_sha256: str
    sdist_sha256: str

    @classmethod
    def parse(cls, text: str) -> "BaseRelease":
        return cls(**tomllib.loads(text))

    @classmethod
    def pinned(cls, root: Path) -> "BaseRelease":
        return cls.parse((root / "requirements/base.toml").read_text())

    @classmethod
    def published(cls, version: str) -> "BaseRelease":
        """Pin a release to the files that the index serves for it."""
        wheel, sdist = download(version, "wheel"), download(version, "sdist")
        return cls(version, sha256(wheel), sha256(sdist))

    def dump(self) -> str:
        return "".join(f'{key} = "{value}"\n' for key, value in asdict(self).items())

    def fetch(self, kind: Kind) -> Path:
        """The verified wheel or source release, from the user or the index."""
        variable = f"VLLM_BASE_{kind.upper()}"
        local = os.environ.get(variable)
        path = Path(local) if local else download(self.version, kind)
        if not path.is_file():
            raise SeriesError(f"{variable} names {path}, which is not a file.")
        pinned = self.wheel_sha256 if kind == "wheel" else self.sdist_sha256
        if (found := sha256(path)) != pinned:
            raise SeriesError(
                f"Wrong hash: {path} has SHA-256 {found}, but requirements/base.toml "
                f"pins {pinned} for the {kind} of vllm {self.version}."
            )
        return path

    def python_and_abi_tags(self) -> tuple[str, str]:
        """Which interpreters the wheel's compiled modules run on, as `cp311, abi3`."""
        with ZipFile(self.fetch("wheel")) as wheel:
            fields = wheel.read(f"vllm-{self.version}.dist-info/WHEEL")
        python, abi, _ = message_from_bytes(fields)["Tag"].split("-")
        return python, abi

    def unpack(self, folders: tuple[str, ...], target: Path) -> None:
        """Write some folders of the source release under `target`."""

        def wanted(entry: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
            name = entry.name.partition("/")[2]
            if not any(name.startswith(f"{folder}/") for folder in folders):
                return None
            return tarfile.data_filter(entry.replace(name=name), path)

        with tarfile.open(self.fetch("sdist"), "r|gz") as archive:
            archive.extractall(target, filter=wanted)
