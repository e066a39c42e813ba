# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Media in object storage."""

import asyncio
import io
import shutil

import numpy as np
import pytest
from obstore.store import from_url
from PIL import Image

from vllm.connections import MediaRequestDownloadBudget
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.serve import create_error_response
from vllm.multimodal.media import MediaConnector, source_loader
from vllm.multimodal.media import video as video_io
from vllm.multimodal.sources import storage, storage_remote
from vllm.multimodal.sources.byte_source import SourceChangedError, SourceError
from vllm.renderers import ChatParams
from vllm.utils.argparse_utils import FlexibleArgumentParser

from ..audio_decoders import tracks
from ..tiny_models import make_renderer
from ..video_decoders.clips import encode
from ..video_decoders.planning.test_outline import long_clip
from .s3_server import bucket, s3_server, storage_at  # noqa: F401
from .site import fetch, site  # noqa: F401
from .test_http import DATED, check

# ruff: noqa: F811

EVERYWHERE = {"allowed_media_storage_prefixes": ["s3://", "gs://", "az://"]}


@pytest.fixture(autouse=True)
def scaled_down(monkeypatch):
    monkeypatch.setattr(video_io, "SMALL_FILE_BYTES", 2**20)
    monkeypatch.setattr(source_loader, "_FIRST_REQUEST_BYTES", 2**18)


def put(url, data):
    store, key = storage.store_and_key(url)
    store.put(key, data)
    return url


def test_a_large_object_is_read_in_parts(bucket, fetch):
    url, budget = (
        put(f"{bucket}/a%20b.mp4", long_clip()[0]),
        MediaRequestDownloadBudget(),
    )
    check(video := fetch(url, download_budget=budget, **EVERYWHERE))
    assert budget.used < len(long_clip()[0]) / 3
    check(fetch(f"{url}#t=20,22", **EVERYWHERE), [500, 516, 532, 549])
    put(url, long_clip()[0].replace(b"Lavf", b"Lavg"))
    with pytest.raises(SourceChangedError):
        _ = video.original_bytes


def test_images_and_sounds(bucket, fetch):
    Image.new("RGB", (8, 6)).save(file := io.BytesIO(), "PNG")
    url = put(f"{bucket}/a.png", file.getvalue())
    assert fetch(url, "image", **EVERYWHERE).size == (8, 6)
    sound, _ = fetch(
        put(f"{bucket}/a.wav", tracks.encode("wav")), "audio", **EVERYWHERE
    )
    np.testing.assert_array_equal(sound, tracks.load(tracks.encode("wav"), "auto")[0])


def test_faults_are_named(bucket, fetch, monkeypatch):
    with pytest.raises(SourceError, match="no such object"):
        fetch(f"{bucket}/none.mp4", **EVERYWHERE)
    with pytest.raises(ValueError, match="it is empty"):
        fetch(put(f"{bucket}/empty.mp4", b""), **EVERYWHERE)
    if shutil.which("minio"):  # moto takes any key.
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        storage._store.cache_clear()
        with pytest.raises(SourceError, match="denies this server access"):
            fetch(f"{bucket}/empty.mp4", **EVERYWHERE)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_each_cloud_is_asked_at_its_endpoint_alone(site, fetch, scheme):
    site.data, tags = long_clip()[0], site.validators
    site.validators = lambda data: tags(data) | DATED
    site.faults = [{"status": 429}, {"cut": 50_000}]
    with storage_at(site.url.removesuffix("/a.mp4")):
        for prefixes in (None, [f"{scheme}://clips/b"]):
            with pytest.raises(ValueError, match="--allowed-media-storage-prefixes"):
                fetch(f"{scheme}://clips/a", allowed_media_storage_prefixes=prefixes)
        assert not site.requests
        check(fetch(f"{scheme}://clips/a", **EVERYWHERE))
    assert {path for path, _ in site.requests} == {"/clips/a"}


def test_a_failing_storage_is_not_the_requests_fault(site, fetch, monkeypatch):
    lines = []
    monkeypatch.setattr(
        storage_remote.logger, "warning", lambda text, *a: lines.append(text % a)
    )
    site.always = {"status": 400}
    with storage_at(site.url.removesuffix("/a.mp4")), monkeypatch.context() as patch:
        patch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
        patch.setenv("AZURE_STORAGE_SAS_KEY", "sig=secret")
        with pytest.raises(storage_remote.StorageError) as caught:
            fetch("az://clips/a", **EVERYWHERE)
    assert site.requests[0][0] == "/clips/a?sig=secret"
    assert create_error_response(caught.value).error.code == 502
    assert "400" in lines[0] and "secret" not in f"{lines} {caught.value}"


@pytest.mark.parametrize(("status", "code"), [(429, 503), (503, 503), (500, 502)])
def test_a_busy_storage_is_told_from_a_broken_one(site, fetch, status, code):
    site.always = {"status": status}
    with storage_at(site.url.removesuffix("/a.mp4")):
        impatient = from_url("s3://clips", retry_config={"max_retries": 0})
        storage._store("s3", "clips").store = impatient
        with pytest.raises(storage_remote.StorageError) as caught:
            fetch("s3://clips/a", **EVERYWHERE)
    assert caught.value.http_status == code


def test_a_server_reads_only_what_its_operator_allows(bucket, tmp_path):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    args = parser.parse_args(["--allowed-media-storage-prefixes", f"{bucket}/open"])
    prefixes = EngineArgs.from_cli_args(args).allowed_media_storage_prefixes
    renderer = make_renderer(
        "Qwen3VL", tmp_path, allowed_media_storage_prefixes=prefixes
    )

    def render(key):
        url = put(f"{bucket}/{key}", encode())
        content = [{"type": "video_url", "video_url": {"url": url}}]
        params = ChatParams(chat_template_content_format="string")
        chat = [{"role": "user", "content": content}]
        return asyncio.run(renderer.render_chat_async([chat], params))[1][0]

    assert len(render("open/a.mp4")["mm_kwargs"]["video"]) == 1
    with pytest.raises(ValueError, match="--allowed-media-storage-prefixes"):
        render("opened/a.mp4")
    with pytest.raises(ValueError, match="--allowed-media-storage-prefixes"):
        MediaConnector().fetch_video(f"{bucket}/open/a.mp4")


def test_a_prefix_that_is_none_is_refused():
    with pytest.raises(ValueError, match="A storage URL is"):
        storage.check_prefixes(["s3://", "/mnt/clips"])
