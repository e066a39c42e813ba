# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
from contextlib import closing
from pathlib import Path

import pytest

from vllm.entrypoints.launchers.private_server import PrivateServer

from .harness import alive, engine_pids, events, until

pytestmark = pytest.mark.usefixtures("fake_engine")


@pytest.mark.parametrize("rust", ["1", "auto"])
def test_it_has_the_python_front_end_and_leaves_nothing(monkeypatch, rust):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", rust)
    with closing(PrivateServer({"model": "m"}, {})) as server:
        server.start()
        (start,) = until(lambda: events("options"))
        assert start["options"] == {"model": "m", "uds": str(server.socket)}
        assert start["rust"] == "0"
        assert server.socket.parent.stat().st_mode & 0o777 == 0o700
    until(lambda: not alive(engine_pids()), 30)
    assert not server.socket.parent.exists()


def test_its_last_words_name_the_cause():
    with closing(PrivateServer({"model": "missing"}, {}, Path("log"))) as server:
        server.start()
        until(lambda: not server.is_running())
        assert server.last_words() == "OSError: there is no such model"
