# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cameras' addresses, as people paste them."""

from urllib.parse import unquote, urlsplit

import pytest

from vllm.entrypoints.caption.live.addresses import escaped, kind_of_stream, shown


@pytest.mark.parametrize(
    "password",
    [
        "plain",
        "a@b",
        "a#b",
        "a/b",
        "a?b",
        "a:b",
        "a@b#c",
        "a@b/c",
        "12#",
        "12/3",
        "50%",
        "é !",
    ],
)
@pytest.mark.parametrize("place", ["cam.test/1", "cam.test:554/1?a=b", "[::1]:554"])
def test_a_password_may_have_any_character(password, place):
    url = f"rtsp://admin:{password}@{place}"
    assert shown(url) == f"rtsp://{place}"
    assert unquote(urlsplit(escaped(url)).password) == password
    assert escaped(url).endswith(f"@{place}")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://me@x.test:p%40ss@cam.test/1", "rtsp://cam.test/1"),
        ("rtsp://cam.test:554/a@b", "rtsp://cam.test:554/a@b"),
        ("rtsp://cam.test/a@b", "rtsp://cam.test/a@b"),
        ("rtsp://u:p@cam.test/a@720", "rtsp://cam.test/a@720"),
        ("rtsp://u:p@cam/1?to=me@x", "rtsp://cam/1?to=me@x"),
        ("rtmp://cam.test/1?user=u&pass=a_b=c&n=2", "rtmp://cam.test/1?user=u&n=2"),
        (
            "rtsp://cam.test/user=u&password=p&channel=1.sdp",
            "rtsp://cam.test/user=u&password=&channel=1.sdp",
        ),
        (
            "rtsp://cam.test/user=u_password=p_channel=1",
            "rtsp://cam.test/user=u_password=_channel=1",
        ),
        ("https://u:a/b@cam.test/a.m3u8?pwd=p", "https://cam.test/a.m3u8"),
    ],
)
def test_what_is_shown_of_an_address(url, expected):
    assert kind_of_stream(url)
    assert shown(url) == expected


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("RTSPS://cam.test/1", "rtsp"),
        ("rtmp://cam.test/app/key", "rtmp"),
        ("http://cam.test/live/INDEX.M3U8?token=1", "hls"),
        ("http://cam.test/a.mp4?from=a.m3u8", None),
        ("file:///a.m3u8", None),
        ("/a.m3u8", None),
    ],
)
def test_which_addresses_are_streams(url, kind):
    assert kind_of_stream(url) == kind
