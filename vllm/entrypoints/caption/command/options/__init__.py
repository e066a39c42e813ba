# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command's options, a group to a file. They import little, for `--help`."""

import argparse

from . import clips, inputs, outputs, pieces, questions, runners, speech


def add_options(parser: argparse.ArgumentParser) -> None:
    for group in (inputs, pieces, questions, speech, outputs, clips, runners):
        group.add_options(parser)
