# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for how recordings are split."""

import argparse
from functools import partial

from .. import option_types as types
from ..option_types import explained


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how to split long recordings")
    how = group.add_mutually_exclusive_group().add_argument
    how(
        "--window",
        type=explained(types.seconds),
        metavar="SECONDS",
        help="Into pieces this long.",
    )
    how("--split", choices=["shots"], help="At the cuts.")
    add = partial(group.add_argument, type=explained(types.seconds), metavar="SECONDS")
    add("--stride", help="From one window's start to the next. Default: its length.")
    add("--min-seconds", help="A shorter piece joins its neighbour. Default: 1.")
    add("--max-seconds", help="A longer shot is split evenly. Default: 60.")
