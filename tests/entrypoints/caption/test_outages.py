# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A host of media that is down fails no clip at once, and holds up no others."""

import asyncio
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import (  # noqa: F401
    events,
    in_own_folder,
    start_server,
)
from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.spec import make_job
from vllm.entrypoints.caption.runners import client, dispatch, outages
from vllm.entrypoints.caption.runners.dispatch import caption_all
from vllm.entrypoints.caption.runners.engines import ServerRunner
from vllm.entrypoints.caption.runners.in_flight import InFlight

# ruff: noqa: F811

# For a web server, for a storage that fails, and for one that is busy.
pytestmark = pytest.mark.parametrize("status", [422, 502, 503])


@pytest.fixture
def run(start_server, monkeypatch, status):
    """Captions `mock://` clips while the host `down` is down. Gives their results."""
    monkeypatch.setattr(client, "_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(client, "_BUSY_IN_PLACE_SECONDS", 0)
    Path("down-down").write_text(str(status))
    runner = ServerRunner(start_server()[1], None, None, InFlight(4, 1 << 40), False)

    def run_(names, watch=lambda record: None):
        results = {}

        def write(record):
            assert record.id not in results
            results[record.id] = record.error
            watch(record)

        clips = (Clip(name, "mock://" + name.replace("/", ".test/")) for name in names)
        asyncio.run(caption_all(runner, make_job(), ([c] for c in clips), write))
        return results

    return run_


def be_impatient(monkeypatch):
    for name in ("_HOST_PATIENCE_SECONDS", "_BUSY_PATIENCE_SECONDS"):
        monkeypatch.setattr(client, name, 0.3)
    monkeypatch.setattr(dispatch, "_MOST_WAITING", 32)


def asked(host):
    return sum(event["host"] == host for event in events("host"))


def test_other_clips_go_on_during_a_short_outage(run):
    names = [f"{host}/{number}" for host in ("down", "up") for number in range(30)]

    def end_it(record):
        if record.id == "up/29":
            Path("down-down").unlink()

    results = run([*names, "up/gone"], end_it)
    assert results == dict.fromkeys(names) | {"up/gone": "There is no such file."}
    assert asked("up") == 31


def test_a_dead_hosts_clips_fail_without_each_being_tried(run, monkeypatch):
    be_impatient(monkeypatch)
    results = run([*(f"down/{number}" for number in range(3000)), "up/0"])
    assert results.pop("up/0") is None and len(results) == 3000
    assert all(error.endswith("The host is down.") for error in results.values())
    assert asked("down") < 500


def test_a_dead_host_that_comes_back_is_noticed(run, monkeypatch):
    be_impatient(monkeypatch)

    def revive(record):
        if "not tried" in str(record.error) and Path("down-down").exists():
            Path("down-down").unlink()
            monkeypatch.setattr(outages, "_RECHECK_SECONDS", 0)

    results = run((f"down/{number}" for number in range(200)), revive)
    assert results["down/199"] is None and any(results.values())
