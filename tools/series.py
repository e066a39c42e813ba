#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Edit, export and move the patch series, as commits on the base's source."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from base_release import BaseRelease, SeriesError
from patchset import read_series
from series_checks import check, check_each_alone, touched_patches
from series_export import Exporter
from series_rebase import rebase
from series_tree import Tree

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "tree", help="make .build/tree: the base, then one commit per patch"
    ).add_argument("--force", action="store_true", help="drop unsaved work there")
    commands.add_parser("refresh", help="write the tree's commits back")
    export = commands.add_parser("export", help="write ordinary patches for upstream")
    export.add_argument("folder", nargs="?", type=Path, default=ROOT / ".build/export")
    export.add_argument(
        "--only", metavar="FILE", type=Path, help="one patch, and those that it needs"
    )
    commands.add_parser(
        "rebase", help="move the series to another release"
    ).add_argument("version")
    commands.add_parser("check", help="check the series, leaving it in .build/check")
    test = commands.add_parser(
        "test", help="run each patch's tests on the base with only what it needs"
    )
    test.add_argument(
        "files", metavar="FILE", nargs="*", type=Path, help="default: all"
    )
    test.add_argument(
        "--for-machine",
        metavar="FILE",
        type=Path,
        help="a patch that the base needs in order to run on this machine",
    )
    test.add_argument(
        "--built", type=Path, action="append", default=[], help="a file for vllm/"
    )
    test.add_argument("--since", metavar="COMMIT", help="only those changed since")
    test.add_argument("--minutes", type=float, help="begin no patch after so long")
    args = parser.parse_args()

    tree = Tree(ROOT, ROOT / ".build/tree")
    if args.command == "tree":
        tree.create(args.force)
        print(tree.path)
    elif args.command == "refresh":
        tree.refresh()
    elif args.command == "export":
        with Exporter.of(ROOT) as exporter:
            files = exporter.export(args.folder, args.only and args.only.name)
        print(*files, sep="\n")
    elif args.command == "rebase":
        rebase(tree, BaseRelease.published(args.version))
    elif args.command == "test":
        series = read_series(ROOT)
        names = [file.name for file in args.files] or [patch.name for patch in series]
        if args.since:
            names = [n for n in touched_patches(ROOT, series, args.since) if n in names]
        if names:
            machine = args.for_machine and args.for_machine.name
            folder = ROOT / ".build/alone"
            check_each_alone(ROOT, folder, names, machine, args.built, args.minutes)
    else:
        check(ROOT, ROOT / ".build/check")


if __name__ == "__main__":
    if importlib.util.find_spec("unearth") is None and "UV" not in os.environ:
        # Only downloads need more than the standard library; uv supplies it.
        uv = ROOT / "tools/uv.sh"
        run = ["run", "-q", "--no-project", "--with=unearth", "python"]
        os.execv(uv, [str(uv), *run, *sys.argv])
    try:
        main()
    except SeriesError as error:
        sys.exit(f"error: {error}")
