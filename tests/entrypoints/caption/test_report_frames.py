# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import io
import tarfile
from pathlib import Path

import av
import numpy as np
import pybase64 as base64
import pytest
from PIL import Image

from vllm.entrypoints.caption.outputs.report.writer import write_report
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.sources.file import FileSource

from .report_browser import sampled
from .samples import store, stored


def greys(name, ticks):
    """Frame N has the grey 12 N, and is shown from `ticks[N]` / 30 seconds."""
    with av.open(name, "w") as file:
        stream = file.add_stream("libx264", 30, width=64, height=48)
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 12 * number, "u1"))
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return Path(name).absolute()


def numbers(frames):
    return [round(np.mean(frame) / 12) for frame in frames]


def pictures(page):
    found = (data for piece in sampled(page) for _, data in piece["pictures"])
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in found]


def report(frames=16, size=100):
    write_report(Path("a.html"), "Title", stored(), size, frames=frames)
    return Path("a.html").read_text()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_the_frames_are_those_that_a_server_took(name):
    file = greys(name, [0, 1, 2, *range(40, 57)])
    options = {"video": {"backend": "pyav", "num_frames": 5}}
    connector = MediaConnector(options, allowed_local_media_path=str(file.parent))
    lines, seen = [], []
    # The second range begins while frame 2 is held.
    for times in ("", "#t=0.7,1.6"):
        frames, metadata = connector.fetch_video(file.as_uri() + times)
        stamps = describe_video(metadata).timestamps
        lines.append({"path": str(file), "caption": "a", "timestamps": stamps})
        seen += numbers(frames)
    store(*lines)
    assert numbers(pictures(report())) == seen and seen[5] == 2
    page = report(frames=2)
    assert numbers(pictures(page)) == [seen[n] for n in (0, 4, 5, 9)]
    assert "2 of the 5 frames" in page


def test_a_rare_label_and_a_skipped_piece_have_frames_besides_the_sample():
    path = str(greys("a.mp4", range(20)))
    lines = [{"caption": "a", "labels": "usual", "timestamps": [0]}] * 200
    lines[77] = {"caption": "a", "labels": "rare", "timestamps": [0.1]}
    lines[99] = {"error": "Dark", "skipped": "black", "start": 0.5, "end": 0.6}
    lines[0] = {"error": "Bad"}
    store(*(line | {"path": path} for line in lines))
    assert sorted(numbers(pictures(page := report(size=2)))) == [0, 0, 3, 15, 16, 17]
    assert sampled(page)[-1]["note"] == "The model was not shown this piece."


def test_without_timestamps_the_frames_are_spread_over_the_clip():
    store({"path": str(greys("a.mp4", range(10))), "caption": "a"})
    assert numbers(pictures(page := report())) == [0, 3, 6, 9]
    assert "did not say which frames" in page


def test_members_of_shards_photos_sounds_and_changed_files():
    file = greys("a.mp4", range(20))
    Image.new("RGB", (900, 300), (60, 60, 60)).save("b.png")
    with tarfile.open("s.tar", "w") as shard:
        shard.add("b.png", "x/b.png")
        shard.add("a.mp4")
    lines = [
        {"path": f"{file.parent}/s.tar/a.mp4", "timestamps": [0.1, 0.1, 0.5]},
        {"path": f"{file.parent}/s.tar/x/b.png", "media": "image"},
        {"path": "/gone.wav", "media": "audio"},
        {"path": str(file), "timestamps": [0, 9]},
    ]
    store(*(line | {"caption": "a"} for line in lines))
    assert numbers(pictures(page := report())) == [3, 3, 15, 5]
    assert page.count("No thumbnails") == 1 and "ends before 9 s" in page


def test_a_long_file_is_not_read_whole(monkeypatch):
    noise = np.random.default_rng(0)
    with av.open("a.mp4", "w") as file:
        options = {"g": "5", "qp": "0", "preset": "ultrafast"}
        stream = file.add_stream("libx264", 10, options, width=160, height=128)
        for _ in range(500):
            picture = noise.integers(0, 255, (128, 160, 3), "u1")
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        file.mux(stream.encode())
    sizes, read = [], FileSource._read

    def counted(source, start, stop):
        sizes.append(stop - start)
        return read(source, start, stop)

    monkeypatch.setattr(FileSource, "_read", counted)
    store(
        {"path": str(Path("a.mp4").absolute()), "caption": "a", "timestamps": [9, 40]}
    )
    assert len(pictures(report())) == 2
    assert 0 < sum(sizes) < Path("a.mp4").stat().st_size / 5
