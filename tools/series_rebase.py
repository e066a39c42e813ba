# SPDX-License-Identifier: Apache-2.0
"""Move the series to another release of the base."""

from contextlib import suppress

from base_release import BaseRelease, SeriesError
from patchset import read_series
from series_tree import Tree, base_repository


def _unmerged(tree: Tree) -> list[str]:
    return tree.git("diff", "--name-only", "--diff-filter=U").splitlines()


def _pick(tree: Tree, commit: str) -> list[str]:
    """Apply `commit` even if it conflicts, and return the files in which it did."""
    pick = ("cherry-pick", "--keep-redundant-commits", commit)
    try:
        tree.git(*pick)
        return []
    except SeriesError:
        if not (files := _unmerged(tree)):
            raise
    # The patch's own lines win, so that a later patch which edits them is not blamed.
    tree.git("cherry-pick", "--abort")
    with suppress(SeriesError):
        tree.git(*pick, "--strategy-option=theirs")
    if gone := _unmerged(tree):
        tree.git("rm", "--force", "--", *gone)
        tree.git("commit", "--allow-empty", "--no-edit")
    return files


def conflicts(tree: Tree, base: str) -> dict[str, list[str]]:
    """The files of each patch that conflict with the commit `base`."""
    patches = zip(read_series(tree.root), tree.commits(), strict=True)
    tree.git("checkout", "-q", "--detach", base)
    try:
        found = {patch.name: _pick(tree, commit) for patch, commit in patches}
    finally:
        tree.git("checkout", "-q", "--force", "-")
    return {name: files for name, files in found.items() if files}


def rebase(tree: Tree, release: BaseRelease) -> None:
    """With conflicts, it lists them all, and leaves the tree stopped at the first."""
    tree.create()
    tree.git("fetch", "-q", str(base_repository(release)), "series")
    new_base = tree.git("rev-parse", "FETCH_HEAD").strip()
    found = conflicts(tree, new_base)
    try:
        tree.git("rebase", "--onto", new_base, tree.base())
    except SeriesError:
        if not found:
            raise
        lines = [f"These patches conflict with vllm {release.version}:"]
        for name, files in found.items():
            lines += [name, *(f"  {file}" for file in files)]
        lines.append(
            f"The rebase in {tree.path} has stopped at the first. Resolve each and "
            "run `git rebase --continue` there, then `tools/series.py refresh`."
        )
        raise SeriesError("\n".join(lines)) from None
    tree.refresh()
