#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Edit, export and move the patch series, as commits on the base's source."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from base_release import BaseRelease, SeriesError
from series_checks import SLOW_IMPORTS, check, check_each_alone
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
    commands.add_parser(
        "check", help="test the series, leaving it in .build/check"
    ).add_argument("--no-imports", action="store_true", help="skip the slow part")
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
        names = [file.name for file in args.files]
        for_machine = args.for_machine and args.for_machine.name
        check_each_alone(ROOT, ROOT / ".build/alone", names, for_machine)
    else:
        check(ROOT, ROOT / ".build/check", not args.no_imports, SLOW_IMPORTS)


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
