# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Clips wait for a decoder in order, for a time, and only while wanted."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from vllm.multimodal.video_decoders import fallback
from vllm.multimodal.video_decoders.libraries import pynv
from vllm.multimodal.video_decoders.nvdec import backend as nvdec
from vllm.multimodal.video_decoders.nvdec import pool as nvdec_pool
from vllm.multimodal.video_decoders.nvdec.pool import DecoderPool

from ...loading.test_waits import (
    check_a_wait_ends_with_its_request,
    check_an_overdue_wait_is_a_503,
)
from ...waiting import until
from ..clips import encode, load


def test_an_overdue_wait_is_a_503_with_retry_after(monkeypatch):
    pool = DecoderPool(1, slot_bytes=1)
    pool.borrow("a")
    check_an_overdue_wait_is_a_503(
        pool, lambda: pool.borrow("a"), "gpu decoder", monkeypatch
    )


def test_a_wait_ends_when_its_request_is_cancelled(monkeypatch):
    pool = DecoderPool(1, slot_bytes=1)
    pool.borrow("a")
    check_a_wait_ends_with_its_request(pool, lambda: pool.borrow("a"), monkeypatch)


@pytest.mark.parametrize(("decoders", "at_once"), [(1, 1), (2, 1), (7, 3)])
def test_clips_are_prepared_in_order_as_decoders_come_free(
    monkeypatch, decoders, at_once
):
    monkeypatch.setattr(nvdec_pool, "_MAX_SECONDS_IN_LINE", 60)
    pool, prepared = DecoderPool(decoders, slot_bytes=1), []
    held = [pool.borrow("a") for _ in range(decoders)]

    def decode(number):
        with pool.in_line():
            prepared.append(number)
            held.append(pool.borrow("a"))

    with ThreadPoolExecutor(6) as threads:
        for number in range(6):
            threads.submit(decode, number)
            queue = pool._queue if number < at_once else pool._line
            length = number + 1 - (0 if number < at_once else at_once)
            until(lambda queue=queue, length=length: len(queue) == length)
        counts = []
        for left in reversed(range(6)):
            counts.append(len(prepared))
            pool.give_back(held.pop())
            until(
                lambda n=left: (
                    len(held) == decoders and len(pool._queue) >= min(n, at_once)
                )
            )
    assert counts == [min(6, at_once + started) for started in range(6)]
    assert prepared == list(range(6))


def test_a_turn_ends_with_a_slot_and_not_with_the_clip(monkeypatch):
    monkeypatch.setattr(nvdec_pool, "_MAX_SECONDS_IN_LINE", 600)
    pool = DecoderPool(2, slot_bytes=1)

    def borrow():
        with pool.in_line():
            return pool.borrow("a")

    with ThreadPoolExecutor(1) as threads, pool.in_line():
        second = threads.submit(borrow)
        until(lambda: len(pool._line) == 1)
        first = pool.borrow("a")
        assert second.result(60) is not first


@pytest.fixture
def pool(monkeypatch):
    """NVDEC's pool, which a clip in a codec that NVDEC is not given never uses."""
    monkeypatch.setattr(pynv, "PYNV", replace(pynv.PYNV, load=int))
    monkeypatch.setattr(nvdec, "_pool", DecoderPool(1, slot_bytes=1))
    return nvdec._pool


@pytest.mark.parametrize("timeout", ["0", "0.01", "600"])
def test_a_clip_for_the_cpu_passes_a_line_that_is_stuck(pool, monkeypatch, timeout):
    monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", timeout)
    with ThreadPoolExecutor(1) as threads, pool.in_line():
        video = threads.submit(
            load, encode("vp8", "webm"), [3], backend="pynvvideocodec"
        )
        assert "codec vp8" in video.result(60)[1]["video_backend"]


def test_a_turn_covers_indexing_but_no_cpu_decoding_and_no_error(pool, monkeypatch):
    turns = {}

    def watch(name):
        function = getattr(fallback, name)

        def watched(*args):
            turns[name] = len(pool._next_up)
            return function(*args)

        monkeypatch.setattr(fallback, name, watched)

    watch("index_of")
    watch("decode_on_cpu")
    load(encode("vp8", "webm"), [3], backend="pynvvideocodec")
    assert turns == {"index_of": 1, "decode_on_cpu": 0}
    with pytest.raises(ValueError, match="Invalid or unsupported video"):
        load(b"not a video", [3], backend="pynvvideocodec")
    assert not pool._next_up
