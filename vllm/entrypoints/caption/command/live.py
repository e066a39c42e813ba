# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run the command on inputs that have no end."""

import argparse
import glob
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain

from setproctitle import setproctitle

from vllm.entrypoints.launchers.utils.signals import run_interruptibly

from ..inputs.finder import ClipFinder
from ..inputs.manifests import MANIFEST_SUFFIXES, STANDARD_INPUT, kind_of
from ..inputs.selection import in_shard
from ..job import CaptionError
from ..job.clip import Clip
from ..job.paths import clip_path
from ..job.progress import say
from ..job.record import Record
from ..job.spec import CaptionJob
from ..live.addresses import kind_of_stream, without_passwords
from ..live.inputs import sort_out
from ..outputs.jsonl import Output
from ..outputs.piped import PipedOutput, ReaderGone
from ..resuming.tally import Tally
from ..runners.dispatch import Runner, caption_all
from ..runners.engines import LocalRunner
from .listing import beside_output, splitting_of
from .options.live import check_live_options
from .summary import summarise


def _hide_passwords() -> None:
    """Any user of the machine can read a process's arguments."""
    if (words := list(map(without_passwords, sys.orig_argv))) != sys.orig_argv:
        setproctitle(shlex.join(words))


def find_inputs(
    args: argparse.Namespace, finder: ClipFinder
) -> list[Clip] | Iterator[Clip]:
    """The clips of this shard: a list if the job is live, and else a stream."""

    def find(word: str) -> Iterable[Clip]:
        if kind_of_stream(word):
            return [Clip(word, word)]
        is_manifest = word == STANDARD_INPUT or kind_of(word) in MANIFEST_SUFFIXES
        if not args.follow or is_manifest and not glob.has_magic(word):
            return finder.find(word)
        return [Clip(clip_path(word), clip_path(word))]

    _hide_passwords()
    clips: Iterable[Clip] = chain.from_iterable(map(find, args.words))
    if args.shard:
        if args.follow:
            raise CaptionError("--shard does not go with --follow")
        clips = in_shard(clips, *args.shard)
    found = sort_out(clips, bool(args.window), args.follow)
    check_live_options(args, is_live=isinstance(found, list))
    return found


def run_live(
    args: argparse.Namespace,
    job: CaptionJob,
    clips: list[Clip],
    runner: Runner,
    output: Output | PipedOutput,
) -> int:
    """Caption until a signal comes. It returns only if all inputs are recordings."""
    from ..live.session import LiveOptions, Session
    from ..live.status import Status

    cuts = args.output and beside_output(args, ".pieces")
    options = LiveOptions(
        splitting_of(args),
        args.follow,
        args.max_delay,
        args.keep_columns,
        cuts,
        args.insecure_cameras,
    )
    job, tally = job.with_model(runner.model), Tally()
    stored = output if isinstance(output, Output) else None

    def write(record: Record) -> None:
        output.append(record)
        tally.add(record)
        status.add(record)

    with closing(Session(clips, options, job, runner, stored)) as session:
        say(f"Captioning with {job.model} until it is stopped")
        if isinstance(runner, LocalRunner):
            say(f"Starting the engine. Its log is {beside_output(args, '.log')}")
        status = Status(session.cameras, session.followers)
        try:
            run_interruptibly(caption_all(session.runner, job, session.groups(), write))
        finally:
            session.close()
            with suppress(CaptionError, ReaderGone):
                for clip in session.last_lines():
                    write(Record.of(job, clip, error=clip.fault))
            status.close()
            summarise(tally, output.path, None)
    return 1 if tally.failed else 0
