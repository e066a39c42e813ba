# SPDX-License-Identifier: Apache-2.0
"""Trained models on a GPU: what they say does not depend on the decoder."""

import io
import json
import re
import subprocess
from contextlib import contextmanager

import av
import demo
import openai
import pytest
from servers import VLLM, Server

from vllm.platforms import current_platform

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not current_platform.is_cuda(), reason="needs an NVIDIA GPU"),
]
ENGINE = [
    "--enforce-eager",
    "--gpu-memory-utilization=0.05",
    # Or the second decoder's answer would come from the first one's frames.
    "--no-enable-prefix-caching",
    "--mm-processor-cache-gb=0",
]
SUBJECTS = {
    "bigbuckbunny.mp4": {"rabbit", "bunny"},
    "carphone_pristine.mp4": {"man"},
    "bikes.mp4": {"street", "city", "bicycle", "bike", "car", "road"},
}


@contextmanager
def serving(arguments, folder):
    with Server([*VLLM, "serve", *arguments, *ENGINE], folder / "log") as server:
        server.wait_until_ready()
        yield server.url


def captions(url, backend, output):
    command = [*VLLM, "caption", *map(demo.sample_clip, SUBJECTS), "-o", output]
    # One at a time, since a batch's shape changes the rounding.
    command += ["--server", url, "--max-inflight=1", "--max-tokens=60"]
    body = {"media_io_kwargs": {"video": {"backend": backend}}}
    command += ["--prompt=Describe this video.", "--extra-body", json.dumps(body)]
    subprocess.run([*command, "--temperature=0"], check=True)
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert {row["decoder"] for row in rows} == {backend}
    return {row["path"].rpartition("/")[2]: row["caption"] for row in rows}


def test_smolvlm2_says_the_same_after_nvdec_and_the_cpu(tmp_path):
    video = {"video": {"backend": "nvdec", "num_frames": 8}}
    arguments = [*demo.ON_CPU[:3], f"--media-io-kwargs={json.dumps(video)}"]
    arguments += ["--mm-ipc-gpu-memory-gb=1", "--trust-request-mm-kwargs"]
    arguments += ["--kv-cache-memory-bytes=6G"]
    with serving(arguments, tmp_path) as url:
        nvdec = captions(url, "nvdec", tmp_path / "nvdec.jsonl")
        cpu = captions(url, "pyav", tmp_path / "cpu.jsonl")
    print(json.dumps({"nvdec": nvdec, "cpu": cpu}, indent=1))
    assert nvdec == cpu
    for clip, words in SUBJECTS.items():
        assert words & set(re.findall("[a-z]+", nvdec[clip].lower())), nvdec[clip]


def as_aac(wav):
    packed = io.BytesIO()
    with av.open(io.BytesIO(wav)) as source, av.open(packed, "w", "mp4") as output:
        stream = output.add_stream("aac", 44100)
        for frame in (*source.decode(audio=0), None):
            output.mux(stream.encode(frame))
    return packed.getvalue()


def test_whisper_transcribes_speech(tmp_path):
    model, spoken = "openai/whisper-tiny", tmp_path / "spoken.wav"
    # whisper-tiny mishears most of what espeak-ng says, but not numbers.
    numbers = dict(zip("12345", ("one", "two", "three", "four", "five")))
    command = ["espeak-ng", "-v", "en-us", "-s", "140", "-w", spoken]
    subprocess.run([*command, " ".join(numbers.values())], check=True)
    arguments = [model, "--revision=main", "--kv-cache-memory-bytes=1G"]
    with serving(arguments, tmp_path) as url:
        audio = openai.OpenAI(base_url=f"{url}/v1", api_key="none").audio
        for data in (spoken.read_bytes(), as_aac(spoken.read_bytes())):
            text = audio.transcriptions.create(
                model=model, file=data, language="en", temperature=0
            ).text
            print(text)
            heard = re.findall(r"[a-z]+|\d", text.lower())
            assert [numbers.get(word, word) for word in heard] == [*numbers.values()]
