# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import argparse
import gc
import sys
from functools import partial

from vllm.entrypoints.caption.command import option_types as types
from vllm.entrypoints.caption.command.option_types import explained
from vllm.entrypoints.caption.job.limits import raise_own_limits
from vllm.entrypoints.caption.requests.checks import json_schema, prompt_text
from vllm.entrypoints.caption.requests.questions import read_questions
from vllm.entrypoints.cli.serve_options import ServingSubcommand, positive_int
from vllm.entrypoints.cli.types import CLISubcommand
from vllm.entrypoints.launchers.presets import PRESET_HELP, PRESETS

_EPILOG = """\
manifests:
  A list of paths, or a table (CSV, TSV, JSONL or Parquet). It may be compressed, and
  `-` is standard input. A table has these columns:
    path     a file or URL; also called url, file, video and the like
    id       optional: the row's name in the output
    prompt   optional: replaces --prompt for this row
    start    optional: where to begin in the file, as 62.5 or 1:02.5; also start_time
    end      optional: where to stop; also end_time, or a duration in its place

examples:
  vllm caption clips/ -o captions.jsonl --report captions.html
  vllm caption clips.csv -o labels.jsonl --json-schema labels.json --prompt "Label it."
  vllm caption webvid.parquet -o out.jsonl --id-column videoid --keep-columns name
  vllm caption clips.csv -o out.jsonl --prompt-template 'Does it show {title}?'
  vllm caption clips/ -o answers.jsonl --questions questions.yaml --num-frames 16
  vllm caption talks/ -o out.jsonl --window 30 --stride 15
  vllm caption films/ -o out.jsonl --split shots --min-seconds 2 --max-seconds 20
  vllm caption clips.csv -o out.jsonl --dry-run
  vllm caption clips.csv -o out-3.jsonl --shard 3/8
  vllm caption -o out.jsonl --export out.parquet --report out.html
  vllm caption s3://bucket/clips/ -o s3://bucket/captions.jsonl
  vllm caption photos/ -o captions.jsonl --media image
  vllm caption 'shard-{000..099}.tar' -o out.jsonl --id-column __key__
  vllm caption 'clips/**/*.mp4' -o captions.jsonl --server http://node:8000

"""


class CaptionSubcommand(ServingSubcommand):
    name = "caption"
    summary = (
        "Caption videos, photos or audio: files, folders, globs, URLs or manifests.\n"
        "Run the same command again to resume."
    )
    usage = "vllm caption [INPUT...] -o OUT.jsonl [options]"
    epilog = _EPILOG
    takes_short_forms = False

    def add_cli_args(self, parser: argparse.ArgumentParser) -> None:
        _add_inputs(parser.add_argument_group("what to read"))
        _add_pieces(parser.add_argument_group("how to split long recordings"))
        _add_questions(parser.add_argument_group("what to ask"))
        _add_outputs(parser.add_argument_group("what to write"))
        _add_runners(parser.add_argument_group("where to run"))

    @staticmethod
    def cmd(args: argparse.Namespace) -> None:
        from vllm.entrypoints.caption.command.run import run

        raise_own_limits()
        # Collections, and above all the one at exit, then skip PyTorch's objects.
        gc.freeze()
        sys.exit(run(args))


def _add_inputs(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--media",
        type=explained(types.media_kinds),
        action=types.Once,
        default=("video",),
        metavar="KINDS",
        help="video (the default), image or audio, or several with commas.",
    )
    add("--path-column", metavar="NAME", help="The manifest's column of files or URLs.")
    add("--id-column", metavar="NAME", help="Its column of ids. Default: id.")
    add("--start-column", metavar="NAME", help="Its start times.")
    ending = group.add_mutually_exclusive_group().add_argument
    ending("--end-column", metavar="NAME", help="Its end times.")
    ending("--duration-column", metavar="NAME", help="Its lengths, in their place.")
    add(
        "--keep-columns",
        type=explained(types.names),
        action="extend",
        default=[],
        metavar="A,B",
        help="Copy these into each line's `columns`. '*' copies all.",
    )
    add(
        "--ignore-columns",
        type=explained(types.names),
        action="extend",
        default=[],
        metavar="A,B",
        help="Give these no meaning, and merge rows that differ only in them.",
    )
    add(
        "--shard",
        type=explained(types.shard),
        metavar="I/N",
        help="Take part I of N, from 0.",
    )
    add("--sample", type=positive_int, metavar="N", help="Try only N random clips.")
    add("--sample-seed", type=int, default=0, metavar="N", help="For other ones.")
    add(
        "--dry-run",
        action="store_true",
        help="Print the job's size and its first request, and start no engine.",
    )


