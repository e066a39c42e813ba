# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import argparse
import gc
import sys

from vllm.entrypoints.caption.command.options import add_options
from vllm.entrypoints.caption.job.limits import raise_own_limits
from vllm.entrypoints.cli.serve_options import ServingSubcommand
from vllm.entrypoints.cli.types import CLISubcommand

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
        add_options(parser)

    @staticmethod
    def cmd(args: argparse.Namespace) -> None:
        from vllm.entrypoints.caption.command.run import run

        raise_own_limits()
        # Collections, and above all the one at exit, then skip PyTorch's objects.
        gc.freeze()
        sys.exit(run(args))


def cmd_init() -> list[CLISubcommand]:
    return [CaptionSubcommand()]
