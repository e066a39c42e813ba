# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Videos and sounds over HTTP, by ranges."""

import asyncio
import errno
import gzip
import tempfile
import time

import numpy as np
import pytest
import torch

from vllm.connections import HTTPConnection, MediaRequestDownloadBudget
from vllm.exceptions import VLLMUnprocessableEntityError, VLLMValidationError
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector, source_loader
from vllm.multimodal.media import video as video_io
from vllm.multimodal.media.soundtrack import load_soundtrack
from vllm.multimodal.sources import remote, spool
from vllm.multimodal.sources.byte_source import SourceChangedError, SourceError
from vllm.multimodal.sources.ranges import merged, missing

from ..audio_decoders import tracks
from ..video_decoders.clips import decode_all, encode
from ..video_decoders.planning.test_outline import ON_GPU, long_clip
from .site import fetch, site  # noqa: F401

# ruff: noqa: F811

DATED = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}


@pytest.fixture(autouse=True)
def scaled_down(site, monkeypatch):
    """The site's clip of 10 MB counts as large."""
    for module in (video_io, remote):
        monkeypatch.setattr(module, "SMALL_FILE_BYTES", 2**20)
    monkeypatch.setattr(source_loader, "_FIRST_REQUEST_BYTES", 2**18)
    site.data = long_clip()[0]


def check(video, numbers=(0, 333, 666, 999)):
    np.testing.assert_array_equal(video[0], long_clip()[1][np.mod(numbers, 40)])


def test_range_arithmetic():
    assert merged([(8, 9), (0, 4), (2, 3), (5, 5), (12, 14)], 3) == [(0, 4), (8, 14)]
    present = [(2, 4), (6, 12), (19, 30)]
    assert missing([(0, 8), (10, 20)], present) == [(0, 2), (4, 6), (12, 19)]


def test_the_limits_count_what_is_fetched(site, fetch, monkeypatch):
    for name in ("", "REQUEST_"):
        monkeypatch.setenv(f"VLLM_MAX_MEDIA_{name}DOWNLOAD_SIZE_MB", "3")
    assert len(site.data) > 8 * 2**20
    budget = MediaRequestDownloadBudget()
    check(fetch(site.url, download_budget=budget))
    assert budget.used == site.sent
    with pytest.raises(VLLMUnprocessableEntityError, match="DOWNLOAD_SIZE_MB=3") as e:
        fetch(site.url, io={"num_frames": 100})
    assert e.value.parameter == "video_url"
    assert site.sent < 2 * budget.used  # It was refused before it was fetched.


def test_ranges_are_fetched_side_by_side(site, fetch, monkeypatch):
    running, most, request = set(), [0], remote.RemoteSource._request

    async def watched(self, transfer):
        running.add(id(transfer))
        most[0] = max(most[0], len(running))
        try:
            return await request(self, transfer)
        finally:
            running.remove(id(transfer))

    monkeypatch.setattr(remote.RemoteSource, "_request", watched)
    fetch(site.url, io={"num_frames": 10})
    assert most[0] >= 8 and len(site.requests) <= 14


def test_a_small_clip_takes_one_request(site, fetch):
    site.data, site.validators = encode(), lambda _: {}
    assert fetch(site.url).original_bytes == site.data
    assert len(site.requests) == 1


@pytest.mark.parametrize("kind", ["no ranges", "no length", "no validator", "gzip"])
def test_a_source_that_cannot_be_had_in_parts_is_spooled(site, fetch, kind):
    if kind == "no validator":
        site.validators = lambda _: {"ETag": 'W/"weak"'}
    elif kind == "gzip":
        site.data = gzip.compress(site.data, 0)
        site.always = {"headers": {"Content-Encoding": "gzip"}}
    else:
        site.always = {"has_ranges": False, "has_length": kind != "no length"}
    check(video := fetch(site.url))
    assert video.data._spool._file._rolled and video.original_bytes == long_clip()[0]
    assert len(site.requests) <= 2


def test_a_server_may_ignore_a_later_range(site, fetch):
    site.faults = [{}, {"has_ranges": False}]
    check(fetch(site.url))


@pytest.mark.parametrize("validator", ["tag", "date"])
@pytest.mark.parametrize("request_number", [1, 3])
def test_an_object_that_changes_is_an_error(site, fetch, validator, request_number):
    if validator == "date":
        site.validators = lambda data: {"Last-Modified": f"Mon, {data[-1]} Jan 2024"}
    other = site.data[:9] + b"?" + site.data[10:-1] + bytes([site.data[-1] ^ 1])
    site.faults = [{}] * request_number + [{"data": other}]
    with pytest.raises(SourceChangedError):
        fetch(site.url)


