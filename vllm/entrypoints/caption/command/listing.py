# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""From the command's options to the job, and to the list of what is to be asked."""

import argparse
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

from ..inputs.columns import ColumnChoices
from ..inputs.finder import ClipFinder
from ..inputs.selection import a_few, in_shard
from ..job import CaptionError
from ..job.clip import Clip
from ..job.progress import progress_bar, say
from ..job.spec import CaptionJob, make_job
from ..pieces.splitting import ShotSplitting, Splitting, WindowSplitting
from ..pieces.survey import in_pieces
from ..requests.questions import columns_asked_for, with_prompts
from ..resuming.ledger import Ledger
from ..storage.bucket_paths import BucketPath
from .doubts import doubts_about_prompts
from .summary import tell_inputs

_SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 60.0


def splitting_of(args: argparse.Namespace) -> Splitting | None:
    if args.stride and not args.window:
        raise CaptionError("--stride needs --window")
    if args.max_seconds and not args.split:
        raise CaptionError("--max-seconds needs --split shots")
    if args.window:
        shortest = args.min_seconds or min(_SHORTEST_SECONDS, args.window / 2)
        if shortest > args.window:
            raise CaptionError("--min-seconds cannot be more than --window")
        return WindowSplitting(args.window, args.stride or args.window, shortest)
    if args.split:
        if "audio" in args.media:
            raise CaptionError("Audio has no shots. Use --window")
        longest = args.max_seconds or max(_LONGEST_SECONDS, 2 * (args.min_seconds or 0))
        shortest = args.min_seconds or min(_SHORTEST_SECONDS, longest / 2)
        if longest < 2 * shortest:
            raise CaptionError("--max-seconds must be at least twice --min-seconds")
        return ShotSplitting(shortest, longest)
    if args.min_seconds:
        raise CaptionError("--min-seconds needs --window or --split shots")
    return None


def job_of(args: argparse.Namespace) -> CaptionJob:
    splitting = splitting_of(args)
    return make_job(
        prompt=args.prompt or args.prompt_file or args.prompt_template,
        is_template=args.prompt_template is not None,
        questions=args.questions,
        media=args.media,
        max_tokens=args.max_tokens,
        engine_options=args.serve_options,
        json_schema=args.json_schema,
        extra_body=args.extra_body,
        system_prompt=args.system_prompt,
        temperature=args.temperature,
        fps=args.fps,
        num_frames=args.num_frames,
        split=None if splitting is None else str(splitting),
        preset=args.preset,
    )


def beside_output(args: argparse.Namespace, suffix: str) -> Path:
    file = args.output.local if isinstance(args.output, BucketPath) else args.output
    return file.with_name(file.name + suffix)


def _listed(
    label: str, clips: Iterable[Clip], stack: ExitStack, inputs: Ledger | None = None
) -> Ledger:
    with progress_bar(label, " clips") as bar:
        return stack.enter_context(closing(Ledger(clips, inputs, bar.update)))


def list_inputs(args: argparse.Namespace, job: CaptionJob, stack: ExitStack) -> Ledger:
    choices = ColumnChoices(
        media=args.media,
        has_prompt=bool(args.prompt or args.prompt_file),
        has_questions=job.is_template or bool(job.questions),
        path=args.path_column,
        id=args.id_column,
        start=args.start_column,
        end=args.end_column,
        duration=args.duration_column,
        keep=tuple(args.keep_columns),
        quoted=tuple(columns_asked_for(job)),
        ignore=tuple(args.ignore_columns),
    )
    finder = ClipFinder(beside_output(args, ""), choices)
    found = chain.from_iterable(map(finder.find, args.words))
    clips = in_shard(found, *args.shard) if args.shard else found
    inputs = _listed("Reading the inputs", clips, stack)
    finder.manifests.check_repeats(inputs.repeats)
    tell_inputs(finder, inputs.merged)
    for doubt in doubts_about_prompts(job, finder.manifests.ignored):
        say(doubt)
    if args.sample:
        few = a_few(inputs.clips(), args.sample, args.sample_seed)
        return _listed("Sampling", few, stack)
    return inputs


def list_work(
    args: argparse.Namespace, job: CaptionJob, inputs: Ledger, stack: ExitStack
) -> Ledger:
    """A clip for each line that the output is to have."""
    work = inputs
    if splitting := splitting_of(args):
        notes, total = beside_output(args, ".pieces"), inputs.counts()[2]
        with progress_bar("Splitting", " recordings", total) as bar:
            pieces = in_pieces(
                work.clips(), splitting, job.media, notes, bar.update, not args.dry_run
            )
            work = Ledger(stack.enter_context(closing(pieces)), inputs)
            stack.callback(work.close)
        if args.sample:
            few = a_few(work.clips(), args.sample, args.sample_seed)
            work = _listed("Sampling", few, stack, inputs)
    if job.is_template or job.questions:
        asked = with_prompts(work.clips(), job, args.keep_columns)
        work = _listed("Writing the prompts", asked, stack, inputs)
    return work
