# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write the tables, subtitles and clips of the lines that `--where` chooses."""

import argparse
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from ..job import CaptionError
from ..job.clip import Clip
from ..job.progress import say
from ..job.record import Record
from ..job.spec import CaptionJob
from ..outputs.clips.samples import Samples, has_clip, key_of
from ..outputs.exports.files import export
from ..outputs.exports.tables import Records
from ..outputs.exports.unlisted import adopt
from ..outputs.exports.written import WrittenFiles
from ..outputs.where.examples import any_line, lines_of

if TYPE_CHECKING:
    from ..outputs.clips.shards import Shards
    from ..outputs.clips.video_folder import VideoFolder


def _examples(args: argparse.Namespace, job: CaptionJob | None) -> list[Any]:
    if job is None:
        return [any_line()]
    return lines_of(job, args.keep_columns, job.measures)


def _chosen(
    args: argparse.Namespace, job: CaptionJob | None, records: Records
) -> tuple[Records, int, int]:
    from ..outputs.where.choosing import choose
    from ..outputs.where.condition import Condition

    return choose(Condition(args.where), records, _examples(args, job))


def _clips(args: argparse.Namespace, written: WrittenFiles) -> "Shards | VideoFolder":
    from ..outputs.clips.shards import Shards
    from ..outputs.clips.video_folder import VideoFolder

    folder, pattern = args.export_clips
    if pattern is None:
        return VideoFolder(folder, written)
    return Shards(folder, pattern, args.clips_per_shard, written)


def check_where(args: argparse.Namespace, job: CaptionJob, earlier: Records) -> None:
    """Refuse a condition that the job's lines will not suit."""
    if args.where is not None:
        from ..outputs.where.choosing import foresee
        from ..outputs.where.condition import Condition

        foresee(Condition(args.where), earlier, _examples(args, job))


def prepare_exports(
    args: argparse.Namespace,
    job: CaptionJob | None,
    records: Records,
    written: WrittenFiles,
) -> None:
    """Before a job, find what would stop the exports at its end."""
    if job is not None:
        check_where(args, job, records)
        if args.export_clips:
            with closing(Samples(records())) as samples:
                _clips(args, written).check(samples)
    for target in args.export if args.where is not None else ():
        try:
            written.check(target)
        except CaptionError:
            # Another machine may have made it of the same choice of lines.
            with suppress(CaptionError):
                adopt(target, _chosen(args, job, records)[0], written)


def _export_clips(
    args: argparse.Namespace,
    records: Records,
    chosen: Records,
    locate: Callable[[Record], Clip | None],
    written: WrittenFiles,
) -> int:
    from ..outputs.clips.workshop import Workshop

    if not (keys := list(dict.fromkeys(map(key_of, filter(has_clip, chosen()))))):
        raise CaptionError(f"{args.export_clips}: no line is a caption of a video file")
    with closing(Samples(records())) as samples, closing(Workshop(locate)) as workshop:
        count = _clips(args, written).write(samples, keys, workshop)
    counts = workshop.counts
    earlier = count - counts["copied"] - counts["encoded"]
    parts = {name: counts[name] for name in ("copied", "encoded")}
    parts |= {"there already": earlier, "failed": counts["failed"]}
    told = ", ".join(f"{number} {name}" for name, number in parts.items() if number)
    say(f"Clips: {args.export_clips} ({told})")
    return counts["failed"]


def write_exports(
    args: argparse.Namespace,
    job: CaptionJob | None,
    records: Records,
    locate: Callable[[Record], Clip | None],
    written: WrittenFiles,
) -> int:
    """Returns how many clips could not be cut."""
    chosen = records
    if args.where is not None:
        chosen, count, total = _chosen(args, job, records)
        say(f"--where holds for {count} of {total} lines")
    for target in args.export:
        say(f"Exported: {export(target, chosen, written)}")
    if not args.export_clips:
        return 0
    return _export_clips(args, records, chosen, locate, written)
