#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Unpack the base release as FOLDER/vllm, to measure it in our environment.

It gets `vllm bench media` and nothing else of the series. Run it with
`PYTHONPATH=FOLDER`, and give the benchmark `--size full`.

usage: make_stock.py FOLDER
"""

import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools"))

from base_release import BaseRelease  # noqa: E402
from patchset import read_series  # noqa: E402


def add_benchmark(folder: Path) -> None:
    (patch,) = (p for p in read_series(ROOT) if "vllm/benchmarks/media.py" in p.adds)
    patch.apply(ROOT, folder, prefix="vllm/")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with ZipFile(BaseRelease.pinned(ROOT).fetch("wheel")) as wheel:
        names = [name for name in wheel.namelist() if name.startswith("vllm/")]
        wheel.extractall(sys.argv[1], names)
    add_benchmark(Path(sys.argv[1]))