@pytest.mark.parametrize("in_parts", [True, False])
@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_a_file_whose_validator_varies_is_fetched_whole(
    site, fetch, monkeypatch, header, in_parts
):
    if not in_parts:
        monkeypatch.setattr(video_io, "SMALL_FILE_BYTES", 2**25)
    site.validators = lambda _: {header: f'"{len(site.requests)}"'}
    budget = MediaRequestDownloadBudget()
    with reusing_decoded_media(DecodedMediaCache(2**26, "blake3"), None):
        check(video := fetch(site.url, download_budget=budget))
    assert budget.used == len(site.data) and bool(video.digest) != in_parts


@pytest.fixture
def open_spools(monkeypatch):
    """Counts them, after waiting for them to be closed."""
    files = []

    def make(size):
        files.append(tempfile.SpooledTemporaryFile(size))  # noqa: SIM115
        return files[-1]

    def count(seconds=10):
        due = time.monotonic() + seconds
        while not all(file.closed for file in files) and time.monotonic() < due:
            time.sleep(0.01)
        assert files
        return sum(not file.closed for file in files)

    monkeypatch.setattr(spool, "SpooledTemporaryFile", make)
    return count


@pytest.mark.parametrize("fault", ["too large", "cut", "no video"])
def test_a_failure_leaves_no_spool(site, fetch, monkeypatch, open_spools, fault):
    monkeypatch.setenv("VLLM_MEDIA_FETCH_MAX_RETRIES", "1")
    monkeypatch.setenv("VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB", "3")
    site.always = {"has_ranges": False, "has_length": fault != "too large"}
    if fault != "too large":
        site.data = bytes(2**21)
    if fault == "cut":
        site.always["cut"] = 2**20
    with pytest.raises((ValueError, VLLMUnprocessableEntityError)):
        fetch(site.url)
    assert not open_spools(seconds=0)


def test_a_whole_file_is_kept_only_for_a_while(site, fetch, monkeypatch, open_spools):
    monkeypatch.setattr(remote, "_KEPT_SECONDS", 0)
    site.always, site.validators = {"has_ranges": False}, lambda _: {}
    video = fetch(site.url)
    assert not open_spools()
    assert video.original_bytes == site.data
    video.data.release()
    assert not open_spools()
    site.data = site.data[:-1] + b"?"
    with pytest.raises(SourceChangedError):
        _ = video.original_bytes


