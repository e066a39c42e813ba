# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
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


@pytest.fixture
def server(start_server):  # noqa: F811
    return f"--server={start_server()[1]}"
