# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A web server on 127.0.0.1 for the folder `web`, and playlists to put there."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        with open("asked", "a") as file:
            print(self.path, file=file)


@contextmanager
def web_folder():
    """Gives its URL. What it is asked for is listed in the file `asked`."""
    Path("web").mkdir()
    handler = partial(_Handler, directory="web")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def playlist(*segments, is_finished=False):
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1"]
    lines += [f"#EXTINF:1,\n{segment}" for segment in segments]
    Path("web/new").write_text("\n".join(lines + ["#EXT-X-ENDLIST"] * is_finished))
    Path("web/new").replace("web/index.m3u8")
