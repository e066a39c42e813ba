# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm run-batch` reads an audio URL as a chat request does."""

import asyncio
from urllib.parse import quote

import pybase64 as base64
import pytest

from vllm.entrypoints.launchers import run_batch

DATA = bytes(range(250))
ENCODED = base64.b64encode(DATA).decode()


@pytest.mark.parametrize(
    "rest",
    [
        f";BASE64,{ENCODED}",
        f";base64,{ENCODED.rstrip('=')}",
        f";base64,{quote(ENCODED)}",
        f";base64,{base64.encodebytes(DATA).decode()}",
        f",{quote(DATA)}",
    ],
    ids=["upper case", "unpadded", "escaped", "wrapped", "plain"],
)
def test_every_spelling_of_a_data_url_gives_its_bytes(rest):
    assert (
        asyncio.run(run_batch.download_bytes_from_url(f"data:audio/wav{rest}")) == DATA
    )


@pytest.mark.parametrize(
    ("url", "name", "media_type"),
    [
        (
            "data:audio/L16;rate=8000;base64,AA",
            "audio.bin",
            "audio/L16;rate=8000;base64",
        ),
        ("http://127.0.0.1/calls/1.ul?v=2", "/calls/1.ul", None),
    ],
)
def test_the_upload_says_what_its_url_said_of_the_format(url, name, media_type):
    upload = run_batch._as_upload(DATA, url)
    assert (upload.filename, upload.content_type) == (name, media_type)
    assert upload.file.read() == DATA
