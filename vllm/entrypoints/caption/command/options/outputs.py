# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for what the command writes."""

import argparse

from .. import option_types as types
from ..option_types import explained


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to write")
    add = group.add_argument
    add(
        "-o",
        "--output",
        type=explained(types.output),
        required=True,
        help="It gets a line per clip: a file, an object in s3://, gs:// or az://, or "
        "`-` for standard output.",
    )
    add("--retry-failed", action="store_true", help="Try past failures again.")
    add(
        "--retry-truncated",
        action="store_true",
        help="Redo the captions that --max-tokens cut short.",
    )
    add(
        "--export",
        type=explained(types.export_file),
        action="append",
        default=[],
        metavar="FILE",
        help="Also write the output as .parquet, .csv or .vtt.",
    )
    add(
        "--report",
        type=explained(types.html_file),
        metavar="FILE.html",
        help="Write a page in which to count, search and play the captioned clips.",
    )
    add(
        "--report-clips",
        type=explained(types.count),
        default=100,
        metavar="N",
        help="How many clips the page holds frames of. Default: %(default)s.",
    )
    add(
        "--report-frames",
        type=explained(types.count),
        default=8,
        metavar="N",
        help="The most frames that it shows of each. Default: %(default)s.",
    )
