# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A video is fetched once for its frames and its audio."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import transformers as hf

from vllm.config import ModelConfig
from vllm.connections import global_http_connection
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, MediaConnector
from vllm.renderers.chat_utils import item_tracker

from .tracks import encode, load

WITH_PICTURE = "-f lavfi -i color=s=64x48:d=2"


@pytest.fixture
def site():
    """Serves `site.video`, and counts its `hits`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.hits += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.video)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.video, server.hits = encode("mp4", WITH_PICTURE), 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["sync", "async"])
def parse(request, site, tmp_path, monkeypatch):
    """Parse the site's video with its audio. The model only has to take both."""
    hf.Qwen2AudioConfig(
        architectures=["Qwen2AudioForConditionalGeneration"]
    ).save_pretrained(tmp_path)
    config = ModelConfig(str(tmp_path), skip_tokenizer_init=True)
    is_async = request.param == "async"
    base = getattr(item_tracker, "Async" * is_async + "MultiModalItemTracker")

    class Tracker(base):
        video_io_defaults, video_processor_name, mm_processor = {}, None, object()

        def _validate_add(self, modality):
            pass

        def add(self, modality, item):
            self._items_by_modality[modality].append(item)

    def run(**audio_options):
        tracker = Tracker(config, {"audio": audio_options})
        parser = tracker.create_parser({"load_audio_from_video": True})
        parser.parse_video(f"http://127.0.0.1:{site.server_port}/a.mp4", "id")
        items = tracker.resolve_items()
        data, uuids = asyncio.run(items) if is_async else items
        assert uuids == {"video": ["id"], "audio": ["id"]}
        return data["audio"][0]

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(global_http_connection, "reuse_client", False)
    return run


def test_one_fetch_gives_frames_and_audio(site, parse):
    audio, rate = parse()
    assert (site.hits, rate) == (1, 44100)
    np.testing.assert_array_equal(audio, load(site.video, "auto")[0])


def test_the_chosen_backend_reads_it(parse):
    with pytest.raises(ValueError, match="the soundfile backend cannot read it"):
        parse(audio_backend="soundfile")


def test_a_silent_video_is_named(site, parse):
    site.video = encode("mp4", f"{WITH_PICTURE} -an")
    with pytest.raises(ValueError, match="it has no audio stream"):
        parse(audio_backend="pyav")


def test_a_connector_with_its_own_audio_is_still_asked(parse, monkeypatch):
    class Connector(MediaConnector):
        def fetch_audio(self, audio_url):
            return np.zeros(1), 7

        async def fetch_audio_async(self, audio_url):
            return np.zeros(1), 7

    monkeypatch.setitem(MEDIA_CONNECTOR_REGISTRY.name2class, "http", Connector)
    assert parse()[1] == 7
