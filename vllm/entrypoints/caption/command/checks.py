# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Refuse options that do not go together, before anything is read or written."""

import argparse
import os

from ..job import CaptionError
from ..storage.bucket_paths import BucketPath, Target
from .options import clips, speech


def _is_same(target: Target, name: str) -> bool:
    if isinstance(target, BucketPath):
        return target.url == name
    if target.exists() and os.path.exists(name):
        return target.samefile(name)
    return os.path.realpath(target) == os.path.realpath(name)


def check_options(args: argparse.Namespace) -> None:
    speech.check_options(args)
    is_presented = args.report or args.export or args.export_clips
    if not args.words and (args.dry_run or not is_presented):
        raise CaptionError("Name a video, a folder, a glob, a URL or a manifest")
    for target in filter(None, (args.report, *args.export)):
        if args.output is None:
            raise CaptionError(f"{target} is made from the output, so -o cannot be -")
        if _is_same(target, str(args.output)):
            raise CaptionError(f"{target} would overwrite the output")
        if any(_is_same(target, given) for given in args.words):
            raise CaptionError(f"{target} would overwrite an input")
    clips.check_options(args)
    if args.output is None and (args.retry_failed or args.retry_truncated):
        raise CaptionError("With -o -, there are no earlier results to try again")
    if isinstance(args.output, BucketPath) and args.output.url in args.words:
        raise CaptionError(f"{args.output} is both an input and the output")
    if args.temperature is not None and "temperature" in args.extra_body:
        raise CaptionError("--temperature and --extra-body both set the temperature")
    if (args.measure or args.skip) and "video" not in args.media:
        raise CaptionError("--measure and --skip are for videos")
    if "audio" in args.media and not (args.model or args.server):
        raise CaptionError("The default models cannot hear. Name a --model that can")
    if args.server and args.serve_options:
        name = next(iter(args.serve_options)).replace("_", "-")
        raise CaptionError(f"--{name} is an engine's option. Give it to the server")
    if args.server and args.preset:
        raise CaptionError("--preset sets an engine's options. Give it to the server")
    if not args.server and (args.send_paths or args.api_key):
        raise CaptionError("--send-paths and --api-key need --server")
