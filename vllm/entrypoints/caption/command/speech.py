# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""From the options for speech and summaries to their part in a run."""

import argparse

from ..job.progress import say
from ..runners.speech_engines import SpeechRunner, speech_runner
from ..summaries.stage import Summaries
from .listing import beside_output


def speech_of(args: argparse.Namespace) -> SpeechRunner | None:
    return speech_runner(
        args.transcribe,
        args.transcribe_options,
        args.transcribe_server,
        args.transcribe_api_key,
        beside_output(args, ".speech.log"),
        beside=None if args.server else args.serve_options,
        is_ray=bool(args.ray),
    )


def tell_summaries(summaries: Summaries) -> None:
    tally = summaries.tally
    cut = f" ({tally.cut_short} cut short)" if tally.cut_short else ""
    say(f"Summaries: {tally.captioned} done{cut}, {tally.failed} failed")
    for cause in tally.causes():
        say(f"{cause.clips:>8}  {cause.text}\n{'':>8}  e.g. {cause.example}")
