# SPDX-License-Identifier: Apache-2.0
"""`vllm caption` on a GPU: its own choice of decoder and budget, and its own MPS."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from servers import VLLM

from vllm.benchmarks.media_clips import generate_clip
from vllm.platforms import current_platform

MAKE_MODEL = Path(__file__).parents[2] / "benchmarks/media/make_model.py"
CLIPS = 24
OPTIONS = """
--enforce-eager --max-model-len=2048 --max-tokens=8 --max-inflight=2
--kv-cache-memory-bytes=10G --gpu-memory-utilization=0.1
--media-io-kwargs={"video":{"min_frames":4,"max_frames":4}}
--mm-processor-kwargs={"size":{"shortest_edge":4096,"longest_edge":131072}}
""".split()  # noqa: SIM905


def started_by(process, mark):
    """By their environment, since the MPS daemon is nobody's child."""
    found = []
    for other in psutil.process_iter():
        with suppress(psutil.Error):
            if other.environ().get("TEST_MARK") == mark:
                found.append(other)
    # vLLM's processes overwrite their environment with their titles.
    return {*found, *process.children(recursive=True)}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.gpu
@pytest.mark.skipif(not current_platform.is_cuda(), reason="needs an NVIDIA GPU")
def test_a_killed_run_leaves_nothing_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEST_MARK", str(tmp_path))
    # No daemon listens there, so the command starts its own.
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    subprocess.run([sys.executable, MAKE_MODEL, "tiny", "model", "weights"], check=True)
    clip = generate_clip("1080p", tmp_path)
    Path("clips").mkdir()
    Path("clips/empty.mp4").touch()
    for number in range(CLIPS):
        shutil.copy(clip, f"clips/{number}.mp4")
    output = Path("out.jsonl")
    command = [*VLLM, "caption", "clips", "-o", output, "--model=model", *OPTIONS]

    process = psutil.Popen(command)
    try:
        while not output.exists() or output.read_text().count("\n") < 3:
            assert process.poll() is None
            time.sleep(0.01)
        process.suspend()
        started = started_by(process, str(tmp_path))
        assert any("nvidia-cuda-mps" in other.name() for other in started)
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert not list(filter(is_alive, psutil.wait_procs(started, 40)[1]))
    assert output.read_text().count("\n") < CLIPS

    assert subprocess.run([*command, "--mm-tensor-ipc=torch_shm"]).returncode == 1
    lines = list(map(json.loads, output.read_text().splitlines()))
    assert len(lines) == len({line["id"] for line in lines}) == CLIPS + 1
    (failed,) = (line for line in lines if "error" in line)
    assert "it is empty" in failed["error"]
    lines.remove(failed)
    for line in lines:
        assert line["decoder"] == "pynvvideocodec"
        assert line["timestamps"] == [round(n / 30, 3) for n in (0, 100, 199, 299)]
