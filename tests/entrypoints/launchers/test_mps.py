# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Against a stand-in for the control program, which notes what it is told."""

import subprocess
import sys
from pathlib import Path

import pytest

from vllm.entrypoints.launchers.utils.mps import cuda_mps

from .harness import pretend_gpus, told_mps, until


@pytest.fixture(autouse=True)
def control(monkeypatch):
    pretend_gpus(monkeypatch, 2)


def test_a_daemon_is_started_and_stopped():
    with cuda_mps(["GPU-a", "GPU-b"]) as env:
        assert Path(env["CUDA_MPS_PIPE_DIRECTORY"], "daemon").exists()
        assert env["CUDA_VISIBLE_DEVICES"] == "GPU-a,GPU-b"
    assert told_mps() == ["start GPU-a,GPU-b", "quit GPU-a,GPU-b"]
    assert not Path(env["CUDA_MPS_PIPE_DIRECTORY"]).exists()


def test_daemons_keep_their_logs_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_MPS_LOG_DIRECTORY", str(tmp_path))
    with cuda_mps(["GPU-a"]) as first, cuda_mps(["GPU-b"]) as second:
        logs = [Path(env["CUDA_MPS_LOG_DIRECTORY"]) for env in (first, second)]
    assert logs == sorted(tmp_path.glob("GPU-*"))


def test_clients_run_without_a_daemon_that_does_not_start(monkeypatch):
    monkeypatch.setenv("FAKE_NO_MPS", "1")
    with cuda_mps(["GPU-a"]) as env:
        assert env == {}


def test_a_running_daemon_is_used_and_left():
    Path("daemon").touch()
    with cuda_mps(["GPU-a"]) as env:
        assert env == {}
    assert told_mps() == []


def test_the_daemon_is_stopped_when_its_owner_and_its_children_are_killed():
    script = f"""
import os, psutil
from {cuda_mps.__module__} import cuda_mps
with cuda_mps(["GPU-a"]):
    for child in psutil.Process().children():
        child.kill()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    until(lambda: told_mps() == ["start GPU-a", "quit GPU-a"], 30)
