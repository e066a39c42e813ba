# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for transcripts and summaries."""

import argparse
from typing import Any

from ...job import CaptionError
from ...job.spec import SUMMARY_PROMPT
from ...requests.checks import json_object, prompt_text
from .. import option_types as types
from ..option_types import explained


def _engine_options(text: str) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in json_object(text).items()}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("speech and summaries").add_argument
    add(
        "--transcribe",
        action=types.Once,
        metavar="MODEL",
        help="Give each piece a transcript, from a model such as openai/whisper-small. "
        "A template may then have {transcript}.",
    )
    add(
        "--transcribe-language",
        metavar="CODE",
        help="Such as en. Default: the model tells it for each passage.",
    )
    add(
        "--transcribe-options",
        type=explained(_engine_options),
        action=types.Once,
        default={},
        metavar="FILE|JSON",
        help='For the speech engine, such as {"gpu_memory_utilization": 0.2}.',
    )
    add("--transcribe-server", metavar="URL", help="Transcribe on a running server.")
    add("--transcribe-api-key", metavar="KEY", help="Its key. Default: $VLLM_API_KEY.")
    add(
        "--summarize",
        action="store_true",
        help="Add a line for each recording, from its captions and transcripts.",
    )
    add(
        "--summary-prompt",
        type=explained(prompt_text),
        action=types.Once,
        metavar="TEXT",
        help="What the model is told after those.",
    )


def summary_prompt(args: argparse.Namespace) -> str | None:
    return (args.summary_prompt or SUMMARY_PROMPT) if args.summarize else None


def check_options(args: argparse.Namespace) -> None:
    if args.transcribe_options and (args.transcribe_server or not args.transcribe):
        raise CaptionError(
            "--transcribe-options are for the engine that --transcribe starts"
        )
    if args.transcribe_api_key and not args.transcribe_server:
        raise CaptionError("--transcribe-api-key needs --transcribe-server")
    if args.summary_prompt and not args.summarize:
        raise CaptionError("--summary-prompt needs --summarize")
    transcribes = args.transcribe or args.transcribe_server
    if transcribes and args.media == ("image",):
        raise CaptionError("Photos have no speech to transcribe")
    if (transcribes or args.summarize) and not args.words:
        raise CaptionError(
            "--transcribe and --summarize are part of a job. Give its inputs too"
        )
