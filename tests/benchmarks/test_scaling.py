# SPDX-License-Identifier: Apache-2.0
"""The scaling command, with real nginx, fake GPUs and replicas that only wait."""

import json
import os
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MOCKS = ROOT / "tests/entrypoints/launchers/fake_engine"
REPORT = runpy.run_path(str(ROOT / "benchmarks/media/scaling_report.py"))


@pytest.mark.slow_test
def test_one_command_measures_each_count_and_labels_its_projection(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.mp4").write_text(name)
    env = {
        "PYTHONPATH": str(MOCKS),
        "PATH": f"{MOCKS}{os.pathsep}{os.environ['PATH']}",
        "FAKE_FOLDER": str(tmp_path),
        "FAKE_GPUS": "1",
        "FAKE_SECONDS": "0.1",
        "CUDA_VISIBLE_DEVICES": "4,6",
        "VLLM_TARGET_DEVICE": "cpu",
    }
    output = tmp_path / "out/scaling.json"
    command = [sys.executable, ROOT / "benchmarks/media/scaling.py", "--model=m"]
    command += [f"--output={output}", f"--clips={tmp_path}", "--rounds=4"]
    subprocess.run([*command, "--concurrency=2"], env=os.environ | env, check=True)

    starts = list(map(json.loads, (tmp_path / "events").read_text().splitlines()))
    gpus = sorted(start["env"]["CUDA_VISIBLE_DEVICES"] for start in starts)
    assert gpus == ["GPU-4", "GPU-4", "GPU-6"]
    rows = json.loads(output.read_text())["results"]
    assert [(row["gpus"], row["clips"]) for row in rows] == [(1, 12), (2, 24)]
    for row in rows:
        # A mock waits at least 0.05 s.
        assert 0.05 <= row["median_s"] <= row["p99_s"]
        assert 0 < row["clips_per_s"] <= 2 * row["replicas"] / 0.05
    table = output.with_suffix(".md").read_text()
    assert (table.count("| Measured |"), table.count("| Projected | 8 |")) == (2, 1)
    assert output.with_suffix(".png").exists() == bool(find_spec("matplotlib"))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(1, 1, 10), (2, 2, 19)], (76, 22.8)),
        # A second replica on the same GPU says nothing about a second GPU.
        ([(1, 1, 10), (1, 2, 11)], (80, 24)),
        ([(1, 2, 11)], None),
        ([(1, 1, 10), (8, 8, 70)], None),
    ],
)
def test_only_a_node_that_was_not_measured_is_projected(runs, expected):
    same = {"cpu_ms_per_clip": 300, "resident_gib": 10}
    rows = [dict(zip(("gpus", "replicas", "clips_per_s"), run), **same) for run in runs]
    row = REPORT["projection"](rows)
    assert (row and (row["clips_per_s"], row["busy_cores"])) == expected
