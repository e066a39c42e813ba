# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""MediaMTX on 127.0.0.1, and cameras that replay a file to it."""

import io
import json
import shutil
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import quote

import av
import pytest

from tests.entrypoints.launchers.harness import free_port, is_listening, until
from vllm.entrypoints.launchers.utils.tethered import TetheredProcess

PASSWORD = "hunter2@x#y"
_OFF = ("api", "metrics", "pprof", "playback", "webrtc", "srt")


class MediaServer:
    """Anyone may publish. Reading takes the user `viewer` and PASSWORD."""

    def __init__(self, folder):
        self.ports = {name: free_port() for name in ("rtsp", "rtmp", "hls")}
        self._log = folder / "mediamtx.log"
        users = [("any", "", "publish"), ("viewer", PASSWORD, "read")]
        settings = {
            **dict.fromkeys(_OFF, False),
            **{f"{name}Address": f"127.0.0.1:{n}" for name, n in self.ports.items()},
            "rtspTransports": ["tcp"],
            "hlsVariant": "fmp4",
            "readTimeout": "60s",
            "authInternalUsers": [
                {"user": user, "pass": word, "permissions": [{"action": action}]}
                for user, word, action in users
            ],
            "paths": {"all_others": None},
        }
        (file := folder / "mediamtx.yml").write_text(json.dumps(settings))
        with self._log.open("wb") as log:
            self.process = TetheredProcess(["mediamtx", str(file)], output=log, grace=1)
        until(lambda: all(map(is_listening, self.ports.values())), 30)

    def url(self, name, kind="rtsp", password=PASSWORD):
        place = f"127.0.0.1:{self.ports[kind]}/{name}"
        return {
            "rtsp": f"rtsp://viewer:{password}@{place}",
            "rtmp": f"rtmp://{place}?user=viewer&pass={quote(password)}",
            "hls": f"http://viewer:{password}@{place}/index.m3u8",
        }[kind]

    def count_in_log(self, text):
        return self._log.read_text().count(text)

    @contextmanager
    def camera(self, name, *files, speed=1.0):
        """Sends the files one after the other. It gives an event that pauses it."""
        stop, paused = threading.Event(), threading.Event()
        url = f"rtsp://127.0.0.1:{self.ports['rtsp']}/{name}"
        online = f"is publishing to path '{name}'"
        before = self.count_in_log(online)
        thread = threading.Thread(target=_send, args=(url, files, speed, stop, paused))
        thread.start()
        try:
            until(lambda: self.count_in_log(online) > before, 30)
            yield paused
        finally:
            stop.set()
            thread.join()


def _send(url, files, speed, stop, paused):
    options = {"rtsp_transport": "tcp"}
    with suppress(av.FFmpegError), av.open(url, "w", "rtsp", options) as output:
        began, sent, stream = time.monotonic(), 0, None
        for file in files:
            with av.open(io.BytesIO(file)) as source:
                video = source.streams.video[0]
                stream = stream or output.add_stream_from_template(video)
                shift = round(sent / video.time_base) - video.start_time
                for packet in filter(lambda p: p.size, source.demux(video)):
                    if stop.wait(began + sent / speed - time.monotonic()):
                        return
                    sent += packet.duration * video.time_base
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    if not paused.is_set():
                        output.mux(packet)
        stop.wait()


@pytest.fixture(scope="module")
def media_server(tmp_path_factory):
    if not shutil.which("mediamtx"):
        pytest.skip("It needs MediaMTX")
    server = MediaServer(tmp_path_factory.mktemp("mediamtx"))
    yield server
    server.process.stop()
