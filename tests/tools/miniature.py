# SPDX-License-Identifier: Apache-2.0
"""A miniature base, and patches on it, made the way that a developer makes them."""

import io
import tarfile
import zipfile

from base_release import BaseRelease

CORE = "".join(f"line_{n} = {n}\n" for n in range(12))
REQUIRES = 'Requires-Dist: torch\nProvides-Extra: a\nRequires-Dist: b; extra == "a"\n'
KERNELS = {"csrc/cpu/sub/a.cpp": "// CPU\n", "csrc/cpu_like/b.cu": "// GPU\n"}


def publish(cache, version, core):
    """Put a release in the cache. With `core=None` it lacks that module."""
    files = {"vllm/__init__.py": ""} | (
        {
            "vllm/core.py": core,
            "requirements/common.txt": "torch\n",
            "setup.py": "extras = {\n}\n",
        }
        if core
        else {}
    )
    with tarfile.open(cache / f"vllm-{version}.tar.gz", "w:gz") as sdist:
        for name, text in (files | KERNELS).items():
            entry = tarfile.TarInfo(f"vllm-{version}/{name}")
            entry.size = len(text)
            sdist.addfile(entry, io.BytesIO(text.encode()))
    info = f"vllm-{version}.dist-info"
    files |= {
        "vllm/_version.py": f"__version__ = '{version}'\n",
        f"{info}/METADATA": f"Name: vllm\nVersion: {version}\n{REQUIRES}",
        f"{info}/entry_points.txt": "[console_scripts]\nvllm = vllm.core:main\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nTag: cp39-abi3-linux_x86_64\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(cache / f"vllm-{version}.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        script = zipfile.ZipInfo("vllm/script.sh")
        script.external_attr = 0o100755 << 16
        wheel.writestr(script, "")
    return BaseRelease.published(version)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def add_patch(tree, message, files=None, needs=()):
    """Commit the tree's edits and `files`, and write the series back."""
    for name, text in (files or {}).items():
        (tree.path / name).parent.mkdir(parents=True, exist_ok=True)
        (tree.path / name).write_text(text)
    tree.git("add", ".")
    tree.git("commit", "-m", message + "\n" + "".join(f"\nNeeds: {n}" for n in needs))
    tree.refresh()
