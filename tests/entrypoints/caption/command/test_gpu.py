# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm caption` on a GPU: its own choice of decoder and budget, and its own MPS."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.entrypoints.launchers.harness import VLLM, alive, read_lines, until
from vllm.benchmarks.media_clips import generate_clip
from vllm.entrypoints.launchers.clip_transport import WHERE_USEFUL, with_clip_transport
from vllm.entrypoints.launchers.utils.mps import cuda_mps
from vllm.entrypoints.launchers.video_defaults import Machine
from vllm.platforms import current_platform

from .harness import OUT

MAKE_MODEL = Path(__file__).parents[4] / "benchmarks/media/make_model.py"
CLIPS = 24
OPTIONS = """
--enforce-eager --max-model-len=2048 --max-tokens=8 --max-inflight=2
--kv-cache-memory-bytes=10G --gpu-memory-utilization=0.1
--num-frames=4
--mm-processor-kwargs={"size":{"shortest_edge":4096,"longest_edge":131072}}
""".split()  # noqa: SIM905

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not current_platform.is_cuda(), reason="needs an NVIDIA GPU"),
]


def name_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.name()
    return ""


def started_by(process, mark):
    """By their environment, since the MPS daemon is nobody's child."""
    found = []
    for other in psutil.process_iter():
        with suppress(psutil.Error):
            if other.environ().get("TEST_MARK") == mark:
                found.append(other)
    # vLLM's processes overwrite their environment with their titles.
    return {*found, *process.children(recursive=True)}


def test_cuda_ipc_works_under_our_mps_and_the_daemon_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_MARK", str(tmp_path))
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    machine = Machine.detect()
    with cuda_mps(machine.gpus[:1]) as env:
        given = asyncio.run(with_clip_transport({"model": "m"}, machine, env))
        assert given["mm_tensor_ipc"] == WHERE_USEFUL
        # A daemon starts its server for the first client.
        servers = subprocess.check_output(
            "nvidia-cuda-mps-control", input=b"get_server_list\n", env=os.environ | env
        )
        assert servers.strip().isdigit()
        started = started_by(psutil.Process(), str(tmp_path))
        daemons = [p.pid for p in started if "nvidia-cuda-mps" in name_of(p)]
        assert daemons
    until(lambda: not alive(daemons), 40)


def test_a_killed_run_leaves_nothing_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_MARK", str(tmp_path))
    # No daemon listens there, so the command starts its own.
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    subprocess.run([sys.executable, MAKE_MODEL, "tiny", "model", "weights"], check=True)
    clip = generate_clip("1080p", tmp_path)
    Path("clips").mkdir()
    Path("clips/empty.mp4").touch()
    for number in range(CLIPS):
        shutil.copy(clip, f"clips/{number}.mp4")
    command = [*VLLM, "caption", "clips", "-o", OUT, "--model=model", *OPTIONS]

    process = psutil.Popen(command)
    try:
        until(lambda: len(read_lines()) >= 3 or process.poll() is not None, 900)
        assert process.poll() is None
        process.suspend()
        started = started_by(process, str(tmp_path))
        assert any("nvidia-cuda-mps" in name_of(other) for other in started)
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not alive(other.pid for other in started), 40)
    assert len(read_lines()) < CLIPS
    assert "'mm_tensor_ipc': 'torch_shm'" in Path(f"{OUT}.log").read_text()

    assert subprocess.run([*command, "--mm-tensor-ipc=direct_rpc"]).returncode == 1
    lines = read_lines()
    assert len(lines) == len({line["id"] for line in lines}) == CLIPS + 1
    (failed,) = (line for line in lines if "error" in line)
    assert "it is empty" in failed["error"]
    lines.remove(failed)
    for line in lines:
        assert line["decoder"] == "nvdec"
        assert line["timestamps"] == [round(n / 30, 3) for n in (0, 100, 199, 299)]
