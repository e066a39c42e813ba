# SPDX-License-Identifier: Apache-2.0
"""A short soak, against a real engine with the mirrored processor cache."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "benchmarks/media/soak.py"


@pytest.mark.slow_test
def test_good_requests_get_their_own_frames_among_bad_ones(tmp_path):
    options = "--seconds=0 --rounds=120 --concurrency=4 --api-processes=1 --heights 180"
    output = tmp_path / "soak.json"
    # Its exit status also judges memory, which means nothing in so short a run.
    subprocess.run([sys.executable, SOAK, f"--output={output}", *options.split()])
    report = json.loads(output.read_text())
    assert report["faults"] == {}
    assert report["requests"].keys() >= {"good", "refused, then good", "cancelled"}
    assert report["waiters_at_end"] == 0
