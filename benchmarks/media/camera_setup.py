# SPDX-License-Identifier: Apache-2.0
"""Cameras for the benchmarks: recordings that are replayed to MediaMTX on 127.0.0.1.

As a script it is the cameras: camera_setup.py PORT FIRST STOP FILE...
"""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import av

FPS = 30
_CAMERAS_IN_A_PROCESS = 32
_ENCODERS = {"h264": ("libx264", "superfast"), "hevc": ("libx265", "ultrafast")}


def write_recording(
    path: Path,
    pictures: list[Any],
    codec: str,
    height: int,
    bits: int,
    seconds: int,
    is_still: bool,
) -> None:
    """With B-frames and a keyframe every 2 s. A still one shows one noisy picture."""
    import numpy as np

    name, preset = _ENCODERS[codec]
    options = {"preset": preset, "maxrate": str(bits), "bufsize": str(bits)}
    options |= {"x265-params": "log-level=0"} if codec == "hevc" else {}
    chance, width = np.random.default_rng(0), height * 16 // 9
    with av.open(str(part := path.with_suffix(".part")), "w", "mp4") as container:
        stream: Any = container.add_stream(name, FPS, options, bit_rate=bits)
        stream.width, stream.height, stream.gop_size = width, height, 2 * FPS
        for number in range(seconds * FPS):
            frame = pictures[0 if is_still else number % len(pictures)]
            planes = frame.to_ndarray(width=width, height=height, format="yuv420p")
            noisy = np.minimum(planes, 250) + chance.integers(0, 5, planes.shape, "u1")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "yuv420p")))
        container.mux(stream.encode())
    part.replace(path)


def recordings(
    folder: Path,
    count: int,
    height: int,
    bits: int,
    seconds: int,
    is_still: bool = False,
) -> list[Path]:
    """H.264 and HEVC in turn, each from another place in the sample footage."""
    from vllm.benchmarks.media_fleet import sample_footage

    folder.mkdir(parents=True, exist_ok=True)
    kind = f"{'still' if is_still else 'camera'}-{height}p-{bits}-{seconds}s"
    paths = [folder / f"{kind}-{number}.mp4" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            if (footage := sample_footage()) is None:
                sys.exit("error: the sample footage is missing. Run tools/test.sh once")
            with av.open(str(footage)) as source:
                pictures = list(source.decode(video=0))
            at = number * len(pictures) // count
            codec, pictures = list(_ENCODERS)[number % 2], pictures[at:] + pictures[:at]
            write_recording(path, pictures, codec, height, bits, seconds, is_still)
    return paths


@contextmanager
def _process(*command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def media_server(scratch: Path) -> Iterator[int]:
    """Gives its port. It speaks only RTSP over TCP."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    off = ("api", "metrics", "pprof", "playback", "webrtc", "srt", "rtmp", "hls")
    settings = {
        **dict.fromkeys(off, False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "writeQueueSize": 4096,
        "paths": {"all_others": None},
    }
    (file := scratch / "mediamtx.yml").write_text(json.dumps(settings))
    log = scratch / "mediamtx.log"
    with log.open("wb") as told, _process("mediamtx", file, stdout=told) as server:
        while "listener opened" not in log.read_text():
            if server.poll() is not None:
                sys.exit(f"error: MediaMTX did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield port


def url_of(port: int, camera: int) -> str:
    return f"rtsp://127.0.0.1:{port}/{camera}"


@contextmanager
def cameras(port: int, numbers: range, files: list[Path]) -> Iterator[list[str]]:
    """Gives their addresses, once they all send."""
    with ExitStack() as stack:
        senders = []
        for first in numbers[::_CAMERAS_IN_A_PROCESS]:
            stop = min(first + _CAMERAS_IN_A_PROCESS, numbers.stop)
            command = sys.executable, __file__, port, first, stop, *files
            senders += [stack.enter_context(_process(*command, stdout=subprocess.PIPE))]
        if not all(sender.stdout and sender.stdout.readline() for sender in senders):
            sys.exit("error: the cameras did not start")
        yield [url_of(port, number) for number in numbers]


def _replay(url: str, file: str, skipped: int) -> Iterator[None]:
    """Sends one more frame at each step, and goes round and round the file."""
    with (
        av.open(file) as source,
        av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output,
    ):
        video: Any = source.streams.video[0]
        rounds, step = 0, round(1 / (FPS * video.time_base))
        stream = output.add_stream_from_template(video)
        output.start_encoding()
        while True:
            for number, packet in enumerate(video.container.demux(video)):
                if packet.size and (rounds or number >= skipped):
                    shift = (rounds * video.frames + FPS) * step
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    output.mux(packet)
                    yield
            source.seek(0)
            rounds += 1


def _send(port: int, numbers: range, files: list[str]) -> None:
    """No two cameras are at the same place of the same file."""
    replays = [
        _replay(url_of(port, n), files[n % len(files)], n % 150) for n in numbers
    ]
    for replay in replays:
        next(replay)
    print(flush=True)
    due = time.monotonic()
    while True:
        for replay in replays:
            next(replay)
        time.sleep(max(0, (due := due + 1 / FPS) - time.monotonic()))


if __name__ == "__main__":
    port, first, stop = map(int, sys.argv[1:4])
    _send(port, range(first, stop), sys.argv[4:])
