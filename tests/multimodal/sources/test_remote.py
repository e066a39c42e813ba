# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file at a URL, as a source of byte ranges."""

import random

import pytest

from vllm.connections import HTTPConnection
from vllm.multimodal.sources.byte_source import (
    HEAD_BYTES,
    SourceChangedError,
    SourceError,
)
from vllm.multimodal.sources.http import AiohttpRemote, RequestsRemote
from vllm.multimodal.sources.remote import (
    FetchLimits,
    RemoteSource,
    start_fetching,
    wait_for,
)

from .site import site

__all__ = ["site"]

FAR = slice(20 * HEAD_BYTES, 20 * HEAD_BYTES + 1000)


@pytest.fixture(params=["aiohttp", "requests"])
def open_source(request, site):
    site.data = random.Random(0).randbytes(40 * HEAD_BYTES)

    def open_source(part=None):
        remote = AiohttpRemote(site.url)
        if request.param == "requests":
            remote = RequestsRemote(site.url, HTTPConnection(), 30)
        source = RemoteSource(remote, FetchLimits(30))
        wait_for(start_fetching(source.open(HEAD_BYTES, part)))
        return source

    return open_source


@pytest.fixture
def source(open_source):
    return open_source()


def new_tag_each_time(site):
    site.validators = lambda _: {"ETag": f'"{len(site.requests)}"'}


def test_only_what_is_read_is_fetched_and_only_once(site, source):
    assert len(source) == len(site.data)
    assert source[FAR] == source[FAR] == site.data[FAR]
    assert site.sent == 2 * HEAD_BYTES


def test_a_cut_transfer_goes_on_where_it_stopped(site, source):
    site.faults = [{"cut": 500}]
    assert source[FAR] == site.data[FAR]
    assert site.requests[-1][1].startswith(f"bytes={FAR.start + 500}-")


@pytest.mark.parametrize("is_released", [False, True])
def test_two_versions_are_never_mixed(site, source, is_released):
    assert source[FAR] == site.data[FAR]
    if is_released:
        source.release()
    site.data = site.data.replace(site.data[FAR], bytes(1000))
    for _ in range(2):
        with pytest.raises(SourceChangedError):
            source[-10:]


def test_a_redirects_targets_are_two_files_despite_one_tag(site, open_source):
    red, blue = site.data, site.data[:HEAD_BYTES] + site.data[HEAD_BYTES:][::-1]
    site.validators = lambda _: {"ETag": '"date-size"'}
    site.files = {"/a.mp4": "/red", "/red": red, "/blue": blue}
    first = open_source()
    site.files["/a.mp4"] = "/blue"
    second = open_source()
    assert (first[FAR], second[FAR]) == (red[FAR], blue[FAR])
    assert first.version and second.version not in (first.version, None)


def test_a_file_that_keeps_its_tag_is_known_by_its_head_too(site, open_source):
    site.validators = lambda _: {"ETag": '"date-size"'}
    first, site.data = open_source(), site.data[::-1]
    assert open_source().version != first.version


def test_a_target_that_is_signed_anew_is_the_same_file(site, open_source):
    site.files = {"/a.mp4": lambda: f"/b?id=1&X-Amz-Signature={len(site.requests)}"}
    source = open_source()
    site.faults = [{"status": 403}]  # The first signature has expired.
    assert source[FAR] == site.data[FAR]
    assert source.version == open_source().version is not None
    assert site.sent == 3 * HEAD_BYTES


def test_of_a_mirrored_archive_only_the_member_is_fetched(site, open_source):
    new_tag_each_time(site)
    source = open_source((HEAD_BYTES, 5 * HEAD_BYTES))
    assert bytes(source) == site.data[HEAD_BYTES : 5 * HEAD_BYTES]
    assert site.requests[-1][1] == f"bytes={HEAD_BYTES}-{5 * HEAD_BYTES - 1}"


def test_what_went_by_a_lost_version_is_done_again(site, open_source):
    new_tag_each_time(site)
    source, versions = open_source(), []
    data = source.by_version(lambda: versions.append(source.version) or source[FAR])
    assert data == site.data[FAR] and list(map(bool, versions)) == [True, False]


def test_mirrors_of_a_file_over_the_limit_are_named(site, open_source, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB", "1")
    new_tag_each_time(site)
    with pytest.raises(SourceError, match="several ways.*DOWNLOAD_SIZE_MB=1"):
        open_source()[FAR]
