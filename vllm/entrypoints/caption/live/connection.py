# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One connection to a camera, from its first packet to its loss."""

import json
import signal
import ssl
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

import certifi

from . import pump
from .addresses import escaped, kind_of_stream
from .pump import FAULT, HEADER, Packet, Track

SILENT_SECONDS = {"rtsp": 10, "rtmp": 10, "hls": 30}
"""A camera has stalled once it has sent no picture for so long."""

_FORMATS = {"rtsp": "rtsp", "rtmp": "live_flv", "hls": "hls"}
# No list of protocols has `file`, so nothing that a server says can name a local file.
_OPTIONS = {
    "rtsp": {
        "protocol_whitelist": "rtp,tcp,tls,udp",
        "rtsp_flags": "prefer_tcp",
        # With sound too, FFmpeg would move the pictures' clock to keep them together.
        "allowed_media_types": "video",
    },
    "rtmp": {
        "protocol_whitelist": "rtmp,rtmps,tcp,tls",
        "rtmp_enhanced_codecs": "av01,hvc1,vp09",
        "analyzeduration": "2000000",
    },
    "hls": {
        "protocol_whitelist": "crypto,http,httpproxy,https,tcp,tls",
        "live_start_index": "-1",
        "extension_picky": "0",
        "seg_max_retry": "2",
    },
}


class Lost(Exception):
    """The camera gives no pictures. The text says why, and has no address."""

    def __init__(self, text: str, is_refusal: bool = False) -> None:
        super().__init__(text)
        self.is_refusal = is_refusal


class Connection:
    """Call `track`, then read `packets`. Any thread may `interrupt` those."""

    def __init__(self, url: str, is_insecure: bool = False) -> None:
        """With `is_insecure`, any certificate will do."""
        kind = str(kind_of_stream(url))
        tls = {
            "tls_verify": str(int(not is_insecure)),
            "ca_file": ssl.get_default_verify_paths().cafile or certifi.where(),
        }
        self._patience = SILENT_SECONDS[kind]
        self._request = {
            "url": escaped(url),
            "kind": _FORMATS[kind],
            "options": _OPTIONS[kind] | tls | {"fpsprobesize": "0"},
            "patience": self._patience,
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", pump.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def track(self) -> Track:
        """Connect. Raises `Lost`."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(json.dumps(self._request).encode())
        if message := self._next("it gave no answer"):
            return Track(*json.loads(message.data))
        raise Lost("it gave no answer")

    def packets(self) -> Iterator[Packet]:
        """Up to the stream's end. Raises `Lost` if it ends in another way."""
        while packet := self._next("it sent no picture"):
            yield packet

    def _next(self, silence: str) -> Packet | None:
        pipe = self._process.stdout
        assert pipe is not None
        if len(header := pipe.read(HEADER.size)) == HEADER.size:
            kind, time, size = HEADER.unpack(header)
            if len(data := pipe.read(size)) == size:
                if kind == FAULT:
                    raise Lost(*json.loads(data))
                return Packet(kind, time, data)
        if (status := self._process.wait()) == -signal.SIGALRM:
            raise Lost(f"{silence} for {self._patience} s")
        if status:
            raise Lost(f"the process that read it ended with status {status}")
        return None

    def interrupt(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with self._process:
            self.interrupt()
