# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A web server on 127.0.0.1 for the files in the working folder, and tar shards."""

import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import regex as re


class Site(ThreadingHTTPServer):
    """`NAME?token=A-1` gives the file A, so a token may be all that names a clip."""

    request_queue_size = 128

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked, self.failures = [], 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Replying(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reply_with_file(self, data, tag):
        headers = {"ETag": tag, "Last-Modified": "Tue, 03 Feb 2026 00:00:00 GMT"}
        if not (
            wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            return self.reply(200, data, headers)
        start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(data))
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        self.reply(206, data[start:stop], headers)


class _Handler(Replying):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.server.failures:
            self.server.failures -= 1
            return self.reply(503)
        url = urlsplit(self.path)
        token = parse_qs(url.query).get("token", [""])[0].partition("-")[0]
        if not (file := Path(token or unquote(url.path[1:]))).is_file():
            return self.reply(404)
        # Like nginx's, it is the same for files of one size that are made at once.
        self.reply_with_file(file.read_bytes(), f'"{file.stat().st_size}"')


@pytest.fixture
def site():
    with Site() as server:
        yield server


def write_shard(name, files):
    """`files` are names and contents, as a dictionary or as pairs."""
    with tarfile.open(name, "w") as tar:
        for member, content in files.items() if isinstance(files, dict) else files:
            data = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(member)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return name
