# SPDX-License-Identifier: Apache-2.0
"""Real engines with no media option, on a GPU."""

import base64
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from PIL import Image
from servers import VLLM, Server

from tests.multimodal.video_decoders.clips import data_url, encode
from vllm.platforms import current_platform

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not current_platform.is_cuda(), reason="needs an NVIDIA GPU"),
]

MAKE_MODEL = Path(__file__).parents[2] / "benchmarks/media/make_model.py"
PROGRAM = """
import sys, torch, vllm
from prometheus_client import generate_latest

llm = vllm.LLM(
    sys.argv[1], enforce_eager=True, max_model_len=4096, gpu_memory_utilization=0.1,
    kv_cache_memory_bytes=13 << 30, enable_extensible_kv_cache=False,
)
llm.generate("Hello")
assert not torch.cuda.is_initialized()
part = {"type": "video_url", "video_url": {"url": sys.stdin.read()}}
llm.chat([{"role": "user", "content": [part]}])
print(generate_latest().decode())
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default") / "model"
    subprocess.run([sys.executable, MAKE_MODEL, "tiny", folder, "weights"], check=True)
    return str(folder)


def backends(metrics):
    return set(re.findall(r'^vllm:media\S*backend="(\w+)"', metrics, re.M))


def test_a_server_decodes_on_the_gpu_within_its_share(model, tmp_path):
    command = [*VLLM, "serve", model, "--enforce-eager", "--max-model-len=4096"]
    command += ["--gpu-memory-utilization=0.1", f"--kv-cache-memory-bytes={24 << 30}"]
    with Server(command, tmp_path / "log") as server:
        server.wait_until_ready()
        Image.new("RGB", (1000, 600)).save(file := io.BytesIO(), "JPEG")
        photo = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        for kind, url in ("video_url", data_url(encode())), ("image_url", photo):
            content = [{"type": kind, kind: {"url": url}}]
            body = {"messages": [{"role": "user", "content": content}], "max_tokens": 2}
            reply = requests.post(f"{server.url}/v1/chat/completions", json=body)
            assert reply.ok, reply.text
        metrics = requests.get(f"{server.url}/metrics").text
    assert backends(metrics) >= {"nvdec", "nvjpeg"}
    (line,) = re.findall(
        "Decoding .* on the GPU, in .*", (tmp_path / "log").read_text()
    )
    print(line)
    assert "video and JPEGs" in line and "Items stay on the GPU" in line
    assert int(re.search(r"in (\d+) MiB", line)[1]) <= 24 * 1024 / 10


def test_a_program_starts_cuda_only_for_its_first_clip(model):
    command = [sys.executable, "-P", "-c", PROGRAM, model]
    clip = data_url(encode())
    done = subprocess.run(command, input=clip, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "nvdec" in backends(done.stdout)
