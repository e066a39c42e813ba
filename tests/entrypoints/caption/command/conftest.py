# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import signal

import pytest

from tests.entrypoints.launchers.harness import (  # noqa: F401
    fake_engine,
    in_own_folder,
    start_server,
)
from vllm.entrypoints.caption.runners import client


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "_PAUSE_SECONDS", 0.05)


@pytest.fixture(autouse=True)
def interruptible():
    """Let SIGINT stop a job, here or in a child. Background shell jobs ignore it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def server(start_server):  # noqa: F811
    return f"--server={start_server()[1]}"
