# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run the command, from parsed arguments to an exit status."""

import argparse
import signal
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import chain

from vllm.entrypoints.launchers.utils.signals import exit_on_signals, run_interruptibly
from vllm.entrypoints.launchers.video_defaults import ServeOptions

from ..job import CaptionError
from ..job.clip import Clip
from ..job.progress import say
from ..job.record import Record
from ..job.spec import CaptionJob
from ..job.views import views_of
from ..outputs.jsonl import Output
from ..outputs.piped import PipedOutput, ReaderGone, piped_output
from ..resuming.ledger import Ledger
from ..resuming.resume import Retries
from ..resuming.skipped import with_originals
from ..resuming.work import Work
from ..runners.dispatch import Runner, caption_all
from ..runners.engines import make_runner, own_options
from ..runners.in_flight import InFlight
from ..runners.speech_engines import leaving_room
from ..runners.transcribing import TranscribingRunner
from ..storage.bucket_paths import BucketPath, Target, in_bucket
from ..summaries.rounds import SummarizingRunner
from ..summaries.stage import Summaries
from .checks import check_options
from .doubts import doubts_about_output
from .exporting import check_where
from .listing import beside_output, finder_of, job_of, list_inputs
from .live import find_inputs, run_live
from .planning import list_work, plan_work
from .presenting import open_reader, present, written_files
from .speech import speech_of, tell_summaries
from .summary import Progress, advise, summarise


def run(args: argparse.Namespace) -> int:
    """Do the job. Returns 0, 1 if some clips failed, or 2 if it could not end."""
    try:
        with exit_on_signals(signal.SIGINT, signal.SIGTERM), ExitStack() as stack:
            return _run(args, stack)
    except ReaderGone as gone:
        return gone.status
    except CaptionError as error:
        say(f"error: {error}")
    return 2


def _run(args: argparse.Namespace, stack: ExitStack) -> int:
    check_options(args)
    if not args.words:
        ledger = stack.enter_context(closing(Ledger(())))
        reader = open_reader(args.output, stack)
        written = written_files(args, reader, ledger)
        return 1 if present(args, reader, ledger, written) else 0
    output: Output | PipedOutput
    if args.output is not None:
        for doubt in doubts_about_output(args.output.name):
            say(doubt)
    elif not args.dry_run:
        output = stack.enter_context(piped_output())
    job = job_of(args)
    found = find_inputs(args, finder := finder_of(args, job))
    if isinstance(found, list):
        if args.output is not None:
            output = stack.enter_context(_writer(args.output))
        runner = _runner(args, found, args.serve_options)
        return run_live(args, job, found, runner, output)
    inputs = list_inputs(args, job, finder, found, stack)
    if args.dry_run:
        from .dry_run import dry_run

        check_where(args, job, tuple)
        job = job.with_model(args.model or "(the default)")
        pieces = list_work(args, job, inputs, stack)
        dry_run(job, inputs, pieces, args.send_paths or not args.server)
        return 0
    stored = None
    if args.output is not None:
        output = stored = stack.enter_context(_writer(args.output))
        written = written_files(args, stored, inputs, job)
    speech = speech_of(args)
    runner = _runner(args, inputs.clips(), leaving_room(args.serve_options, speech))
    job = job.with_model(runner.model).with_speech(speech.model if speech else None)
    summaries = None
    if job.summary_prompt:
        retries = Retries(args.retry_failed, args.retry_truncated)
        summaries = Summaries(job, stack, stored, retries)
        runner = SummarizingRunner(runner)
    with_speech = TranscribingRunner(runner, speech) if speech else runner
    work = plan_work(args, job, inputs, stored, with_speech, stack)
    if stored and work.is_left():
        job = with_originals(job, stored)
    # Summaries alone need no speech engine.
    runner = with_speech if work.is_left() else runner
    try:
        _caption(args, runner, job, work, output, summaries)
    finally:
        left = str(work.count_pending()) if work.is_all_found else "more"
        summarise(work.tally, output.path, left if work.is_left() else None)
        if summaries and not work.is_left():
            tell_summaries(summaries)
        if stored:
            advise(work.tally, work.is_left())
    uncut = stored and present(args, stored, work.ledger, written, job)
    failed = work.tally.failed or (summaries and summaries.tally.failed)
    return 2 if work.is_left() else 1 if failed or uncut else 0


def _writer(place: Target) -> Output:
    if isinstance(place, BucketPath):
        from ..outputs.bucket_output import BucketOutput

        return BucketOutput(place)
    return Output(place)


def _caption(
    args: argparse.Namespace,
    runner: Runner,
    job: CaptionJob,
    work: Work,
    output: Output | PipedOutput,
    summaries: Summaries | None,
) -> None:
    for clip in work.ledger.faulty():
        output.append(record := Record.of(job, clip, error=clip.fault))
        work.ledger.tick(record)
    groups = summaries.after(work.groups()) if summaries else work.groups()
    if not work.is_left():
        if not (first := next(groups, None)):
            return
        groups = chain([first], groups)
    if pending := work.ledger.count_pending():
        what = "Questions to ask" if job.questions else "Clips to caption"
        say(f"{what}: {pending}, with {job.model}")
    if work.recordings:
        say(f"Recordings to split and caption: {work.recordings}, with {job.model}")
    if not (args.server or args.ray):
        say(f"Starting the engine. Its log is {beside_output(args, '.log')}")
    if args.server and not args.send_paths and job.split:
        say("Without --send-paths, each piece of a local file uploads the whole file")
    with closing(Progress(work.tally, work.expected_total)) as progress:

        def write(record: Record) -> None:
            if work.awaits(record):
                output.append(record)
                work.tick(record)
                progress.update()
            elif record.summarizes is not None:
                output.append(record)
            if summaries:
                summaries.note(record)

        run_interruptibly(caption_all(runner, job, groups, write))


def _runner(
    args: argparse.Namespace, clips: Iterable[Clip], options: ServeOptions
) -> Runner:
    limits = InFlight(
        args.max_inflight, args.max_inflight_mb << 20, len(args.questions or ()) > 1
    )
    if not args.ray:
        log = beside_output(args, ".log")
        return make_runner(
            limits, log, options, args.model, args.server, args.api_key, args.send_paths
        )
    try:
        from ..runners.ray_runner import RayRunner
    except ImportError as error:
        raise CaptionError(f"--ray needs the extra vllm[ray]: {error}") from None
    paths = (view.path for c in clips for view in views_of(c).values())
    schemes = {path[:2].lower() for path in paths if in_bucket(path)}
    options = own_options(options, args.model)
    return RayRunner(args.ray, options, limits, schemes)
