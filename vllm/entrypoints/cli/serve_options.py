# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Subcommands that start `vllm serve` in other processes, and take its options."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

import regex as re

from vllm.entrypoints.cli.types import CLISubcommand
from vllm.entrypoints.launchers.video_defaults import ServeOptions

if TYPE_CHECKING:
    from vllm.utils.argparse_utils import FlexibleArgumentParser

# These choose how a server is reached, which is the subcommand's business.
_RESERVED = (
    *("host", "port", "uds", "headless", "grpc", "grpc_port"),
    *("ssl_certfile", "ssl_keyfile"),
)


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _parse_serve_options(
    prog: str, argv: list[str], takes_short_forms: bool = True
) -> tuple[ServeOptions, list[str]]:
    """The options that `argv` sets, and the words that belong to none."""
    from vllm import platforms

    # A Ray driver may have no device, and the parser's defaults need one.
    if platforms.current_platform.is_unspecified():
        from vllm.platforms.cpu import CpuPlatform

        platforms.current_platform = CpuPlatform()

    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    words: list[str] = []

    class Parser(FlexibleArgumentParser):
        def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
            namespace, rest = super().parse_known_args(args, namespace)
            words.extend(word for word in rest if not _is_option(word))
            return namespace, list(filter(_is_option, rest))

    parser = make_arg_parser(Parser(prog=prog, usage=argparse.SUPPRESS))
    for action in parser._actions:
        if action.option_strings:
            action.default = argparse.SUPPRESS
    for word in () if takes_short_forms else argv:
        name = re.split("[=.]", word)[0]
        if re.fullmatch("--[a-z]+", name) and name not in parser._option_string_actions:
            parser.error(f"unrecognized arguments: {name}. See `{prog} --help`")
    options = vars(parser.parse_args(argv))
    first = options.pop("model_tag")
    return options, [first, *words] if first else words


class ServingSubcommand(CLISubcommand):
    """A subcommand that takes the options of `vllm serve` beside its own.

    `cmd` gets `args.words`, the positionals, and `args.serve_options`. `main` runs it
    without importing the engine, which takes many seconds and much memory, unless an
    option of `vllm serve` has to be parsed.
    """

    summary: str
    usage: str
    epilog = ""
    takes_short_forms = True
    """Whether one word, such as `--limit`, may stand for an option that begins so."""

    def add_cli_args(self, parser: argparse.ArgumentParser) -> None:
        raise NotImplementedError

    def subparser_init(
        self, subparsers: argparse._SubParsersAction
    ) -> "FlexibleArgumentParser":
        parser = subparsers.add_parser(self.name, help=self.summary, usage=self.usage)
        parser.add_argument("words", nargs="*")
        parser.set_defaults(serve_options={})
        self.add_cli_args(parser)
        return parser

    def parse(self, argv: list[str]) -> argparse.Namespace:
        parser = argparse.ArgumentParser(
            prog=f"vllm {self.name}",
            usage=self.usage,
            description=self.summary,
            epilog=self.epilog
            + "Other options go to the engine. See `vllm serve --help`.",
            formatter_class=(
                argparse.RawDescriptionHelpFormatter
                if self.epilog
                else argparse.HelpFormatter
            ),
            allow_abbrev=False,
        )
        self.add_cli_args(parser)
        end = argv.index("--") if "--" in argv else len(argv)

        def dashed(word: str) -> str:
            name, equals, value = word.partition("=")
            name = name.replace("_", "-")
            is_own = name in parser._option_string_actions
            return name + equals + value if is_own else word

        args, words = parser.parse_known_args(list(map(dashed, argv[:end])))
        args.serve_options = {}
        if any(map(_is_option, words)):
            args.serve_options, words = _parse_serve_options(
                parser.prog, words, self.takes_short_forms
            )
        args.words = words + argv[end + 1 :]
        for name in _RESERVED:
            if name in args.serve_options:
                parser.error(f"--{name.replace('_', '-')} cannot be used here")
        return args

    def main(self) -> None:
        self.cmd(self.parse(sys.argv[2:]))
