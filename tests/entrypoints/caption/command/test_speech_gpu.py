# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The speech engine and the captioning engine, both on one GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import VLLM, read_lines
from vllm.platforms import current_platform

from ..spoken import record, talk
from .harness import OUT
from .test_gpu import MAKE_MODEL
from .test_whisper import MODEL, SENTENCES, in_order, words

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not current_platform.is_cuda(), reason="needs an NVIDIA GPU"),
]


def test_both_engines_start_with_their_default_shares():
    subprocess.run([sys.executable, MAKE_MODEL, "tiny", "model", "weights"], check=True)
    pictures = "testsrc=size=320x240:rate=10,format=yuv420p"
    record("a.mp4", talk(SENTENCES, gaps=[0.5])[0], pictures=pictures)
    command = [*VLLM, "caption", "a.mp4", "-o", OUT, "--window=3", "--summarize"]
    command += ["--model=model", "--enforce-eager", "--max-model-len=2048"]
    command += ["--max-tokens=8", "--num-frames=4", f"--transcribe={MODEL}"]
    command += [f"--transcribe-options={json.dumps({'revision': 'main'})}"]
    first = os.getenv("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": first}
    subprocess.run(command, env=env, check=True, timeout=1500)
    *pieces, summary = read_lines()
    passages = [p["text"] for line in in_order(pieces) for p in line["transcript"]]
    assert words(passages) == words(SENTENCES)
    assert summary["summarizes"] == len(pieces)
    for log in (f"{OUT}.log", f"{OUT}.speech.log"):
        assert "'gpu_memory_utilization': 0." in Path(log).read_text()
