# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for measuring pieces, and for keeping some from the model."""

import argparse

from ...job.skips import DEFAULTS, Skips
from ..option_types import explained


def _reasons(text: str) -> list[str]:
    Skips.of(text)
    return text.split(",")


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to measure and to skip")
    group.add_argument(
        "--measure",
        action="store_true",
        help="Add brightness, sharpness, motion and a perceptual hash to each line.",
    )
    defaults = ", ".join(f"{reason}={value}" for reason, value in DEFAULTS.items())
    group.add_argument(
        "--skip",
        type=explained(_reasons),
        action="extend",
        metavar="REASONS",
        help=f"Keep such pieces from the model: any of {','.join(DEFAULTS)}. Each may "
        f"have a threshold, and a higher one skips more. Defaults: {defaults}.",
    )
