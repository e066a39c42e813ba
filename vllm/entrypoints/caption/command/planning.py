# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""From the inputs and the output to the work that is left."""

import argparse
from collections.abc import Iterable
from contextlib import ExitStack, closing

from ..inputs.selection import a_few
from ..job.clip import Clip
from ..job.progress import progress_bar
from ..job.spec import CaptionJob
from ..outputs.jsonl import Output
from ..pieces.shot_finder import decoders_within
from ..pieces.splitter import Splitter
from ..requests.questions import questions_about, with_prompts
from ..resuming.ledger import Ledger
from ..resuming.resume import Retries, resume
from ..resuming.skipped import remove_outdated_skips
from ..resuming.work import Mentioned, Work
from ..runners.dispatch import Runner
from .listing import beside_output, listed, splitting_of


def _splitter(
    args: argparse.Namespace, stack: ExitStack, most_decoders: int | None = None
) -> Splitter | None:
    if (splitting := splitting_of(args)) is None:
        return None
    notes = args.output and beside_output(args, ".pieces")
    splitter = Splitter(splitting, args.media, notes, most_decoders)
    return stack.enter_context(closing(splitter))


def _listed_pieces(
    args: argparse.Namespace,
    job: CaptionJob,
    splitter: Splitter | None,
    inputs: Ledger,
    recordings: tuple[Iterable[Clip], int],
    stack: ExitStack,
) -> Ledger:
    """A clip for each line that the output is to have of these, and so many, inputs."""
    work = inputs
    if splitter:
        with progress_bar("Splitting", " recordings", recordings[1]) as bar:
            pieces = splitter.pieces(recordings[0], bar.update, not args.dry_run)
            work = stack.enter_context(closing(Ledger(pieces, inputs)))
        if args.sample:
            few = a_few(work.clips(), args.sample, args.sample_seed)
            work = listed("Sampling", few, stack, inputs)
    if job.is_template or job.questions:
        asked = with_prompts(work.clips(), job, args.keep_columns)
        work = listed("Writing the prompts", asked, stack, inputs)
    return work


def list_work(
    args: argparse.Namespace, job: CaptionJob, inputs: Ledger, stack: ExitStack
) -> Ledger:
    """A clip for each line that the output is to have. All recordings are split now."""
    with ExitStack() as splitting:
        splitter, recordings = _splitter(args, splitting), inputs.count_pending()
        return _listed_pieces(
            args, job, splitter, inputs, (inputs.clips(), recordings), stack
        )


def plan_work(
    args: argparse.Namespace,
    job: CaptionJob,
    inputs: Ledger,
    output: Output | None,
    runner: Runner,
    stack: ExitStack,
) -> Work:
    """Resume the output, and begin to split the recordings of which it has no lines."""
    decoders = decoders_within(runner.spare_gpu_bytes()) if args.split else None
    # A sample is drawn from all pieces, leftovers may be of any recording, and a small
    # GPU has no room to find shots beside the engine.
    splits_first = args.sample or (output and output.has_leftovers()) or decoders == 0
    mentioned, new = None, 0
    if job.split and not splits_first:
        mentioned = Mentioned(output, inputs)
        new = sum(clip not in mentioned for clip in inputs.clips())
    splitter = _splitter(args, stack, decoders) if new else None
    if splitter is None or mentioned is None:
        ledger = list_work(args, job, inputs, stack)
    else:
        begun = filter(mentioned.__contains__, inputs.clips())
        recordings = begun, inputs.count_pending() - new
        ledger = _listed_pieces(args, job, splitter, inputs, recordings, stack)
    if output:
        retries = Retries(args.retry_failed, args.retry_truncated)
        resume(ledger, job, output, retries, has_all_pieces=not args.sample)
        if remove_outdated_skips(ledger, job, output):
            resume(ledger, job, output, retries, has_all_pieces=not args.sample)
    work = stack.enter_context(closing(Work(ledger, new)))
    if splitter and mentioned:
        rest = (clip for clip in inputs.clips() if clip not in mentioned)
        pieces = splitter.pieces(rest, work.count_recording)
        work.add(questions_about(piece, job, args.keep_columns) for piece in pieces)
    return work
