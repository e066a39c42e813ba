# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import argparse
import signal
import sys

from vllm.entrypoints.cli.serve_options import ServingSubcommand, positive_int
from vllm.entrypoints.cli.types import CLISubcommand
from vllm.entrypoints.launchers.presets import PRESET_HELP, PRESETS
from vllm.logger import configure_logging_from_args


class ReplicasSubcommand(ServingSubcommand):
    name = "replicas"
    summary = "Serve a video model with one replica per GPU, behind nginx."
    usage = "vllm replicas [MODEL] [options]"

    def add_cli_args(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--host", default="127.0.0.1", help="nginx's. Default: %(default)s.")
        add("--port", type=positive_int, default=8000, help="Default: %(default)s.")
        add(
            "--replicas",
            type=positive_int,
            metavar="N",
            help="Default: as many as the visible GPUs hold, or one on the CPU.",
        )
        add("--preset", choices=PRESETS, help=PRESET_HELP)

    @staticmethod
    def cmd(args: argparse.Namespace) -> None:
        from vllm.entrypoints.launchers.replicas import LaunchError, run_replicas
        from vllm.entrypoints.launchers.utils.signals import exit_on_signals

        if len(args.words) > 1:
            sys.exit(f"error: Name one model, not {' and '.join(args.words)}")
        configure_logging_from_args(args)
        given = args.serve_options | ({"model": args.words[0]} if args.words else {})
        try:
            with exit_on_signals(signal.SIGINT, signal.SIGTERM):
                run_replicas(given, args.host, args.port, args.replicas, args.preset)
        except LaunchError as error:
            sys.exit(f"error: {error}")


def cmd_init() -> list[CLISubcommand]:
    return [ReplicasSubcommand()]
