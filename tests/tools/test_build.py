# SPDX-License-Identifier: Apache-2.0
"""setup.py, as pip and uv run it, on a miniature base."""

import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution

import pytest
from build_backend import ROOT
from miniature import CORE, add_patch, edit

# The miniature base's own wheel is for cp39-abi3.
WHEEL = "vllm-1.0+media.3-cp39-abi3-manylinux_2_28_x86_64.whl"


@pytest.fixture
def root(tree):
    edit(tree.path / "requirements/common.txt", "torch", "av  # why\n\ntorch")
    edit(tree.path / "setup.py", "{", '{\n    "ray": ["ray"],  # why')
    add_patch(tree, "Require")
    shutil.copytree(ROOT / "tools", tree.root / "tools")
    for name in ("setup.py", "MANIFEST.in"):
        shutil.copy(ROOT / name, tree.root)
    build_system = (ROOT / "pyproject.toml").read_text().partition("[tool.")[0]
    edit(tree.root / "pyproject.toml", "[tool.", f"{build_system}[tool.")
    return tree.root


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def pip(command, *arguments):
    offline = ["--no-build-isolation", "--no-deps", "--no-index"]
    run(sys.executable, "-m", "pip", command, *offline, *arguments)


def build(root):
    pip("wheel", "--wheel-dir", root / "dist", root)
    return zipfile.ZipFile(root / "dist" / WHEEL)


def installed_values(folder):
    script = f"import site; site.addsitedir({str(folder)!r})\n"
    script += "from vllm import core, extra; print(core.line_6, extra.x)"
    return run(sys.executable, "-BIS", "-c", script).split()


# Without --wheel, uv builds the wheel from a source archive.
@pytest.mark.parametrize("options", [["--wheel"], []])
def test_the_wheel_is_the_base_with_the_series(root, options):
    offline = ["--no-build-isolation", "--offline", "--python", sys.executable]
    run(sys.executable, "-m", "uv", "build", *options, *offline, root)
    with zipfile.ZipFile(root / "dist" / WHEEL) as wheel:
        assert b"line_6 = 'ours'" in wheel.read("vllm/core.py")
        assert wheel.read("vllm/extra.py") == b"x = 1\n"
        assert b"'1.0+media.3'" in wheel.read("vllm/_version.py")
        assert wheel.getinfo("vllm/script.sh").external_attr >> 16 & 0o100
        (source,) = (name for name in wheel.namelist() if "csrc" in name)
        assert source == "vllm/third_party/csrc/cpu/sub/a.cpp"
        built = PathDistribution(zipfile.Path(wheel, "vllm-1.0+media.3.dist-info/"))
        assert built.version == "1.0+media.3"
        assert sorted(built.requires) == [
            *("av", 'b; extra == "a"', 'ray; extra == "ray"', "torch")
        ]
        assert built.metadata.get_all("Provides-Extra") == ["a", "ray"]
        assert built.entry_points["vllm"].value == "vllm.core:main"


@pytest.mark.parametrize(("options", "after_an_edit"), [([], "1"), (["-e"], "2")])
def test_only_an_editable_install_follows_our_modules(
    root, tmp_path, options, after_an_edit
):
    pip("install", "--target", site := tmp_path / "site", *options, root)
    assert installed_values(site) == ["ours", "1"]
    (root / "vllm/extra.py").write_text("x = 2\n")
    assert installed_values(site) == ["ours", after_an_edit]


def test_a_dropped_module_is_not_in_the_next_wheel(root):
    assert "vllm/extra.py" in build(root).namelist()
    (root / "vllm/extra.py").unlink()
    edit(root / "patches/0001-add-a-thing.patch", "Adds: vllm/extra.py\n", "")
    assert "vllm/extra.py" not in build(root).namelist()


def test_a_local_wheel_is_used_and_verified(root, cache, tmp_path, monkeypatch):
    local = (cache / "vllm-1.0.whl").rename(tmp_path / "local.whl")
    monkeypatch.setenv("VLLM_BASE_WHEEL", str(local))
    build(root)
    local.write_bytes(local.read_bytes() + b"\0")
    with pytest.raises(RuntimeError, match="error: Wrong hash: .*local.whl"):
        build(root)


def test_a_patch_that_does_not_apply_is_named(root):
    edit(root / "patches/0001-add-a-thing.patch", "-line_6 = 6", "-line_6 = 7")
    with pytest.raises(RuntimeError, match="0001-add-a-thing.patch does not apply"):
        build(root)


def test_a_module_that_no_patch_owns_stops_the_build(root):
    (root / "vllm/stray.py").touch()
    with pytest.raises(RuntimeError, match="line for vllm/stray.py"):
        build(root)


def test_an_installed_copy_is_brought_up_to_date(root, tmp_path):
    build(root).extractall(site := tmp_path / "site")
    (root / "vllm/extra.py").write_text("x = 2\n")
    run(sys.executable, root / "tools/build_backend.py", site)
    assert installed_values(site) == ["ours", "2"]

    (root / "vllm/extra.py").unlink()
    (root / "patches/series").write_text("")
    run(sys.executable, root / "tools/build_backend.py", site)
    assert not (site / "vllm/extra.py").exists()
    assert (site / "vllm/core.py").read_text() == CORE
