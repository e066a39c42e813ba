# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run `vllm caption` in this process, until the test stops it as Ctrl-C would."""

import os
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.entrypoints.caption.live.watcher import watcher
from tests.entrypoints.launchers.harness import read_lines, until

from .harness import caption


@pytest.fixture
def model(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with watcher() as server:
        yield server


def caption_during(script, *arguments):
    """Returns the lines. The job runs on this thread, and `script` on another."""
    ended = threading.Event()

    def wait(condition):
        until(lambda: ended.is_set() or condition(read_lines()))
        assert not ended.is_set(), "the job has ended"

    def run():
        try:
            until(lambda: ended.is_set() or os.path.exists("out.jsonl"))
            script(wait)
        finally:
            if not ended.is_set():
                os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1) as aside, pytest.raises(SystemExit) as stop:
        scripted = aside.submit(run)
        try:
            caption(*arguments)
        finally:
            ended.set()
    scripted.result()
    assert stop.value.code == 130
    return read_lines()


def having(lines, field="caption", **values):
    """The lines with the field and these values, in the order of their times."""
    found = [x for x in lines if field in x and values.items() <= x.items()]
    return sorted(found, key=lambda x: (x.get("start_utc", ""), x.get("start", 0)))
