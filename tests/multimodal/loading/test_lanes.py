# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A small clip does not wait behind large ones."""

import asyncio
import threading

import pytest

from vllm import envs
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.video_decoders import pyav
from vllm.multimodal.video_decoders.cpu import threads

from ..sources.site import site  # noqa: F401
from ..video_decoders.clips import data_url, encode

PADDING = (33 << 20).to_bytes(4) + b"free" + bytes((33 << 20) - 8)


@pytest.mark.parametrize("way", ["file", "http", "data", "long"])
def test_large_clips_that_hold_all_their_threads(way, site, tmp_path, monkeypatch):  # noqa: F811
    site.data = encode(frames=60) + PADDING * (way != "long")
    (path := tmp_path / "large.mp4").write_bytes(site.data)
    url = {"file": path.as_uri(), "http": site.url}.get(way) or data_url(site.data)
    if way == "long":
        monkeypatch.setattr(threads, "_LONG_WORK_PIXELS", 40 * 192 * 160)
    started, may_end, decode = threading.Event(), threading.Event(), pyav._decode_run

    def held(job, *args, **options):
        if len(job.index.data) == len(site.data):
            started.set()
            assert may_end.wait(100)
        decode(job, *args, **options)

    monkeypatch.setattr(pyav, "_decode_run", held)
    connector = MediaConnector(
        {"video": {"backend": "pyav", "num_frames": -1}},
        allowed_local_media_path=str(tmp_path),
    )

    async def race():
        # A small file that takes long does share the loading threads.
        count = envs.VLLM_MEDIA_LOADING_THREAD_COUNT - (way == "long")
        large = asyncio.gather(
            *(connector.fetch_video_async(url) for _ in range(count))
        )
        try:
            assert await asyncio.to_thread(started.wait, 60)
            await asyncio.sleep(0.5)
            small = connector.fetch_video_async(data_url(encode()))
            assert len((await asyncio.wait_for(small, 30))[0]) == 40
        finally:
            may_end.set()
        assert [len(video[0]) for video in await large] == [60] * count

    asyncio.run(race())
