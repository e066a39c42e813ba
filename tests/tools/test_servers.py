# SPDX-License-Identifier: Apache-2.0
"""The benchmarks' MPS daemon, against a stand-in for the control program."""

import os
import subprocess
import sys
from pathlib import Path

import servers

CONTROL = '#!/bin/sh\necho "${1:-$(cat)}" >>told\n'
TERMINATED = """
import pathlib, signal, servers
with servers.mps(pathlib.Path.cwd()):
    signal.raise_signal(signal.SIGTERM)
"""


def test_a_terminated_benchmark_quits_its_daemon(tmp_path, monkeypatch):
    control = tmp_path / "nvidia-cuda-mps-control"
    control.write_text(CONTROL)
    control.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(servers.__file__).parent))
    assert subprocess.run([sys.executable, "-c", TERMINATED], cwd=tmp_path).returncode
    assert (tmp_path / "told").read_text().split() == ["-d", "quit"]