def _add_pieces(group: argparse._ArgumentGroup) -> None:
    how = group.add_mutually_exclusive_group().add_argument
    how(
        "--window",
        type=explained(types.seconds),
        metavar="SECONDS",
        help="Into pieces this long.",
    )
    how("--split", choices=["shots"], help="At the cuts.")
    add = partial(group.add_argument, type=explained(types.seconds), metavar="SECONDS")
    add("--stride", help="From one window's start to the next. Default: its length.")
    add("--min-seconds", help="A shorter piece joins its neighbour. Default: 1.")
    add("--max-seconds", help="A longer shot is split evenly. Default: 60.")


def _add_questions(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--model", help="Default: Qwen3-VL with a GPU, SmolVLM2 without one.")
    prompt = group.add_mutually_exclusive_group().add_argument
    prompt(
        "--prompt",
        type=explained(prompt_text),
        action=types.Once,
        metavar="TEXT",
        help="For clips without a prompt of their own. Default: Describe this video.",
    )
    prompt(
        "--prompt-file",
        type=explained(types.prompt_file),
        action=types.Once,
        metavar="FILE",
        help="The same, from a file.",
    )
    prompt(
        "--prompt-template",
        type=explained(prompt_text),
        action=types.Once,
        metavar="TEXT",
        help="A prompt in which {name} stands for the row's cell in that column.",
    )
    prompt(
        "--questions",
        type=explained(read_questions),
        action=types.Once,
        metavar="FILE",
        help="Several prompts by name, in YAML or JSON. Each may have a schema.",
    )
    add(
        "--system-prompt",
        type=explained(prompt_text),
        action=types.Once,
        metavar="TEXT",
        help="Put before each clip.",
    )
    add(
        "--json-schema",
        type=explained(json_schema),
        action=types.Once,
        metavar="FILE|JSON",
        help="Hold answers to this schema, and store them parsed as `labels`.",
    )
    add(
        "--max-tokens",
        type=positive_int,
        default=256,
        metavar="N",
        help="The longest caption. Default: %(default)s.",
    )
    add(
        "--temperature",
        type=explained(types.not_negative),
        metavar="T",
        help="Default: 0.",
    )
    add(
        "--fps",
        type=explained(types.positive),
        metavar="N",
        help="Frames for each second.",
    )
    add(
        "--num-frames",
        type=positive_int,
        metavar="N",
        help="Frames for each clip; with --fps, the most.",
    )
    add(
        "--extra-body",
        type=explained(types.extra_body),
        action=types.Once,
        default={},
        metavar="FILE|JSON",
        help='More fields for each chat request, such as {"top_p": 0.9}.',
    )


def _add_outputs(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "-o",
        "--output",
        type=explained(types.target),
        required=True,
        help="A file, or an object in s3://, gs:// or az://. It gets a line per clip.",
    )
    add("--retry-failed", action="store_true", help="Try past failures again.")
    add(
        "--retry-truncated",
        action="store_true",
        help="Redo the captions that --max-tokens cut short.",
    )
    add(
        "--export",
        type=explained(types.export_file),
        action="append",
        default=[],
        metavar="FILE",
        help="Also write the output as .parquet, .csv or .vtt.",
    )
    add(
        "--report",
        type=explained(types.html_file),
        metavar="FILE.html",
        help="Write a page of captions beside the frames that the model saw.",
    )
    add(
        "--report-clips",
        type=positive_int,
        default=100,
        metavar="N",
        help="How many clips the page samples. Default: %(default)s.",
    )
    add(
        "--report-frames",
        type=positive_int,
        default=16,
        metavar="N",
        help="The most frames that it shows of each. Default: %(default)s.",
    )


def _add_runners(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--max-inflight",
        type=positive_int,
        metavar="N",
        help="Clips in flight for each engine. Default: 64, 128 with an FP8 KV cache, "
        "32 with --questions, and 4 on a CPU.",
    )
    add(
        "--max-inflight-mb",
        type=positive_int,
        default=2048,
        metavar="N",
        help="Their total size; a larger clip goes alone. Default: %(default)s.",
    )
    add("--preset", choices=PRESETS, help=PRESET_HELP)
    where = group.add_mutually_exclusive_group().add_argument
    where("--server", metavar="URL", help="Use a running server.")
    where("--ray", metavar="ADDRESS", help="Run on a Ray cluster, or `auto`.")
    add("--api-key", help="For --server. Default: $VLLM_API_KEY.")
    add(
        "--send-paths",
        action="store_true",
        help="With --server, send paths that it can open instead of uploading.",
    )


def cmd_init() -> list[CLISubcommand]:
    return [CaptionSubcommand()]
