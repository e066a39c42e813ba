# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A job behind `vllm replicas`."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import (
    events,
    make_clips,
    numbered,
    read_lines,
    until,
)
from tests.entrypoints.launchers.test_replicas import stop_and_check, two_replicas

from .harness import caption, captioned

pytestmark = pytest.mark.usefixtures("fake_engine")


def test_neither_a_killed_replica_nor_a_hosts_outage_fails_a_clip():
    texts = numbered("held", 30)
    make_clips(texts[0].ljust(30 << 20), *texts[1:])
    with two_replicas() as (process, port), ThreadPoolExecutor() as pool:
        first, second = events("options")
        if len(os.sched_getaffinity(0)) > 1:
            assert not set(first["cores"]) & set(second["cores"])
        arguments = ("clips", f"--server=127.0.0.1:{port}", "--max-inflight=4")
        status = pool.submit(caption, *arguments)
        try:
            until(lambda: len(events("clip")) == 8)
            assert list(Counter(e["pid"] for e in events("clip")).values()) == [4, 4]
            os.kill(first["pid"], signal.SIGKILL)
        finally:
            Path("go").touch()
        assert status.result() == 0
        assert captioned() == sorted(texts)
        until(lambda: Path("log").read_text().count("is ready") == 3)
        wait_out_outages(pool, port)
        stop_and_check(process, port, signal.SIGTERM)


def wait_out_outages(pool, port):
    urls = [f"mock://{status}.test/a.mp4" for status in (422, 502, 503)]
    for status in ("422", "502", "503"):
        Path(f"down-{status}").write_text(status)
    status = pool.submit(caption, *urls, f"--server=127.0.0.1:{port}", "-o", "far")
    until(lambda: sorted(Counter(e["host"] for e in events("host")).values())[:1] > [3])
    for down in Path().glob("down-*"):
        down.unlink()
    assert (status.result(), len(read_lines("far"))) == (0, 3)
