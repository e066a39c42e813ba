# SPDX-License-Identifier: Apache-2.0
"""The series tools and the build, on a miniature base with two releases."""

import io
import tarfile
import zipfile

import build_backend
import pytest
import series
from base_release import BaseRelease, SeriesError
from patchset import read_series

CORE = "".join(f"line_{n} = {n}\n" for n in range(12))


def publish(cache, version, core):
    files = {"vllm/__init__.py": "", "vllm/core.py": core}
    with tarfile.open(cache / f"vllm-{version}.tar.gz", "w:gz") as sdist:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"vllm-{version}/{name}")
            entry.size = len(text)
            sdist.addfile(entry, io.BytesIO(text.encode()))
    info = f"vllm-{version}.dist-info"
    files |= {
        "vllm/_version.py": f"__version__ = '{version}'\n",
        f"{info}/METADATA": f"Name: vllm\nVersion: {version}\nRequires-Dist: torch\n",
        f"{info}/WHEEL": "Tag: old\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(cache / f"vllm-{version}.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return BaseRelease.published(version)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_MEDIA_BUILD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VLLM_BASE_WHEEL", raising=False)
    monkeypatch.delenv("VLLM_BASE_SDIST", raising=False)
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def tree(tmp_path, cache, monkeypatch):
    """A repository with one patch, made the way that a developer makes one."""
    root = tmp_path / "repository"
    for name, text in {
        "patches/series": "",
        "requirements/base.toml": publish(cache, "1.0", CORE).dump(),
        "requirements/runtime.txt": "av  # why\n",
        "pyproject.toml": "[tool.vllm-media]\nrelease = 3\n",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setattr(build_backend, "ROOT", root)
    tree = series.Tree(root, root / ".build/tree")
    tree.create()
    edit(tree.path / "vllm/core.py", "line_6 = 6", "line_6 = 'ours'")
    (tree.path / "vllm/extra.py").write_text("x = 1\n")
    tree.git("add", ".")
    tree.git("commit", "-m", "[Tag] Add a thing\n\nBecause.")
    tree.refresh()
    return tree


def test_a_patch_holds_no_context_and_round_trips(tree, tmp_path):
    (patch,) = read_series(tree.root)
    assert (patch.name, patch.adds) == ("0001-add-a-thing.patch", ("vllm/extra.py",))
    assert "line_5" not in patch.dump()
    series.check(tree.root, tmp_path / "check")
    (exported,) = tree.export(tmp_path / "export")
    assert " line_5 = 5\n-line_6" in exported.read_text()


def test_check_notices_a_broken_import(tree, tmp_path):
    (tree.root / "vllm/extra.py").write_text("import vllm.later\n")
    with pytest.raises(SeriesError, match="Imports fail after 0001"):
        series.check(tree.root, tmp_path / "check")


def test_no_edit_is_lost(tree):
    ours, in_tree = tree.root / "vllm/extra.py", tree.path / "vllm/extra.py"
    ours.write_text("x = 2\n")
    tree.refresh()
    assert ours.read_text() == "x = 2\n"

    in_tree.write_text("x = 3\n")
    with pytest.raises(SeriesError, match="Commit the changes"):
        tree.create()
    tree.git("commit", "-a", "--amend", "--no-edit")
    with pytest.raises(SeriesError, match="commits that are not in patches"):
        tree.create()
    with pytest.raises(SeriesError, match="extra.py changed both"):
        tree.refresh()
    assert (ours.read_text(), in_tree.read_text()) == ("x = 2\n", "x = 3\n")


def test_rebase_moves_the_patch_and_the_pins(tree, cache):
    newer = publish(cache, "1.1", "header = 0\n" + CORE)
    tree.rebase(newer)
    assert BaseRelease.pinned(tree.root) == newer
    assert "@@ -8 +8 @@" in read_series(tree.root)[0].diff


def test_a_rebase_conflict_changes_nothing_until_it_is_resolved(tree, cache):
    with pytest.raises(SeriesError, match="git rebase --continue"):
        tree.rebase(publish(cache, "1.1", CORE.replace("= 6", "= 66")))
    assert BaseRelease.pinned(tree.root).version == "1.0"
    (tree.path / "vllm/core.py").write_text(CORE.replace("= 6", "= 'ours'"))
    tree.git("add", ".")
    tree.git("-c", "core.editor=true", "rebase", "--continue")
    tree.refresh()
    assert BaseRelease.pinned(tree.root).version == "1.1"
    assert "-line_6 = 66" in read_series(tree.root)[0].diff


def test_the_wheel_is_the_base_with_the_series(tree, tmp_path):
    name = build_backend.build_wheel(str(tmp_path))
    assert name.startswith("vllm-1.0+media.3-")
    with zipfile.ZipFile(tmp_path / name) as wheel:
        assert b"line_6 = 'ours'" in wheel.read("vllm/core.py")
        assert wheel.read("vllm/extra.py") == b"x = 1\n"
        assert b"'1.0+media.3'" in wheel.read("vllm/_version.py")
        assert wheel.read("vllm-1.0+media.3.dist-info/METADATA").splitlines()[1:] == [
            b"Version: 1.0+media.3",
            b"Requires-Dist: av",
            b"Requires-Dist: torch",
        ]


def test_a_local_wheel_is_used_and_verified(tree, cache, tmp_path, monkeypatch):
    local = (cache / "vllm-1.0.whl").rename(tmp_path / "local.whl")
    monkeypatch.setenv("VLLM_BASE_WHEEL", str(local))
    build_backend.build_wheel(str(tmp_path))
    local.write_bytes(local.read_bytes() + b"\0")
    with pytest.raises(SystemExit, match="Wrong hash: .*local.whl"):
        build_backend.build_wheel(str(tmp_path))


def test_a_patch_that_does_not_apply_is_named(tree, tmp_path):
    edit(tree.root / "patches/0001-add-a-thing.patch", "-line_6 = 6", "-line_6 = 7")
    with pytest.raises(SystemExit, match="0001-add-a-thing.patch does not apply"):
        build_backend.build_wheel(str(tmp_path))


def test_a_module_that_no_patch_owns_stops_the_build(tree, tmp_path):
    (tree.root / "vllm/stray.py").touch()
    with pytest.raises(SystemExit, match="vllm/stray.py"):
        build_backend.build_wheel(str(tmp_path))
