# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""No failure of a download shows the URL's credentials, in a reply or in a log."""

import asyncio
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from vllm import connections
from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.multimodal.media import MediaConnector
from vllm.utils.url_secrets import without_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "at 'https://me:p@ss@host/a.mp4?sig=a'b&x=1'.",
            "at 'https://host/a.mp4?...'.",
        ),
        ("with url: /a.mp4?t=1 (Caused by", "with url: /a.mp4?... (Caused by"),
        ("http://h/a b.mp4?n=c d&sig=e (gone)", "http://h/a b.mp4?... (gone)"),
        ("Is it a/b? Mail me@host. Why?No.", "Is it a/b? Mail me@host. Why?No."),
    ],
)
def test_only_a_urls_secrets_leave_a_text(text, expected):
    assert without_secrets(text) == without_secrets(expected) == expected


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path[1:4]))


@pytest.fixture(scope="module")
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("status", [403, 503, None])
def test_a_failed_download_keeps_its_secret(port, status, is_async, monkeypatch):
    logged, secret = [], "".join(["hun", "ter2"])
    monkeypatch.setenv("VLLM_MEDIA_FETCH_MAX_RETRIES", "2")
    monkeypatch.setattr(connections, "_RETRY_BACKOFF_FACTOR", 1)
    monkeypatch.setattr(
        connections.logger, "warning", lambda f, *a: logged.append(f % a)
    )
    connector = MediaConnector(
        connection=connections.HTTPConnection(reuse_client=False)
    )
    with socket.socket() as unheard, pytest.raises(Exception) as caught:  # noqa: B017
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{port if status else unheard.getsockname()[1]}/{status}"
        url = f"http://me:{secret}@{place}.mp4?X-Amz-Signature={secret}"
        if is_async:
            asyncio.run(connector.fetch_video_async(url))
        else:
            connector.fetch_video(url)
    reply = create_error_response(caught.value).model_dump_json()
    trace = "".join(traceback.format_exception(caught.value))
    assert str(status or "onnect") in reply
    assert bool(logged) == (status in (503, None))
    assert secret not in "".join([reply, trace, *logged])
