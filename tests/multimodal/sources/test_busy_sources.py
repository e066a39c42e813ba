# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A media server that is busy, slow or lacks the file."""

import asyncio
import io
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from PIL import Image

from vllm import envs
from vllm.entrypoints.serve import create_error_response
from vllm.entrypoints.serve.exception_handling.handlers.exception import (
    exception_handler,
)
from vllm.exceptions import VLLMUnprocessableEntityError
from vllm.multimodal.loading.waits import MediaBusyError

from ..video_decoders.clips import encode
from .site import fetch, site  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(params=["image", "video"])
def modality(request, site):
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "PNG")
    site.data = file.getvalue() if request.param == "image" else encode()
    return request.param


def test_a_short_retry_after_is_waited_for(site, fetch, modality):
    site.faults = [{"status": 429, "headers": {"Retry-After": "1"}}]
    start = time.monotonic()
    assert fetch(site.url, modality, {"backend": "opencv"}).original_bytes == site.data
    assert len(site.requests) == 2 and time.monotonic() - start >= 1


@pytest.mark.parametrize("status", [429, 503])
def test_a_long_one_is_passed_on(site, fetch, modality, status):
    value = "900" if status == 429 else formatdate(time.time() + 900, usegmt=True)
    site.always = {"status": status, "headers": {"Retry-After": value}}
    with pytest.raises(MediaBusyError) as caught:
        fetch(f"{site.url}?sig=secret", modality)
    assert create_error_response(caught.value).error.code == 503
    assert 800 < int(caught.value.headers["Retry-After"]) <= 900
    assert len(site.requests) == 1
    assert "secret" not in f"{caught.value} {caught.value.__cause__}"


def test_a_trickle_meets_one_deadline(site, fetch, modality, monkeypatch):
    name = f"VLLM_{modality.upper()}_FETCH_TIMEOUT"
    monkeypatch.setitem(envs.environment_variables, name, lambda: 0.1)
    site.always = {"trickle": 0.05}
    with pytest.raises(VLLMUnprocessableEntityError, match="time limit"):
        fetch(site.url, modality)
    assert len(site.requests) <= 2


@pytest.mark.parametrize("kind", ["image", "audio", "video"])
def test_an_error_names_the_field_of_its_url(site, fetch, kind):
    site.always = {"status": 404}
    with pytest.raises(VLLMUnprocessableEntityError, match="HTTP 404") as caught:
        fetch(site.url, kind)
    assert caught.value.parameter == f"{kind}_url"


@pytest.mark.parametrize(
    ("status", "may_pass"), [(500, True), (408, True), (404, False)]
)
def test_only_an_outage_invites_another_try(
    site, fetch, modality, monkeypatch, status, may_pass
):
    monkeypatch.setenv("VLLM_MEDIA_FETCH_MAX_RETRIES", "1")
    site.always = {"status": status}
    with pytest.raises(VLLMUnprocessableEntityError, match=f"HTTP {status}") as caught:
        fetch(site.url, modality)
    request = SimpleNamespace(
        app=SimpleNamespace(
            state=SimpleNamespace(args=SimpleNamespace(log_error_stack=False))
        )
    )
    reply = asyncio.run(exception_handler(request, caught.value))
    assert (reply.status_code, "Retry-After" in reply.headers) == (422, may_pass)
