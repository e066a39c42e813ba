# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A lease that only a reference cycle holds ends once the arena is idle."""

import gc

import pytest

from vllm.multimodal.gpu import arena as frame_arena
from vllm.multimodal.gpu.collect import collect_when_idle

from ..waiting import until
from .test_arena import CPU, arena_of


@pytest.fixture(autouse=True)
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def arena_with_a_lost_lease(num_bytes):
    collect_when_idle(arena := arena_of(num_bytes))
    cycle = [arena.allocate((1,), CPU)]
    cycle.append(cycle)
    return arena


def test_a_lease_in_a_reference_cycle_is_collected_once_the_arena_is_idle(monkeypatch):
    monkeypatch.setattr(frame_arena, "_keep_sweeping", lambda _: None)
    arena = arena_with_a_lost_lease(1024)
    for _ in range(3):
        arena.allocate((1,), CPU)
        arena.sweep()
        assert arena.leased_bytes == 512
    arena.sweep()
    assert arena.leased_bytes == 0


def test_an_arena_sweeps_itself(monkeypatch):
    monkeypatch.setattr(frame_arena, "_SWEEP_SECONDS", 0.01)
    arena = arena_with_a_lost_lease(512)
    until(lambda: arena.leased_bytes == 0)
