# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import io
import subprocess

import av
import numpy as np
import pytest

from vllm.entrypoints.caption.pieces.durations import duration_of
from vllm.entrypoints.caption.pieces.splitting import ShotSplitting, WindowSplitting
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.sources.byte_source import MemorySource
from vllm.multimodal.video_decoders.planning.index import IndexMismatchError, try_index


@pytest.mark.parametrize(
    ("splitting", "end", "pieces"),
    [
        (WindowSplitting(10, 10, 1), 20, [(0, 10), (10, 20)]),
        (WindowSplitting(10, 10, 1), 20.5, [(0, 10), (10, 20.5)]),
        (WindowSplitting(10, 10, 1), 21, [(0, 10), (10, 20), (20, 21)]),
        (WindowSplitting(10, 10, 1), 0.2, [(0, 0.2)]),
        (WindowSplitting(10, 5, 1), 17, [(0, 10), (5, 15), (10, 17)]),
        (WindowSplitting(2, 10, 1), 20.5, [(0, 2), (10, 12)]),
        (ShotSplitting(1, 60), 20, [(0, 4), (4, 19), (19, 20)]),
        (
            ShotSplitting(1, 6),
            19.5,
            [(0, 4), (4, 9.167), (9.167, 14.333), (14.333, 19.5)],
        ),
    ],
)
def test_where_pieces_begin_and_end(splitting, end, pieces):
    split = splitting.split(0, end, [0.5, 4, 4.5, 19, 30])
    assert [(round(first, 3), round(last, 3)) for first, last in split] == pieces


def recording(container, video="libx264", audio="aac", start=0):
    """Three seconds of pictures, and five of sound."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        pictures = video and output.add_stream(video, 10, width=64, height=48)
        sound = output.add_stream(audio, 48000, layout="mono")
        for number in range(50):
            if video and number < 30:
                frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), number, "u1"))
                frame.pts = number + 10 * start
                output.mux(pictures.encode(frame))
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 4800), "i2"), layout="mono")
            frame.sample_rate, frame.pts = 48000, 4800 * (number + 10 * start)
            output.mux(sound.encode(frame))
        for stream in output.streams:
            output.mux(stream.encode())
    return MemorySource(file.getvalue())


@pytest.mark.parametrize("start", [0, 7])
@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts", "flv"])
def test_a_duration_is_that_of_the_stream_and_not_of_the_file(container, start):
    file = recording(container, start=start)
    assert duration_of(file, "video") == pytest.approx(3, abs=0.01)
    assert duration_of(file, "audio") == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(("container", "codec"), [("mp3", "mp3"), ("wav", "pcm_s16le")])
def test_the_duration_of_a_sound(container, codec):
    file = recording(container, None, codec)
    assert duration_of(file, "audio") == pytest.approx(5, abs=0.1)
    with pytest.raises(ValueError, match="it has no video"):
        duration_of(file, "video")


def ffmpeg(arguments, path):
    subprocess.run(["ffmpeg", "-v", "error", *arguments.split(), path], check=True)
    return path


SOUND = "-f lavfi -i sine=r=48000:d=40"
PICTURES = "-f lavfi -i testsrc=s=64x48:r=25:d=40"


@pytest.mark.parametrize(
    ("name", "arguments", "seconds"),
    [
        ("rounded.flv", f"{SOUND} -c:a aac", 40),
        ("rounded.wma", SOUND, 40),
        ("late.ts", f"{PICTURES} -itsoffset 3 {SOUND}", 43),
        ("early.ts", f"{SOUND} -itsoffset 3 {PICTURES} -vsync passthrough", 37),
        ("gap.opus", rf"{SOUND} -af aselect=not(between(t\,20\,25))", 40),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_sound_is_as_long_as_its_clock_runs(tmp_path, name, arguments, seconds):
    file = MemorySource(ffmpeg(arguments, tmp_path / name).read_bytes())
    assert duration_of(file, "audio") == pytest.approx(seconds, abs=0.15)


def test_a_video_that_cannot_be_planned_is_as_long_as_its_frames(tmp_path):
    """The header of two joined captures tells the length of one."""
    path = ffmpeg(f"{PICTURES} -c:v mpeg4 -g 250", tmp_path / "a.ts")
    whole = path.read_bytes()
    path.write_bytes(data := whole[len(whole) // 10 :] + whole)
    assert isinstance(try_index(data), IndexMismatchError)
    connector = MediaConnector(allowed_local_media_path=str(tmp_path))
    _, metadata = connector.fetch_video(path.as_uri())
    assert duration_of(MemorySource(data), "video") == metadata["duration"] > 70
