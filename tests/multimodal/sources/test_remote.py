# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file at a URL, as a source of byte ranges."""

import random

import pytest

from vllm.connections import HTTPConnection
from vllm.multimodal.sources.byte_source import HEAD_BYTES, SourceChangedError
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
def source(request, site):
    site.data = random.Random(0).randbytes(40 * HEAD_BYTES)
    remote = AiohttpRemote(site.url)
    if request.param == "requests":
        remote = RequestsRemote(site.url, HTTPConnection(), 30)
    source = RemoteSource(remote, FetchLimits(30))
    wait_for(start_fetching(source.open(HEAD_BYTES)))
    yield source
    source.release()


def test_only_what_is_read_is_fetched_and_only_once(site, source):
    assert len(source) == len(site.data)
    assert source[FAR] == source[FAR] == site.data[FAR]
    assert site.sent == 2 * HEAD_BYTES


def test_a_cut_transfer_goes_on_where_it_stopped(site, source):
    site.faults = [{"cut": 500}]
    assert source[FAR] == site.data[FAR]
    assert site.requests[-1][1].startswith(f"bytes={FAR.start + 500}-")


def test_two_versions_are_never_mixed(site, source):
    site.data = site.data[::-1]
    with pytest.raises(SourceChangedError):
        source[FAR]
