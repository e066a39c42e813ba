# SPDX-License-Identifier: Apache-2.0
import pytest
from miniature import CORE, add_patch, edit, publish
from series_tree import Tree


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_MEDIA_BUILD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VLLM_BASE_WHEEL", raising=False)
    monkeypatch.delenv("VLLM_BASE_SDIST", raising=False)
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def tree(tmp_path, cache):
    """A repository with one patch."""
    root = tmp_path / "repository"
    for name, text in {
        "patches/series": "",
        "requirements/base.toml": publish(cache, "1.0", CORE).dump(),
        "pyproject.toml": "[tool.vllm-media]\nrelease = 3\n",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    tree = Tree(root, root / ".build/tree")
    tree.create()
    edit(tree.path / "vllm/core.py", "line_6 = 6", "line_6 = 'ours'")
    add_patch(
        tree,
        "[Tag] Add a thing\n\nBecause.",
        {"vllm/extra.py": "x = 1\n", "tests/test_extra.py": "def test(): ...\n"},
    )
    return tree
