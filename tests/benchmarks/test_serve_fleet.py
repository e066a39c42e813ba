# SPDX-License-Identifier: Apache-2.0
"""When the fleet's benchmark starts and stops its servers."""

import argparse
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks/media"


@pytest.mark.parametrize(
    ("one_at_a_time", "ready_by_turn"),
    [
        (False, {"ours": {"ours", "stock"}, "stock": {"ours", "stock"}}),
        (True, {"ours": {"ours"}, "stock": {"stock"}}),
    ],
)
def test_no_server_is_timed_while_one_starts(monkeypatch, one_at_a_time, ready_by_turn):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import serve_fleet

    running, ready = set(), set()

    @contextmanager
    def start(name, *_):
        running.add(name)
        yield SimpleNamespace(wait_until_ready=lambda _: ready.add(name))
        running.remove(name)
        ready.remove(name)

    monkeypatch.setattr(serve_fleet, "start", start)
    args = argparse.Namespace(stock=Path("s"), other=None, one_at_a_time=one_at_a_time)
    seen = {}
    with closing(serve_fleet.ready_servers(args, Path())) as servers:
        for name, _ in servers:
            assert running == ready
            seen[name] = set(ready)
    assert (seen, running) == (ready_by_turn, set())
