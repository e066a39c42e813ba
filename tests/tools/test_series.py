# SPDX-License-Identifier: Apache-2.0
"""The series tools, on a miniature base."""

from contextlib import nullcontext

import pytest
from base_release import BaseRelease, SeriesError
from miniature import CORE, add_patch, edit
from patchset import git, read_series
from series_checks import check, check_each_alone, touched_patches
from series_export import Exporter
from series_tree import clone_base, commit_files, ensure_identity

FIRST = "0001-add-a-thing.patch"


def export(tree, folder, only=None):
    with Exporter.of(tree.root) as exporter:
        return exporter.export(folder, only)


def applied_alone(tree, tmp_path, name):
    """The base with `name` and what it needs, as a maintainer would apply them."""
    clone_base(BaseRelease.pinned(tree.root), clone := tmp_path / name)
    git(clone, "am", *map(str, export(tree, tmp_path / "export", name)))
    return clone


def test_a_patch_holds_no_context_and_round_trips(tree, tmp_path):
    (patch,) = read_series(tree.root)
    assert (patch.name, patch.adds) == (FIRST, ("tests/test_extra.py", "vllm/extra.py"))
    assert "line_5" not in patch.dump()
    check(tree.root, tmp_path / "check")
    (exported,) = export(tree, tmp_path / "export")
    assert " line_5 = 5\n-line_6" in exported.read_text()


def test_check_notices_a_broken_import(tree, tmp_path):
    (tree.root / "vllm/extra.py").write_text("import vllm.later\n")
    with pytest.raises(SeriesError, match="0001-add.*cannot import vllm.later"):
        check(tree.root, tmp_path / "check")


TESTED = {"tests/test_more.py": "def test(): ...\n"}


@pytest.mark.parametrize(
    ("files", "needs", "fault"),
    [
        ({"vllm/user.py": "from .extra import x\n"} | TESTED, [FIRST], None),
        ({"vllm/user.py": "from .extra import y\n"} | TESTED, [FIRST], "vllm.extra.y"),
        (
            {"vllm/user.py": "def f():\n  from . import extra\n"} | TESTED,
            [],
            "vllm.extra",
        ),
        ({"tests/test_more.py": "from .helper import x\n"}, [], "tests.helper.x"),
        ({"vllm/user.py": ""}, [], "it has no tests"),
        ({"vllm/user.py": "\n" * 1501} | TESTED, [], "adds 1501 lines"),
    ],
)
def test_check_judges_each_patch_with_only_what_it_needs(
    tree, tmp_path, files, needs, fault
):
    add_patch(tree, "User", files, needs)
    fails = pytest.raises(SeriesError, match=f"0002-user.*{fault}")
    with fails if fault else nullcontext():
        check(tree.root, tmp_path / "check")
    assert (tmp_path / "check").exists() == (fault is None)


def test_check_notices_a_break_that_a_later_patch_mends(tree, tmp_path):
    add_patch(tree, "Use", {"vllm/user.py": "from .extra import x\n"}, [FIRST])
    add_patch(tree, "Break", {"vllm/extra.py": "y = 1\n"}, ["0002-use.patch"])
    add_patch(tree, "Mend", {"vllm/extra.py": "x = 2\n"}, ["0003-break.patch"])
    with pytest.raises(SeriesError, match="0003-break.patch: vllm/user.py cannot"):
        check(tree.root, tmp_path / "check")


def test_a_change_touches_the_patches_of_its_files_and_no_renumbered_one(tree):
    add_patch(tree, "Second", {"vllm/second.py": ""})
    add_patch(tree, "Third", {"vllm/third.py": ""})
    add_patch(tree, "Fourth", {"vllm/fourth.py": ""})
    git(tree.root, "init")
    ensure_identity(tree.root)
    commit_files(tree.root, ["patches", "vllm"], "Before")
    tree.git("rebase", "--onto", "HEAD~3", "HEAD~2")
    tree.refresh()
    (tree.root / "vllm/fourth.py").write_text("x = 4\n")
    edit(tree.root / "patches" / FIRST, "Because", "Since")
    git(tree.root, "add", "patches")
    touched = touched_patches(tree.root, read_series(tree.root), "HEAD")
    assert touched == [FIRST, "0003-fourth.patch"]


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


