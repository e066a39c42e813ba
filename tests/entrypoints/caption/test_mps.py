# SPDX-License-Identifier: Apache-2.0
"""Against a stand-in for the control program, which notes what it is told."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from vllm.entrypoints.launchers.utils.mps import cuda_mps

from .harness import until

CONTROL = """#!/bin/sh
daemon=${CUDA_MPS_PIPE_DIRECTORY:-$FAKE_FOLDER}/daemon
if [ "$1" = -d ]; then
  touch "$daemon"; echo "start $CUDA_VISIBLE_DEVICES" >>"$FAKE_FOLDER/told"
elif [ ! -e "$daemon" ]; then
  echo "Cannot find MPS control daemon process" >&2; exit 1
elif [ "$(cat)" = quit ]; then
  echo quit >>"$FAKE_FOLDER/told"
fi
"""


@pytest.fixture(autouse=True)
def control(tmp_path, monkeypatch):
    Path("nvidia-cuda-mps-control").write_text(CONTROL)
    Path("nvidia-cuda-mps-control").chmod(0o755)
    Path("told").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_MPS_PIPE_DIRECTORY", raising=False)


def test_a_daemon_is_started_and_stopped():
    with cuda_mps(["GPU-a", "GPU-b"]) as env:
        assert Path(env["CUDA_MPS_PIPE_DIRECTORY"], "daemon").exists()
        assert env["CUDA_VISIBLE_DEVICES"] == "GPU-a,GPU-b"
    assert Path("told").read_text() == "start GPU-a,GPU-b\nquit\n"


def test_a_running_daemon_is_used_and_left():
    Path("daemon").touch()
    with cuda_mps(["GPU-a"]) as env:
        assert env == {}
    assert Path("told").read_text() == ""


def test_the_daemon_is_stopped_when_its_owner_is_killed():
    script = f"""
import os
from {cuda_mps.__module__} import cuda_mps
with cuda_mps(["GPU-a"]):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    until(lambda: Path("told").read_text() == "start GPU-a\nquit\n", 30)
