# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for where the model runs."""

import argparse

from vllm.entrypoints.launchers.presets import PRESET_HELP, PRESETS

from .. import option_types as types
from ..option_types import explained


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to run")
    add = group.add_argument
    add(
        "--max-inflight",
        type=explained(types.count),
        metavar="N",
        help="Clips in flight for each engine. Default: 64, 128 with an FP8 KV cache, "
        "32 with --questions, and 4 on a CPU.",
    )
    add(
        "--max-inflight-mb",
        type=explained(types.count),
        default=2048,
        metavar="N",
        help="Their total size; a larger clip goes alone. Default: %(default)s.",
    )
    add("--preset", choices=PRESETS, help=PRESET_HELP)
    where = group.add_mutually_exclusive_group().add_argument
    where("--server", metavar="URL", help="Use a running server.")
    where("--ray", metavar="ADDRESS", help="Run on a Ray cluster, or `auto`.")
    add("--api-key", help="For --server. Default: $VLLM_API_KEY.")
    add(
        "--send-paths",
        action="store_true",
        help="With --server, send paths that it can open instead of uploading.",
    )