def test_only_leaves_out_a_patch_whose_lines_touch(tree, tmp_path):
    core = tree.path / "vllm/core.py"
    edit(core, "'ours'\nline_7 = 7\n", "'ours'\nbeside = 1\n")
    edit(core, "line_0 = 0\n", "top = 1\nline_0 = 0\n")
    add_patch(tree, "Beside")
    edit(core, "beside = 1", "beside = 2")
    add_patch(tree, "Upon", needs=["0002-beside.patch"])
    export(tree, tmp_path / "export")

    clone = applied_alone(tree, tmp_path, "0003-upon.patch")
    expected = "top = 1\n" + CORE.replace("line_7 = 7", "beside = 2")
    assert (clone / "vllm/core.py").read_text() == expected
    assert not (clone / "vllm/extra.py").exists()
    assert git(clone, "log", "-2", "--format=%B").split() == ["Upon", "Beside"]
    assert len(list((tmp_path / "export").iterdir())) == 2


@pytest.mark.parametrize(("path", "text"), [("core", "'ours'"), ("extra", "x = 1")])
def test_a_patch_must_need_the_one_whose_lines_it_changes(tree, tmp_path, path, text):
    edit(tree.path / f"vllm/{path}.py", text, f"{text} * 2")
    add_patch(tree, "Upon")
    with pytest.raises(SeriesError, match=f"0002-upon.patch changes what {FIRST}"):
        export(tree, tmp_path, "0002-upon.patch")


def test_needs_follow_a_patch_that_is_renumbered(tree):
    add_patch(tree, "Second", {"vllm/second.py": ""})
    add_patch(tree, "Third", {"vllm/third.py": ""}, ["0002-second.patch"])
    tree.git("rebase", "--onto", "HEAD~3", "HEAD~2")
    tree.refresh()
    assert [p.needs for p in read_series(tree.root)] == [(), ("0001-second.patch",)]
    tree.git("rebase", "--onto", "HEAD~2", "HEAD~")
    with pytest.raises(SeriesError, match="second.patch, which is no earlier patch"):
        tree.refresh()


def test_a_file_that_a_later_patch_extends_is_stored_whole(tree, tmp_path):
    final = "x = 1\ny = 2\nz = 3\n"
    add_patch(tree, "Extend", {"vllm/extra.py": final} | TESTED, [FIRST])
    ours = tree.root / "vllm/extra.py"
    assert ours.read_text() == final

    ours.write_text("import os\n\n" + final)
    check(tree.root, tmp_path / "check")
    assert (tmp_path / "check/vllm/extra.py").read_text() == ours.read_text()
    clone = applied_alone(tree, tmp_path, FIRST)
    assert (clone / "vllm/extra.py").read_text() == "import os\n\nx = 1\n"

    edit(ours, "y = 2", "y = 4")
    with pytest.raises(SeriesError, match="0002-extend.patch extends were edited"):
        tree.create()


USES_EXTRA = "def on_a_gpu():\n    from vllm.extra import x\n"
TESTS_CORE = (
    "def test():\n    from vllm import core\n    assert core.line_6 == 'ours'\n"
)
TESTS_GPU = "import pytest\n@pytest.mark.gpu\ndef test(): ...\n"


@pytest.mark.parametrize(
    ("source", "test", "needs", "fault"),
    [
        (USES_EXTRA, TESTS_CORE, [FIRST], None),
        (USES_EXTRA, TESTS_CORE, [], 'module named "vllm.extra"'),
        ("", TESTS_CORE, [], "its tests fail"),
        ("", TESTS_GPU, [], "all of its tests need a GPU"),
    ],
)
def test_a_patch_is_tested_with_only_what_it_needs(
    tree, tmp_path, source, test, needs, fault
):
    files = {"vllm/user.py": source, "tests/test_it.py": test}
    add_patch(tree, "User", files, needs)
    with pytest.raises(SeriesError, match=fault) if fault else nullcontext():
        check_each_alone(tree.root, tmp_path / "alone", ["0002-user.patch"])
    assert (tmp_path / "alone/vllm/extra.py").exists() == bool(needs)


def test_the_machines_patch_joins_the_tests_but_lends_no_name(tree, tmp_path):
    add_patch(tree, "Tested", {"tests/test_it.py": TESTS_CORE})
    add_patch(tree, "User", {"vllm/user.py": USES_EXTRA})
    alone = tmp_path / "alone"
    check_each_alone(tree.root, alone, ["0002-tested.patch"], for_machine=FIRST)
    with pytest.raises(SeriesError, match='module named "vllm.extra"'):
        check_each_alone(tree.root, alone, ["0003-user.patch"], for_machine=FIRST)
