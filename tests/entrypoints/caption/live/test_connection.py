# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The process that reads a stream."""

import socketserver
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
import trustme

from vllm.entrypoints.caption.live.connection import Connection, Lost
from vllm.entrypoints.caption.live.pump import CONFIGURATION

from .footage import footage
from .web_folder import playlist, web_folder


def count_frames(url, is_insecure=False):
    with closing(Connection(url, is_insecure)) as connection:
        connection.track()
        return sum(packet.kind != CONFIGURATION for packet in connection.packets())


@pytest.mark.parametrize(
    "form", ["file:{}", "file://{}", "concat:{}", "crypto+file:{}"]
)
def test_a_remote_playlist_cannot_name_a_local_file(tmp_path, form):
    (private := tmp_path / "private.ts").write_bytes(footage())
    with web_folder() as url:
        Path("web/0.ts").write_bytes(footage())
        playlist("0.ts", is_finished=True)
        assert count_frames(f"{url}/index.m3u8") == 200
        playlist(form.format(private), is_finished=True)
        with pytest.raises(Lost):
            count_frames(f"{url}/index.m3u8")


@contextmanager
def listening(certificate):
    """Gives a port, and a list of what its clients say once they have shaken hands."""
    context, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    certificate.configure_cert(context)

    def listen(client, *_):
        with suppress(OSError), context.wrap_socket(client, server_side=True) as secure:
            heard.append(secure.recv(4096))

    with socketserver.TCPServer(("127.0.0.1", 0), listen) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_address[1], heard
        finally:
            server.shutdown()


@pytest.mark.parametrize("scheme", ["rtsps", "rtmps", "https"])
@pytest.mark.parametrize(
    ("host", "is_known", "is_insecure", "is_spoken_to"),
    [
        ("127.0.0.1", True, False, True),
        ("127.0.0.1", False, False, False),
        ("other.example", True, False, False),
        ("other.example", False, True, True),
    ],
)
def test_nothing_is_sent_to_a_camera_with_a_wrong_certificate(
    scheme, host, is_known, is_insecure, is_spoken_to, tmp_path, monkeypatch
):
    issuer = trustme.CA()
    (issuer if is_known else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with (
        listening(issuer.issue_cert(host)) as (port, heard),
        pytest.raises(Lost) as lost,
    ):
        count_frames(f"{scheme}://127.0.0.1:{port}/a/b.m3u8?pass=secret", is_insecure)
    assert any(heard) == is_spoken_to
    assert ("certificate is not trusted" in str(lost.value)) != is_spoken_to
