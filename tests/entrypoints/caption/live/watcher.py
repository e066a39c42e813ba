# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A chat server that loads each video as vLLM does, and answers with its frames."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pybase64 as base64

from .footage import frames_in


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self._reply(200, {"data": [{"id": "watcher"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.is_awake.wait()
        *videos, _ = body["messages"][-1]["content"]
        try:
            numbers, info = self._watch(videos[0]["video_url"]["url"])
        except (IndexError, OSError, ValueError) as error:
            return self._reply(400, {"error": {"message": str(error)}})
        choice = {"message": {"content": str(numbers)}, "finish_reason": "stop"}
        self._reply(200, {"choices": [choice], "video_info": [info.model_dump()]})

    def _watch(self, url):
        url, _, times = url.partition("#t=")
        if url.startswith("file:"):
            file = Path(unquote(url[7:])).read_bytes()
        else:
            file = base64.b64decode(url.partition(",")[2])
        return frames_in(file, *map(float, (times or "0,inf").split(",")))


@contextmanager
def watcher():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.bodies, server.is_awake = [], threading.Event()
        server.is_awake.set()
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.is_awake.set()
            server.shutdown()


def frames_of(line):
    """The numbers of the frames that the line's caption was made from."""
    return json.loads(line["caption"])
