# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import argparse
import json
import sys
from pathlib import Path
from typing import Any

from vllm.entrypoints.cli.serve_options import ServingSubcommand, positive_int
from vllm.entrypoints.cli.types import CLISubcommand

# The output would no longer say what was asked, or the reply could not be read.
_OWN_FIELDS = ("messages", "model", "n", "stream", "response_format")


def _json_object(text: str) -> dict[str, Any]:
    try:
        is_inline = text.lstrip().startswith(("{", "["))
        value = json.loads(text if is_inline else Path(text).read_bytes())
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{text}: {error.strerror}") from None
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"it is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("it must be a JSON object")
    return value


def _schema(text: str) -> dict[str, Any]:
    import jsonschema

    schema = _json_object(text)
    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise argparse.ArgumentTypeError(
            f"it is not a JSON Schema: at {error.json_path}, {error.message}"
        ) from None
    return schema


def _extra_body(text: str) -> dict[str, Any]:
    fields = _json_object(text)
    if taken := [name for name in _OWN_FIELDS if name in fields]:
        raise argparse.ArgumentTypeError(f"it cannot set {taken[0]}")
    return fields


def _prompt(text: str) -> str:
    if not text.strip() or text.encode(errors="replace").decode() != text:
        raise argparse.ArgumentTypeError("it is empty, or not UTF-8")
    return text


def _page(text: str) -> Path:
    if not text.lower().endswith((".html", ".htm")):
        raise argparse.ArgumentTypeError(f"{text} does not end in .html")
    return Path(text)


class CaptionSubcommand(ServingSubcommand):
    name = "caption"
    summary = (
        "Caption videos, given as files, folders, globs, URLs or manifests (text, "
        "CSV or JSONL). Run the same command again to resume."
    )
    usage = "vllm caption INPUT... -o OUT.jsonl [options]"

    def add_cli_args(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("-o", "--output", type=Path, required=True, help="Gets a line per clip.")
        add("--model", help="Default: Qwen3-VL with a GPU, SmolVLM2 without one.")
        add(
            "--prompt",
            type=_prompt,
            default="Describe this video.",
            help="For clips without a prompt of their own. Default: %(default)s",
        )
        add(
            "--max-tokens",
            type=positive_int,
            default=256,
            metavar="N",
            help="The longest caption. Default: %(default)s.",
        )
        add(
            "--json-schema",
            type=_schema,
            metavar="FILE|JSON",
            help="Hold answers to this schema, and store them parsed as `labels`.",
        )
        add(
            "--extra-body",
            type=_extra_body,
            default={},
            metavar="FILE|JSON",
            help='More fields for each chat request, such as {"temperature": 0.7}.',
        )
        add("--retry-failed", action="store_true", help="Try past failures again.")
        add(
            "--report",
            type=_page,
            metavar="FILE.html",
            help="Write a page of thumbnails beside captions.",
        )
        add(
            "--report-clips",
            type=positive_int,
            default=100,
            metavar="N",
            help="How many clips the page samples. Default: %(default)s.",
        )
        add(
            "--max-inflight",
            type=positive_int,
            metavar="N",
            help="Clips in flight for each engine. Default: 64, or 4 on a CPU.",
        )
        add(
            "--max-inflight-mb",
            type=positive_int,
            default=2048,
            metavar="N",
            help="Their total size; a larger clip goes alone. Default: %(default)s.",
        )
        where = parser.add_mutually_exclusive_group().add_argument
        where("--server", metavar="URL", help="Use a running server.")
        where("--ray", metavar="ADDRESS", help="Run on a Ray cluster, or `auto`.")
        add("--api-key", help="For --server. Default: $VLLM_API_KEY.")
        add(
            "--send-paths",
            action="store_true",
            help="With --server, send paths that it can open instead of uploading.",
        )

    @staticmethod
    def cmd(args: argparse.Namespace) -> None:
        from vllm.entrypoints.caption.command import run

        sys.exit(run(args))


def cmd_init() -> list[CLISubcommand]:
    return [CaptionSubcommand()]
