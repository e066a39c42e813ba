# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The process that holds one connection to a camera, and passes its packets on.

FFmpeg cannot be interrupted while it waits, and a busy interpreter would make it read
too late. A process has neither fault. It is run as a script and imports nothing of
vLLM, so it starts in a tenth of a second. Its address comes on standard input, where no
list of processes shows it, and SIGALRM ends it when the camera has gone silent.
"""

import json
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import av

TICKS = 90_000
"""In a second."""
HEADER = struct.Struct("<BqI")
"""Before each message: its kind, its time, and the size of what follows."""
TRACK, FAULT, CONFIGURATION, PACKET, KEYFRAME = range(5)
NO_TIME = -(1 << 63)


class Track(NamedTuple):
    """What a container says of its video."""

    codec: str
    width: int
    height: int
    rate: float
    is_finished: bool = False
    """Whether it is a playlist to which nothing more will be added."""
    matrix: tuple[float, ...] | None = None
    """How its pictures are to be turned."""


class Packet(NamedTuple):
    kind: int
    """`PACKET`, `KEYFRAME`, or the `CONFIGURATION` of the packets that follow."""
    time: int
    data: bytes


def track_of(stream: Any) -> Track:
    context, container = stream.codec_context, stream.container
    return Track(
        context.codec.canonical_name,
        context.width,
        context.height,
        float(stream.guessed_rate or 25),
        container.format.name == "hls" and bool(container.duration),
    )


def configuration_of(stream: Any) -> Packet:
    return Packet(CONFIGURATION, NO_TIME, stream.codec_context.extradata or b"")


def packets_of(stream: Any) -> Iterator[Packet]:
    scale = float(stream.time_base * TICKS)
    for packet in stream.container.demux(stream):
        if packet.has_sidedata("new_extradata"):
            yield Packet(
                CONFIGURATION, NO_TIME, bytes(packet.get_sidedata("new_extradata"))
            )
        if packet.size:
            time = NO_TIME if packet.pts is None else round(packet.pts * scale)
            yield Packet(
                KEYFRAME if packet.is_keyframe else PACKET, time, bytes(packet)
            )


def largest_video(container: Any) -> Any:
    """The stream to read, if there is one. The others are then not even fetched."""
    videos = [video for video in container.streams.video if video.codec_context]
    chosen = max(videos, key=lambda video: video.width * video.height, default=None)
    for stream in container.streams:
        if stream is not chosen:
            stream.discard = av.stream.Discard.all
    return chosen


def _send(kind: int, time: int, data: bytes) -> None:
    sys.stdout.buffer.write(HEADER.pack(kind, time, len(data)) + data)
    sys.stdout.buffer.flush()


def _send_fault(text: str, is_refusal: bool = False) -> None:
    _send(FAULT, NO_TIME, json.dumps([text, is_refusal]).encode())


def _why_untrusted(url: str, ca_file: str) -> str | None:
    """FFmpeg gives one error for all faults of TLS, so shake hands again."""
    import ssl

    parts = urlsplit(url)
    port = parts.port or (322 if parts.scheme == "rtsps" else 443)
    context = ssl.create_default_context(cafile=ca_file)
    try:
        with socket.create_connection((parts.hostname, port)) as plain:
            context.wrap_socket(plain, server_hostname=parts.hostname).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"its certificate is not trusted ({error.verify_message}). Name its "
            "issuer's in SSL_CERT_FILE, or give --insecure-cameras"
        )
    except OSError:
        pass
    return None


def _why_unopened(error: av.FFmpegError, url: str, options: dict[str, str]) -> str:
    """FFmpeg's own text would have the whole address."""
    if isinstance(error, av.HTTPNotFoundError):
        return "it has no stream at this path"
    is_checked = urlsplit(url).scheme.endswith("s") and options["tls_verify"] == "1"
    if is_checked and (why := _why_untrusted(url, options["ca_file"])):
        return why
    if isinstance(error, av.InvalidDataError):
        return "what it sends cannot be read as a stream"
    if type(error) is av.error.OSError:
        try:
            socket.getaddrinfo(urlsplit(url).hostname, None)
        except (OSError, ValueError):
            return "its host's name is not known"
        return "it ended the connection. The path or the password may be wrong"
    return str(error.strerror)


def _pump(url: str, kind: str, options: dict[str, str], patience: int) -> None:
    arguments: dict[str, Any] = {"container_options": options}
    if int(av.__version__.partition(".")[0]) < 19:
        arguments["metadata_errors"] = "ignore"  # Else a tag must be UTF-8.
    signal.alarm(patience)
    try:
        container = av.open(url, "r", kind, **arguments)
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        return _send_fault("it refuses the user name or the password", True)
    except av.FFmpegError as error:
        return _send_fault(_why_unopened(error, url, options))
    if (stream := largest_video(container)) is None:
        return _send_fault("it has no video")
    _send(TRACK, NO_TIME, json.dumps(track_of(stream)).encode())
    _send(*configuration_of(stream))
    try:
        for packet in packets_of(stream):
            signal.alarm(0)  # A slow reader is not the camera's fault.
            _send(*packet)
            signal.alarm(patience)
    except av.FFmpegError as error:
        _send_fault(f"its stream broke off: {error.strerror}")


if __name__ == "__main__":
    for number in (signal.SIGALRM, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    _pump(**json.loads(sys.stdin.readline()))
