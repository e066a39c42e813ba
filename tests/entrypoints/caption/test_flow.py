# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio
import threading
from contextlib import aclosing, closing
from itertools import count
from queue import SimpleQueue

import pytest

from vllm.entrypoints.caption.job.flow import Merged, read_aside


def test_a_stream_that_waits_holds_up_no_other():
    go = threading.Event()

    def slow():
        assert go.wait(60)
        yield "slow"

    def streams():
        yield slow()
        yield "ab"
        assert go.wait(60)
        yield "c"

    merged = Merged(streams(), 2, 8)
    assert [next(merged), next(merged)] == ["a", "b"]
    go.set()
    assert sorted(merged) == ["c", "slow"]


def test_it_runs_ahead_at_once_but_only_so_far_and_closing_ends_it():
    taken, has_ended = SimpleQueue(), threading.Event()

    def endless():
        try:
            for number in count():
                taken.put(number)
                yield number
        finally:
            has_ended.set()

    with closing(Merged((endless() for _ in "a"), 1, 5)) as merged:
        assert [taken.get(timeout=60) for _ in range(6)] == list(range(6))
        assert next(merged) == 0
        assert taken.get(timeout=60) == 6
    assert has_ended.wait(60) and taken.empty() and list(merged) == []


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_failure_comes_after_what_was_begun(is_inner):
    def failing(item):
        yield item
        raise KeyError("why")

    merged = Merged([failing("a")] if is_inner else failing("a"), 3, 8)
    assert next(merged) == "a"
    with pytest.raises(KeyError, match="why"):
        next(merged)


def test_an_event_loop_goes_on_while_a_stream_waits():
    go, taken = threading.Event(), []

    def stream():
        for number in count():
            assert go.wait(60)
            taken.append(number)
            yield number

    async def main():
        asyncio.get_running_loop().call_later(0.01, go.set)
        async with aclosing(read_aside(stream())) as items:
            return await anext(items), await anext(items)

    assert asyncio.run(main()) == (0, 1) and taken == [0, 1]
