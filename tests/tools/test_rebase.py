# SPDX-License-Identifier: Apache-2.0
"""Moving the series to another release of a miniature base."""

import pytest
from base_release import BaseRelease, SeriesError
from miniature import CORE, add_patch, edit, publish
from patchset import read_series
from series_rebase import rebase


def test_rebase_moves_the_patch_and_the_pins(tree, cache):
    newer = publish(cache, "1.1", "header = 0\n" + CORE)
    rebase(tree, newer)
    assert BaseRelease.pinned(tree.root) == newer
    assert "@@ -8 +8 @@" in read_series(tree.root)[0].diff


def test_a_rebase_conflict_changes_nothing_until_it_is_resolved(tree, cache):
    (readme := tree.root / "README.md").write_text("On 1.0\n")
    with pytest.raises(SeriesError, match="git rebase --continue"):
        rebase(tree, publish(cache, "1.1", CORE.replace("= 6", "= 66")))
    assert BaseRelease.pinned(tree.root).version == "1.0"
    assert readme.read_text() == "On 1.0\n"
    (tree.path / "vllm/core.py").write_text(CORE.replace("= 6", "= 'ours'"))
    tree.git("add", ".")
    tree.git("-c", "core.editor=true", "rebase", "--continue")
    tree.refresh()
    assert BaseRelease.pinned(tree.root).version == "1.1"
    assert readme.read_text() == "On 1.1\n"
    assert "-line_6 = 66" in read_series(tree.root)[0].diff


def listed_conflicts(tree, release):
    with pytest.raises(SeriesError) as caught:
        rebase(tree, release)
    return str(caught.value).splitlines()[1:-1]


def test_every_conflict_is_listed_and_no_other_patch(tree, cache):
    core = tree.path / "vllm/core.py"
    edit(core, "'ours'", "'ours again'")
    add_patch(tree, "Upon the first")
    edit(core, "line_0 = 0", "line_0 = 'clean'")
    add_patch(tree, "Clean")
    edit(core, "line_10 = 10", "line_10 = 'late'")
    add_patch(tree, "Late")
    newer = CORE.replace("= 6", "= 66").replace("= 10", "= 100")
    assert listed_conflicts(tree, publish(cache, "1.1", newer)) == [
        *("0001-add-a-thing.patch", "  vllm/core.py"),
        *("0004-late.patch", "  vllm/core.py"),
    ]
    assert "Add a thing" in tree.git("log", "-1", "--format=%s", "REBASE_HEAD")


def test_each_patch_of_a_file_that_is_gone_is_listed(tree, cache):
    edit(tree.path / "vllm/core.py", "line_0 = 0", "line_0 = 'too'")
    add_patch(tree, "Too")
    assert listed_conflicts(tree, publish(cache, "1.1", None)) == [
        *("0001-add-a-thing.patch", "  vllm/core.py"),
        *("0002-too.patch", "  vllm/core.py"),
    ]


def test_mentions_of_the_version_follow_but_records_stay(tree, cache):
    stays = "11.0, 1.0.1, 2.1.0 and 1.01\nStock was 1.0. <!-- measured -->\n"
    text = "vLLM {0}. It builds `{0}+media.3` from vllm-{0}.whl\n" + stays
    versions = {
        "README.md": "1.1",
        "docs/contributing/page.md": "1.1",
        "tools/script.sh": "1.1",
        "CHANGELOG.md": "1.0",
        "docs/benchmarking/video.md": "1.0",
        "benchmarks/media/results/run.json": "1.0",
        ".venv/library.py": "1.0",
    }
    for name in versions:
        (tree.root / name).parent.mkdir(parents=True, exist_ok=True)
        (tree.root / name).write_text(text.format("1.0"))
    rebase(tree, publish(cache, "1.1", "header = 0\n" + CORE))
    for name, version in versions.items():
        assert (tree.root / name).read_text() == text.format(version), name
