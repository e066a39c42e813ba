# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command's options, a group to a file. They import little, for `--help`."""

import argparse

from . import clips, inputs, live, outputs, pieces, questions, runners, skipping, speech

_GROUPS = (inputs, pieces, live, skipping, questions, speech, outputs, clips, runners)


def add_options(parser: argparse.ArgumentParser) -> None:
    for group in _GROUPS:
        group.add_options(parser)
