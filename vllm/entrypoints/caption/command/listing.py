# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""From the command's options to the job, and to the list of its inputs."""

import argparse
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from ..inputs.columns import ColumnChoices
from ..inputs.finder import ClipFinder
from ..inputs.selection import a_few
from ..job import CaptionError
from ..job.clip import Clip
from ..job.progress import progress_bar, say
from ..job.spec import CaptionJob, make_job
from ..pieces.splitting import Splitting, make_splitting
from ..requests.questions import columns_asked_for
from ..resuming.ledger import Ledger
from ..runners.engines import temporary_log
from ..storage.bucket_paths import BucketPath
from .doubts import doubts_about_prompts
from .options.speech import summary_prompt
from .summary import tell_inputs


def splitting_of(args: argparse.Namespace) -> Splitting | None:
    try:
        return make_splitting(
            args.window,
            args.stride,
            args.split,
            args.min_seconds,
            args.max_seconds,
            args.media,
        )
    except ValueError as error:
        raise CaptionError(str(error)) from None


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
        speech_model=args.transcribe or (args.transcribe_server and "(the server's)"),
        language=args.transcribe_language,
        summary_prompt=summary_prompt(args),
        measure=args.measure,
        skip=args.skip,
    )


def beside_output(args: argparse.Namespace, suffix: str) -> Path:
    if args.output is None:
        return temporary_log().with_suffix(suffix)
    file = args.output.local if isinstance(args.output, BucketPath) else args.output
    return file.with_name(file.name + suffix)


def listed(
    label: str, clips: Iterable[Clip], stack: ExitStack, inputs: Ledger | None = None
) -> Ledger:
    with progress_bar(label, " clips") as bar:
        return stack.enter_context(closing(Ledger(clips, inputs, bar.update)))


def finder_of(args: argparse.Namespace, job: CaptionJob) -> ClipFinder:
    choices = ColumnChoices(
        media=args.media,
        has_prompt=bool(args.prompt or args.prompt_file),
        has_questions=job.is_template or bool(job.questions),
        path=args.path_column,
        id=args.id_column,
        start=args.start_column,
        end=args.end_column,
        duration=args.duration_column,
        ranges=args.ranges_column,
        keep=tuple(args.keep_columns),
        quoted=tuple(columns_asked_for(job)),
        ignore=tuple(args.ignore_columns),
    )
    return ClipFinder(beside_output(args, ""), choices)


def list_inputs(
    args: argparse.Namespace,
    job: CaptionJob,
    finder: ClipFinder,
    clips: Iterable[Clip],
    stack: ExitStack,
) -> Ledger:
    inputs = listed("Reading the inputs", clips, stack)
    finder.manifests.check_repeats(inputs.repeats)
    tell_inputs(finder, inputs.merged)
    for doubt in doubts_about_prompts(job, finder.manifests.ignored):
        say(doubt)
    if args.sample:
        few = a_few(inputs.clips(), args.sample, args.sample_seed)
        return listed("Sampling", few, stack)
    return inputs
