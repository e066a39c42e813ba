# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Who goes next and what is skipped, on a clock that the test moves."""

from collections import Counter
from types import SimpleNamespace

import pytest

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.live import backlog as module
from vllm.entrypoints.caption.live.backlog import Backlog, Task

CAMERAS, WINDOW, MAX_DELAY = 20, 10, 30


def simulate(monkeypatch, rate, latency=0, seconds=2000):
    """The delays and skips by camera, with an engine that works through its queue."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    backlog = Backlog(MAX_DELAY, WINDOW, CAMERAS)
    backlog.open(64)
    engine, free_at = [], 0
    delays, skips = {str(n): [] for n in range(CAMERAS)}, Counter()
    for clock.now in range(seconds):
        while engine and engine[0][0] <= clock.now:
            backlog.finish(task := engine.pop(0)[1])
            delays[task.questions[0].path].append(clock.now - task.made)
        for name in delays if clock.now % WINDOW == 0 else ():
            clip = Clip(f"{name} {clock.now}", name)
            backlog.offer(name, Task([clip], made=clock.now))
        while questions := backlog.take():
            if questions[0].fault:
                skips[questions[0].path] += 1
            else:
                free_at = max(free_at, clock.now) + 1 / rate
                engine.append((free_at + latency, backlog.task_of(questions)))
    return delays, skips


@pytest.mark.parametrize("rate", [0.4, 1, 1.7])
def test_a_slow_model_is_shared_fairly_and_kept_busy(monkeypatch, rate):
    delays, skips = simulate(monkeypatch, rate)
    counts = [len(each) for each in delays.values()]
    assert max(counts) - min(counts) <= 1
    assert sum(counts) >= 0.95 * rate * 2000
    assert all(197 <= len(delays[name]) + skips[name] <= 200 for name in delays)
    assert max(max(each[5:]) for each in delays.values()) <= MAX_DELAY + 3


@pytest.mark.parametrize(("rate", "latency"), [(2.1, 0), (50, 14)])
def test_a_model_that_keeps_up_skips_nothing(monkeypatch, rate, latency):
    assert not simulate(monkeypatch, rate, latency)[1]
