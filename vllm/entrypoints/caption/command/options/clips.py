# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options that make a training set of the output."""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import regex as re

from ...job import CaptionError
from ...job.paths import local_file
from ...storage.bucket_paths import BucketPath, Target
from .. import option_types as types
from ..option_types import explained


class ClipsPlace(NamedTuple):
    folder: Target
    pattern: str | None = None
    """How the shards in it are named, if the clips go into shards."""

    def __str__(self) -> str:
        return "/".join(filter(None, (str(self.folder), self.pattern)))


def clips_place(text: str) -> ClipsPlace:
    folder, slash, name = text.rpartition("/")
    if not (
        name.lower().endswith((".tar", ".tgz", ".tar.gz"))
        or re.search(r"%\d*d\b", name)
    ):
        place = types.target(text.rstrip("/") or text)
        return ClipsPlace(place)
    if not re.fullmatch(r"[^%]*%(0[1-9])?d[^%]*\.tar", name):
        raise ValueError("shards need a name with one number, like shard-%05d.tar")
    if isinstance(file := types.target(f"{folder}{slash}shard"), Path):
        return ClipsPlace(file.parent, name)
    return ClipsPlace(BucketPath(folder), name)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a training set").add_argument
    add(
        "--export-clips",
        type=explained(clips_place),
        metavar="DIR",
        help="Write each captioned piece as an MP4: into a video folder for Hugging "
        "Face's `datasets`, or into WebDataset shards with a name like "
        "shard-%%05d.tar.",
    )
    add(
        "--clips-per-shard",
        type=explained(types.count),
        default=1000,
        metavar="N",
        help="A shard also ends at 1 GiB. Default: %(default)s.",
    )
    add(
        "--where",
        metavar="CONDITION",
        help="Export only the lines for which this holds, in DuckDB's SQL, as in "
        "\"labels.weather = 'rain' AND facts.height >= 720\".",
    )


def _lies_in(folder: Target, given: str) -> bool:
    if isinstance(folder, BucketPath):
        return f"{folder}/".startswith(given.rstrip("/") + "/")
    if (top := local_file(given)) is None:
        return False
    top, own = (Path(os.path.realpath(path)) for path in (top, folder))
    if not own.is_relative_to(top):
        return False
    # Hidden folders are not searched.
    return not any(part.startswith(".") for part in own.relative_to(top).parts)


def check_options(args: argparse.Namespace) -> None:
    if args.where is not None:
        if not (args.export or args.export_clips):
            raise CaptionError(
                "--where chooses the lines for --export or --export-clips"
            )
        from ...outputs.where.condition import Condition

        Condition(args.where)
    if (place := args.export_clips) is None:
        return
    if args.output is None:
        raise CaptionError(f"{place} is made from the output, so -o cannot be -")
    for given in () if place.pattern else args.words:
        if _lies_in(place.folder, given):
            raise CaptionError(
                f"{place} lies in the input {given}, so the next run would caption the "
                "clips. Choose another folder"
            )
