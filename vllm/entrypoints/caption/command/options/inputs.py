# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for what the command reads."""

import argparse

from .. import option_types as types
from ..option_types import explained


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to read")
    add = group.add_argument
    add(
        "--media",
        type=explained(types.media_kinds),
        action=types.Once,
        default=("video",),
        metavar="KINDS",
        help="video (the default), image or audio, or several with commas.",
    )
    add(
        "--path-column",
        metavar="NAME",
        help="The manifest's column of files or URLs. With commas, as in front,rear, "
        "a column for each camera, or some of a LeRobot data set's cameras.",
    )
    add("--id-column", metavar="NAME", help="Its column of ids. Default: id.")
    add("--start-column", metavar="NAME", help="Its start times.")
    ending = group.add_mutually_exclusive_group().add_argument
    ending("--end-column", metavar="NAME", help="Its end times.")
    ending("--duration-column", metavar="NAME", help="Its lengths, in their place.")
    ending("--ranges-column", metavar="NAME", help="Its lists of [start, end].")
    add(
        "--keep-columns",
        type=explained(types.names),
        action="extend",
        default=[],
        metavar="A,B",
        help="Copy these into each line's `columns`. '*' copies all.",
    )
    add(
        "--ignore-columns",
        type=explained(types.names),
        action="extend",
        default=[],
        metavar="A,B",
        help="Give these no meaning, and merge rows that differ only in them.",
    )
    add(
        "--shard",
        type=explained(types.shard),
        metavar="I/N",
        help="Take part I of N, from 0.",
    )
    add(
        "--sample",
        type=explained(types.count),
        metavar="N",
        help="Try only N random clips.",
    )
    add("--sample-seed", type=int, default=0, metavar="N", help="For other ones.")
    add(
        "--dry-run",
        action="store_true",
        help="Print the job's size and its first request, and start no engine.",
    )
