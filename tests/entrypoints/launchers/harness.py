# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run the commands, and watch what they and the fake servers do."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pybase64 as base64
import pytest

from vllm.entrypoints.launchers.utils.tethered import TetheredProcess

FAKE_ENGINE = Path(__file__).with_name("fake_engine")
VLLM = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main"]


@contextmanager
def running(*arguments, **options):
    process = subprocess.Popen([*VLLM, *map(str, arguments)], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def ask(port, clip, **fields):
    """A chat request for the file `clip`, or for these bytes. Returns its reply."""
    if isinstance(clip, bytes):
        url = f"data:video/mp4;base64,{base64.b64encode(clip).decode()}"
    else:
        url = Path(clip).absolute().as_uri()
    content = [{"video_url": {"url": url}}, {"text": "Hi"}]
    body = json.dumps({"messages": [{"content": content}], **fields}).encode()
    try:
        address = f"http://127.0.0.1:{port}/v1/chat/completions"
        return urllib.request.urlopen(address, body, timeout=120)
    except urllib.error.HTTPError as reply:
        return reply


def make_clips(*texts, folder="clips"):
    Path(folder).mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        Path(folder, f"{number:03}.mp4").write_text(text)
    return folder


def numbered(kind, count):
    return [f"{kind} {number}" for number in range(count)]


def read_lines(path="out.jsonl"):
    """Its whole lines, parsed."""
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def events(key):
    return [event for event in read_lines("events") if key in event]


def pretend_gpus(monkeypatch, count):
    """Give the commands that are started GPUs, an MPS and an engine, all fake."""
    monkeypatch.setenv("PYTHONPATH", str(FAKE_ENGINE), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(FAKE_ENGINE), prepend=os.pathsep)
    monkeypatch.setenv("FAKE_GPUS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    for name in ("CUDA_MPS_PIPE_DIRECTORY", "VLLM_WORKER_MULTIPROC_METHOD"):
        monkeypatch.delenv(name, raising=False)


def told_mps():
    """What the fake MPS daemons have been told."""
    return Path("told").read_text().splitlines() if Path("told").exists() else []


def engine_pids():
    return [start[key] for start in events("options") for key in ("pid", "core")]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAKE_FOLDER", str(tmp_path))


@pytest.fixture
def fake_engine(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FAKE_ENGINE), prepend=os.pathsep)


@pytest.fixture
def start_server():
    """Starts a fake server, always on the same port. Returns it and its URL."""
    port, started = free_port(), []

    def start(**env):
        command = [sys.executable, str(FAKE_ENGINE / "fake_server.py"), str(port)]
        started.append(TetheredProcess(command, env=env))
        until(lambda: is_listening(port))
        return started[-1], f"http://127.0.0.1:{port}"

    yield start
    for process in started:
        process.stop()
