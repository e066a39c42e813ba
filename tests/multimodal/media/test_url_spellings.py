# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`data:` and `file:` URLs are read in every spelling that a browser accepts."""

import io
from urllib.parse import quote

import numpy as np
import pybase64
import pytest
from PIL import Image

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.media.data_url import split_data_url

# Large enough to be unescaped in several pieces.
PIXELS = np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)
Image.fromarray(PIXELS).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue() + bytes((1 - _file.tell()) % 3)
BASE64 = pybase64.b64encode_as_string(PNG)
WRAPPED = pybase64.encodebytes(PNG).decode().replace("\n", "\r\n ")
SPELLINGS = {
    "no_type": f"data:;base64,{BASE64}",
    "upper_case": f"DATA:IMAGE/PNG;BASE64,{BASE64}",
    "spaces": f"data: image/png; charset=utf-8; base64 , {BASE64} ",
    "wrapped": f"data:image/png;base64,{WRAPPED}",
    "unpadded": f"data:image/png;base64,{BASE64.rstrip('=')}",
    "escaped": f"data:image/png;base64,{quote(BASE64, safe='')}",
    "all_at_once": f"data:image/png;Base64,{quote(WRAPPED.replace('=', ''))}",
    "fragment": f"data:image/png;base64,{BASE64}#top",
    "not_base64": f"data:image/png,{quote(PNG)}",
}


@pytest.mark.asyncio
@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_data_url(spelling):
    connector, url = MediaConnector(), SPELLINGS[spelling]
    assert connector.fetch_image(url).original_bytes == PNG
    np.testing.assert_array_equal(await connector.fetch_image_async(url), PIXELS)


@pytest.mark.parametrize(
    ("url", "media_type", "data"),
    [
        ("data:base64,aGk=", "base64", b"aGk="),
        ("data:a/b;base64;x=y,aGk=", "a/b", b"aGk="),
        ("data:,1+1, 100%\n%zz%2", "", b"1+1, 100%%zz%2"),
        ("data:a/b;base64,aGk", "a/b", b"hi"),
    ],
)
def test_what_counts_as_base64(url, media_type, data):
    assert split_data_url(url) == (media_type, pybase64.b64encode_as_string(data))


def test_a_list_of_frames_keeps_its_commas():
    url = f"data:video/jpeg;base64,{WRAPPED},{quote(BASE64)}"
    frames, _ = MediaConnector().fetch_video(url)
    np.testing.assert_array_equal(frames, [PIXELS, PIXELS])


@pytest.mark.parametrize("payload", ["aGk*", "aGkhx", "aG%FFk"])
def test_bad_base64_is_refused(payload):
    with pytest.raises(ValueError, match="(?i)base64|padding|ascii"):
        MediaConnector().fetch_image(f"data:image/png;base64,{payload}")


def test_the_size_limit_holds_without_base64(monkeypatch):
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1")
    with pytest.raises(VLLMValidationError, match="Maximum file size"):
        MediaConnector().fetch_audio("data:audio/wav," + "a" * (2**20 + 4))


@pytest.fixture
def allowed(tmp_path):
    (folder := tmp_path / "allowed").mkdir()
    (folder / "a b.png").write_bytes(PNG)
    (tmp_path / "secret.png").write_bytes(PNG)
    (folder / "link.png").symlink_to(tmp_path / "secret.png")
    return folder


@pytest.mark.parametrize("host", ["", "localhost", "LocalHost"])
def test_file_url(allowed, host):
    url = f"file://{host}{allowed}/a%20b.png"
    connector = MediaConnector(allowed_local_media_path=str(allowed))
    assert connector.fetch_image(url).original_bytes == PNG
    with pytest.raises(VLLMValidationError, match="allowed-local-media-path"):
        MediaConnector().fetch_image(url)


@pytest.mark.parametrize(
    "address",
    [
        "localhost{}/../secret.png",
        "localhost{}/%2e%2e%2fsecret.png",
        "localhost{}/link.png",
        "localhost.invalid{}/a%20b.png",
    ],
)
def test_a_file_url_stays_in_the_allowed_folder(allowed, address):
    connector = MediaConnector(allowed_local_media_path=str(allowed))
    with pytest.raises(ValueError, match="must be a subpath"):
        connector.fetch_image("file://" + address.format(allowed))
