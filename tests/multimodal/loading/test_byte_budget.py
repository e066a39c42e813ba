# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio

import pytest

from vllm.multimodal.loading.byte_budget import ByteBudget, Claim
from vllm.multimodal.loading.context import MediaContext, using
from vllm.multimodal.loading.waits import MediaBusyError
from vllm.multimodal.media import MediaConnector, VideoMediaIO

from ..sources.site import site  # noqa: F401
from ..video_decoders.clips import encode

# ruff: noqa: F811


async def is_waiting(task):
    return not (await asyncio.wait([task], timeout=0.05))[0]


@pytest.mark.asyncio
async def test_large_items_wait_in_order_and_small_ones_pass():
    budget = ByteBudget(6400)
    first, huge, last, small = (Claim(budget) for _ in range(4))
    with huge, last, small:
        with first:
            await first.take(1000)
            takes = [asyncio.create_task(huge.take(10**9))]
            takes.append(asyncio.create_task(last.take(200)))
            await small.take(100)
            assert await is_waiting(takes[0]) and await is_waiting(takes[1])
        await takes[0]
        assert budget.used_bytes == 1600 + 100 and await is_waiting(takes[1])
        huge.give_back(200)
        await takes[1]
    assert budget.used_bytes == 0


@pytest.mark.asyncio
async def test_one_that_leaves_the_line_lets_the_next_in():
    budget = ByteBudget(6400)

    async def hold(size):
        with Claim(budget) as claim:
            await claim.take(size)

    with Claim(budget) as first:
        await first.take(1000)
        leaving, following = (asyncio.create_task(hold(n)) for n in (1000, 500))
        assert await is_waiting(following)
        leaving.cancel()
        await asyncio.wait_for(following, 10)
    assert budget.used_bytes == 0


@pytest.mark.asyncio
async def test_downloads_keep_within_the_budget(site, monkeypatch):
    site.data, most = encode(), []
    budget, load = ByteBudget(4 * 2 * len(site.data)), VideoMediaIO.load_bytes

    def watched(self, data):
        most.append(budget.used_bytes)
        return load(self, data)

    monkeypatch.setattr(VideoMediaIO, "load_bytes", watched)
    with using(MediaContext(byte_budget=budget)):
        fetches = [MediaConnector().fetch_video_async(site.url) for _ in range(6)]
        assert len(await asyncio.gather(*fetches)) == 6
        assert len(site.data) <= min(most) <= max(most) <= 2 * len(site.data)

        monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", "0.1")
        with Claim(budget) as claim, pytest.raises(MediaBusyError) as caught:
            await claim.take(10**9)
            await MediaConnector().fetch_video_async(site.url)
    assert (caught.value.http_status, budget.used_bytes) == (503, 0)
