# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run the command, from parsed arguments to an exit status."""

import argparse
import os
import signal
from contextlib import ExitStack, closing

from vllm.entrypoints.launchers.utils.signals import exit_on_signals

from ..job import CaptionError
from ..job.progress import say
from ..job.record import Record
from ..job.spec import CaptionJob
from ..outputs.exports.files import export
from ..outputs.exports.tables import Records
from ..outputs.exports.unlisted import adopt
from ..outputs.exports.written import WrittenFiles
from ..outputs.jsonl import Output, OutputReader
from ..resuming.alarm import Alarm
from ..resuming.ledger import Ledger
from ..resuming.resume import Retries, resume
from ..runners.engines import LocalRunner, Runner, make_runner, own_options
from ..runners.in_flight import InFlight
from ..storage.bucket_paths import BucketPath, Target
from .doubts import doubts_about_output
from .listing import beside_output, job_of, list_inputs, list_work
from .summary import Progress, summarise


def run(args: argparse.Namespace) -> int:
    """Do the job. Returns 0, 1 if some clips failed, or 2 if it could not end."""
    try:
        with exit_on_signals(signal.SIGINT, signal.SIGTERM), ExitStack() as stack:
            return _run(args, stack)
    except CaptionError as error:
        say(f"error: {error}")
    return 2


def _run(args: argparse.Namespace, stack: ExitStack) -> int:
    _check(args)
    if not args.words:
        ledger = stack.enter_context(closing(Ledger(())))
        reader = _reader(args.output, stack)
        _present(args, reader, ledger, _written_files(args, reader, ledger))
        return 0
    for doubt in doubts_about_output(args.output.name):
        say(doubt)
    job = job_of(args)
    ledger = list_inputs(args, job, stack)
    if args.dry_run:
        from .dry_run import dry_run

        job = job.with_model(args.model or "(the default)")
        work = list_work(args, job, ledger, stack)
        dry_run(job, ledger, work, args.send_paths or not args.server)
        return 0
    output = stack.enter_context(_writer(args.output))
    written = _written_files(args, output, ledger)
    runner = _runner(args)
    job = job.with_model(runner.model)
    ledger = list_work(args, job, ledger, stack)
    retries = Retries(args.retry_failed, args.retry_truncated)
    resume(ledger, job, output, retries, has_all_pieces=not args.sample)
    try:
        _caption(args, runner, job, ledger, output)
    finally:
        summarise(ledger, output.path)

    _present(args, output, ledger, written)
    _, failed, pending = ledger.counts()
    return 2 if pending else 1 if failed else 0


def _reader(place: Target, stack: ExitStack) -> OutputReader:
    if isinstance(place, BucketPath):
        from ..outputs.bucket_output import reading

        return stack.enter_context(reading(place))
    try:
        return OutputReader(place, stack.enter_context(place.open("rb")))
    except OSError as error:
        raise CaptionError(f"{place}: {error.strerror}") from None


def _writer(place: Target) -> Output:
    if isinstance(place, BucketPath):
        from ..outputs.bucket_output import BucketOutput

        return BucketOutput(place)
    return Output(place)


def _records(output: OutputReader, ledger: Ledger) -> Records:
    return lambda: map(ledger.as_current, output.records())


def _written_files(
    args: argparse.Namespace, output: OutputReader, ledger: Ledger
) -> WrittenFiles:
    """Learn what may be replaced, before the output changes and before days of work."""
    written = WrittenFiles(beside_output(args, ".exports"))
    for target in filter(None, (args.report, *args.export)):
        adopt(target, _records(output, ledger), written)
        # Which files the subtitles will need is known only at the end.
        if target.suffix.lower() != ".vtt":
            written.check(target)
    return written


def _present(
    args: argparse.Namespace,
    output: OutputReader,
    ledger: Ledger,
    written: WrittenFiles,
) -> None:
    records = _records(output, ledger)
    for target in args.export:
        say(f"Exported: {export(target, records, written)}")
    if args.report:
        from ..outputs.report.writer import write_report

        title, size, frames = args.output.name, args.report_clips, args.report_frames
        write_report(
            args.report, title, records(), size, ledger.locate, frames, written.writing
        )
        say(f"Report: {args.report}")


def _caption(
    args: argparse.Namespace,
    runner: Runner,
    job: CaptionJob,
    ledger: Ledger,
    output: Output,
) -> None:
    alarm = Alarm(ledger)
    for clip in ledger.faulty():
        output.append(record := Record.of(job, clip, error=clip.fault))
        ledger.tick(record)
    if not (pending := ledger.counts()[2]):
        return
    what = "Questions to ask" if job.questions else "Clips to caption"
    say(f"{what}: {pending}, with {job.model}")
    if isinstance(runner, LocalRunner):
        say(f"Starting the engine. Its log is {beside_output(args, '.log')}")
    if args.server and not args.send_paths and job.split:
        say("Without --send-paths, each piece of a local file uploads the whole file")
    with closing(Progress(ledger)) as progress:

        def write(record: Record) -> None:
            if ledger.is_pending(record.id):
                output.append(record)
                ledger.tick(record)
                progress.add(record)
                alarm.note(record)

        runner.run(job, alarm.clips(), write)


def _is_same(target: Target, name: str) -> bool:
    if isinstance(target, BucketPath):
        return target.url == name
    if target.exists() and os.path.exists(name):
        return target.samefile(name)
    return os.path.realpath(target) == os.path.realpath(name)


def _check(args: argparse.Namespace) -> None:
    if not args.words and (args.dry_run or not (args.report or args.export)):
        raise CaptionError("Name a video, a folder, a glob, a URL or a manifest")
    for target in filter(None, (args.report, *args.export)):
        if _is_same(target, str(args.output)):
            raise CaptionError(f"{target} would overwrite the output")
        if any(_is_same(target, given) for given in args.words):
            raise CaptionError(f"{target} would overwrite an input")
    if isinstance(args.output, BucketPath) and args.output.url in args.words:
        raise CaptionError(f"{args.output} is both an input and the output")
    if args.temperature is not None and "temperature" in args.extra_body:
        raise CaptionError("--temperature and --extra-body both set the temperature")
    if "audio" in args.media and not (args.model or args.server):
        raise CaptionError("The default models cannot hear. Name a --model that can")
    if args.server and args.serve_options:
        name = next(iter(args.serve_options)).replace("_", "-")
        raise CaptionError(f"--{name} is an engine's option. Give it to the server")
    if args.server and args.preset:
        raise CaptionError("--preset sets an engine's options. Give it to the server")
    if not args.server and (args.send_paths or args.api_key):
        raise CaptionError("--send-paths and --api-key need --server")


def _runner(args: argparse.Namespace) -> Runner:
    limits = InFlight(
        args.max_inflight, args.max_inflight_mb << 20, len(args.questions or ()) > 1
    )
    if not args.ray:
        log, options = beside_output(args, ".log"), args.serve_options
        return make_runner(
            limits, log, options, args.model, args.server, args.api_key, args.send_paths
        )
    try:
        from ..runners.ray_runner import RayRunner
    except ImportError as error:
        raise CaptionError(f"--ray needs the extra vllm[ray]: {error}") from None
    return RayRunner(args.ray, own_options(args.serve_options, args.model), limits)