def test_a_full_disk_is_a_passing_fault(site, fetch, monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", write)
    with pytest.raises(spool.SpoolFullError, match="TMPDIR"):
        fetch(site.url)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_retry_does_not_use_the_limit_up(site, fetch, monkeypatch, has_ranges):
    site.data = encode(size=(480, 320), qp=1, preset="superfast", g=20)
    site.always = {"has_ranges": has_ranges}
    site.faults = [site.always | {"cut": 50_000}] * (5 if has_ranges else 1)
    budget = MediaRequestDownloadBudget()
    assert fetch(site.url, download_budget=budget).original_bytes == site.data
    assert budget.used == len(site.data)
    if has_ranges:
        assert not any(asked.startswith("bytes=0-") for _, asked in site.requests[2:])


def test_a_sound_resumes_too(site, fetch):
    site.data, site.faults = tracks.encode("wav", seconds=2), [{"cut": 100_000}]
    budget = MediaRequestDownloadBudget()
    sound, _ = fetch(site.url, "audio", download_budget=budget)
    np.testing.assert_array_equal(sound, tracks.load(site.data, "auto")[0])
    assert budget.used == len(site.data)


@pytest.mark.parametrize("has_length", [True, False])
def test_a_sound_over_its_limit_is_not_downloaded(site, fetch, monkeypatch, has_length):
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1")
    site.always = {"has_ranges": has_length, "has_length": has_length}
    budget = MediaRequestDownloadBudget()
    with pytest.raises(VLLMValidationError, match="Maximum file size exceeded"):
        fetch(site.url, "audio", download_budget=budget)
    assert budget.used <= (0 if has_length else 2**20)


def test_a_failure_half_way_is_no_short_video(site, fetch):
    site.faults, site.always = [{}], {"status": 403}
    with pytest.raises(VLLMUnprocessableEntityError, match="HTTP 403") as caught:
        fetch(f"{site.url}?sig=secret")
    assert "secret" not in f"{caught.value} {caught.value.__cause__}"


def test_a_retry_logs_no_secret(site, fetch, monkeypatch):
    lines = []
    monkeypatch.setattr(remote.logger, "warning", lambda t, *a: lines.append(t % a))
    site.faults = [{"cut": 50_000}]
    check(fetch(f"{site.url}?sig=secret".replace("://", "://me:secret@")))
    assert len(lines) == 1 and "secret" not in lines[0]


def test_domains_and_redirects_hold_for_every_range(site, fetch, monkeypatch):
    with pytest.raises(ValueError, match="allowed domains"):
        fetch(site.url, allowed_media_domains=["localhost"])
    assert not site.requests
    moved = {"status": 302, "headers": {"Location": "/moved"}}
    site.faults = [{}, moved]
    check(fetch(site.url))
    monkeypatch.setenv("VLLM_MEDIA_URL_ALLOW_REDIRECTS", "0")
    site.faults, site.requests = [{}, moved], []
    with pytest.raises(SourceError, match="VLLM_MEDIA_URL_ALLOW_REDIRECTS"):
        fetch(site.url)
    assert {path for path, _ in site.requests} == {"/a.mp4"}


def test_a_repeat_is_known_by_a_strong_tag_alone(site, fetch):
    with reusing_decoded_media(DecodedMediaCache(2**26, "blake3"), None):
        first, site.requests = fetch(site.url), []
        assert fetch(site.url).digest == first.digest and len(site.requests) == 1
        site.data = site.data.replace(b"Lavf", b"Lavg")
        assert fetch(site.url).digest not in (first.digest, None)
        site.validators = lambda _: DATED
        assert fetch(site.url).digest is None


def test_a_time_range_and_its_sound(site, fetch, monkeypatch):
    check(fetch(f"{site.url}#t=20,22"), [500, 516, 532, 549])
    assert site.sent < len(site.data) / 5
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1")
    options = "-f lavfi -i color=s=64x48:d=20 -c:a pcm_f32le"
    site.data, url = tracks.encode("mov", options, seconds=20), f"{site.url}#t=12,13"
    expected = tracks.load(site.data, "pyav")[0][12 * 44100 : 13 * 44100]
    site.sent = 0
    np.testing.assert_array_equal(fetch(url, "audio")[0], expected)
    assert site.sent < len(site.data) / 2
    sound, _ = load_soundtrack(MediaConnector(), url, fetch(url))
    np.testing.assert_array_equal(sound, expected)


@pytest.mark.parametrize(
    "options",
    [{"backend": "pyav"}, *(pytest.param(o, marks=pytest.mark.gpu) for o in ON_GPU)],
    ids=lambda options: options["backend"],
)
@pytest.mark.parametrize(
    ("fragment", "numbers"),
    [("", [0, 333, 666, 999]), ("#t=20,22", [500, 516, 532, 549])],
)
def test_planned_decoders_read_ranges(site, fetch, options, fragment, numbers):
    frames, metadata = fetch(site.url + fragment, io=options)
    assert metadata["video_backend"] == options["backend"]
    check([torch.as_tensor(frames).cpu().numpy()], numbers)
    assert describe_video(metadata).timestamps == [n / 25 for n in numbers]
    assert site.sent < len(site.data) / 3


def test_a_member_of_an_archive(site, fetch, tmp_path):
    clip = site.data
    site.data = bytes(512) + clip + encode()
    (tmp_path / "a.tar").write_bytes(site.data)
    for url in (site.url, (tmp_path / "a.tar").as_uri()):
        options = {"allowed_local_media_path": str(tmp_path)}
        check(fetch(f"{url}#bytes=512-{511 + len(clip)}", **options))
        small = f"{url}#bytes={512 + len(clip)}-{len(site.data) - 1}&t=0.4,0.56"
        frames, _ = fetch(small, **options)
        np.testing.assert_array_equal(frames, decode_all(encode())[10:14])
        with pytest.raises(ValueError, match="not all in the file"):
            fetch(f"{url}#bytes=512-{len(site.data)}", **options)
    (tmp_path / "other").mkdir()
    with pytest.raises(ValueError, match="must be a subpath"):
        fetch(f"{url}#bytes=0-9", allowed_local_media_path=str(tmp_path / "other"))


def test_an_empty_file_is_named(site, fetch):
    site.data = b""
    with pytest.raises(ValueError, match="it is empty"):
        fetch(site.url)


def test_the_download_cache_still_holds_whole_files(site, fetch, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_MEDIA_CACHE", str(tmp_path))
    check(fetch(site.url))
    site.always = {"status": 404}
    check(fetch(site.url))


def test_a_connection_of_another_class_downloads_in_its_own_way():
    class Own(HTTPConnection):
        def get_bytes(self, url, **kwargs):
            return encode()

    video = MediaConnector(connection=Own()).fetch_video("http://127.0.0.1:9/a.mp4")
    assert video.original_bytes == encode()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cancelled_request_stops_fetching(site, open_spools, has_ranges):
    site.always = {"trickle": 0.01, "has_ranges": has_ranges}
    site.faults = [{}] * has_ranges

    async def give_up():
        load = asyncio.create_task(MediaConnector().fetch_video_async(site.url))
        while len(site.requests) < 1 + has_ranges or site.sent < 20:
            await asyncio.sleep(0.01)
        load.cancel()

    asyncio.run(give_up())
    assert not open_spools(seconds=0)
    for _ in range(50):
        sent = site.sent
        time.sleep(0.3)
        if site.sent == sent:
            return
    pytest.fail("The transfer went on.")
