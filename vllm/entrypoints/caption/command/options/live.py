# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for inputs that have no end: cameras, and files that are followed."""

import argparse

from ...job import CaptionError
from .. import option_types as types
from ..option_types import explained

_NEED_AN_END = ("dry_run", "sample", "ray")
_AFTERWARDS = ("export", "export_clips", "report", "retry_failed", "retry_truncated")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "live inputs",
        "A camera is an rtsp://, rtmp:// or .m3u8 address. It needs --window.",
    ).add_argument
    add(
        "--follow",
        action="store_true",
        help="Go on with a file as it grows, or with a folder as it fills.",
    )
    add(
        "--max-delay",
        type=explained(types.seconds),
        metavar="SECONDS",
        help="Skip cameras' windows so that no line is much later than this. "
        "Default: three windows, and at least 10.",
    )
    add(
        "--insecure-cameras",
        action="store_true",
        help="Take any certificate from rtsps://, rtmps:// and https:// cameras.",
    )


def check_live_options(args: argparse.Namespace, is_live: bool) -> None:
    if not is_live:
        if args.max_delay:
            raise CaptionError("--max-delay needs a camera")
        return
    for name in (*_NEED_AN_END, *_AFTERWARDS):
        if getattr(args, name):
            option = f"--{name.replace('_', '-')}"
            advice = ". Give it in a run of its own" * (name in _AFTERWARDS)
            raise CaptionError(f"{option} does not go with cameras or --follow{advice}")
