# SPDX-License-Identifier: Apache-2.0
import os
import sys

import pytest

from vllm.entrypoints.caption.runners import client
from vllm.entrypoints.launchers.utils.tethered import TetheredProcess

from .harness import FAKE_ENGINE, free_port, is_listening, until


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAKE_FOLDER", str(tmp_path))
    monkeypatch.setattr(client, "_PAUSE_SECONDS", 0.05)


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


@pytest.fixture
def server(start_server):
    return f"--server={start_server()[1]}"
