# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Speech from espeak-ng, transcribed by the trained whisper-tiny.

whisper-tiny mishears single words of espeak-ng, so these are sentences.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import regex as re

from tests.entrypoints.launchers.harness import (
    free_port,
    is_listening,
    read_lines,
    running,
    until,
)
from vllm.entrypoints.launchers.video_defaults import Machine

from ..spoken import RATE, film, music, noise, record, talk
from .harness import OUT, caption
from .listener import chat  # noqa: F401

MODEL = "openai/whisper-tiny"
SENTENCES = [
    "Good morning everyone.",
    "Today we are going to talk about the weather.",
    "Tomorrow the sun will come back.",
    "Thank you for listening.",
    "Have a nice day.",
]
# Asked for no branch, a mirror of the Hub may name a commit that it does not hold.
OPTIONS = """
--revision=main --enforce-eager --dtype=float32 --kv-cache-memory-bytes=1000000000
--gpu-memory-utilization=0.2 --host=127.0.0.1
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def whisper():
    port, env = free_port(), os.environ | Machine.detect().env
    with running("serve", MODEL, *OPTIONS, f"--port={port}", env=env) as server:
        until(lambda: is_listening(port) or server.poll() is not None, 1800)
        yield f"http://127.0.0.1:{port}"
        server.terminate()
        server.wait()


def words(texts):
    return re.findall("[a-z]+", " ".join(texts).lower())


def in_order(lines):
    return sorted(lines, key=lambda line: line["start"])


def test_pieces_that_end_inside_words_lose_and_double_none(whisper, chat):  # noqa: F811
    samples, times = talk(SENTENCES, gaps=[0.5])
    film("a.mp4", np.r_[np.zeros(20 * RATE), samples], "-ar 48000 -ac 2")
    job = "a.mp4", "--window=3", "--prompt-template=Said: {transcript}"
    job += f"--server={chat.url}", f"--transcribe-server={whisper}"
    assert caption(*job) == 0
    lines = in_order(read_lines())
    cut = [a + 0.2 < line["end"] - 20 < b - 0.2 for line in lines for a, b in times]
    assert sum(cut) >= 2
    assert words(line["prompt"][5:] for line in lines) == words(SENTENCES)
    passages = [passage for line in lines for passage in line["transcript"]]
    span = passages[0]["start"] - 20, passages[-1]["end"] - 20
    assert span == pytest.approx((times[0][0], times[-1][1]), abs=0.25)

    OUT.write_text("".join(OUT.read_text().splitlines(True)[::2]))
    assert caption(*job) == 0
    assert in_order(read_lines()) == lines


def test_audio_is_transcribed_and_nothing_is_made_up(whisper):
    Path("in").mkdir()
    record("in/talk.mp3", talk(SENTENCES, gaps=[0.5])[0])
    others = {"silence": np.zeros(5 * RATE), "noise": noise(5), "music": music(5)}
    for name, samples in others.items():
        record(f"in/{name}.wav", samples)
    assert (
        caption("in", "--media=audio", f"--model={MODEL}", f"--server={whisper}") == 0
    )
    captions = {Path(line["path"]).stem: line["caption"] for line in read_lines()}
    assert words([captions.pop("talk")]) == words(SENTENCES)
    assert captions == dict.fromkeys(others, "")
