# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import argparse

from vllm.benchmarks import media
from vllm.entrypoints.cli.benchmark.base import BenchmarkSubcommandBase


class BenchmarkMediaSubcommand(BenchmarkSubcommandBase):
    name = "media"
    help = "Benchmark media decoding: clips/s, latency, CPU time and GPU memory."

    @classmethod
    def add_cli_args(cls, parser: argparse.ArgumentParser) -> None:
        media.add_cli_args(parser)

    @staticmethod
    def cmd(args: argparse.Namespace) -> None:
        media.main(args)
