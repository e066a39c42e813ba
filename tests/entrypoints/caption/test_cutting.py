# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Clips are held to what the ffmpeg command decodes from them and their sources."""

import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.multimodal.sources.recordings import (
    combined,
    ffmpeg,
    heard,
    outage,
    recording,
    seen,
)
from tests.multimodal.video_decoders.clips import encode, remux
from tests.multimodal.video_decoders.odd_clips import (
    field_coded,
    hdr_clip,
    matroska_cropped,
)
from vllm.entrypoints.caption.outputs.cutting import sound
from vllm.entrypoints.caption.outputs.cutting.cutter import Cutter
from vllm.multimodal.sources.file import FileSource
from vllm.utils.media_fragments import TimeRange

SIZE = (96, 64)
COPIED, ENCODED = True, False
PALETTE = "hue=s=0,split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"


def cut(data, start=0, end=math.inf, tracks=()):
    """Writes `in` and `clip.mp4`. Returns whether the frames were copied."""
    Path("in").write_bytes(data)
    wanted = TimeRange(start, end)
    return Cutter().cut(FileSource(Path("in")), tracks, wanted, Path("clip.mp4"))


def run(command, name, options):
    arguments = [command, "-v", "error", "-i", name, *options.split()]
    done = subprocess.run(arguments, capture_output=True, check=True)
    assert name == "in" or not done.stderr
    return done.stdout


def pictures(name, options=""):
    """Upright, and in RGB by their colour tags."""
    options += " -an -vsync passthrough -c:v ppm -pix_fmt rgb24 -f image2pipe -"
    data = run("ffmpeg", name, options)
    head = b"\n".join(data.split(b"\n", 3)[:3]) + b"\n"
    width, height = map(int, head.split()[1:3])
    rows = np.frombuffer(data, np.uint8).reshape(-1, len(head) + 3 * width * height)
    return rows[:, len(head) :].reshape(-1, height, width, 3).astype(int)


def samples(name, channels=1):
    data = run("ffmpeg", name, f"-vn -ac {channels} -ar 48000 -f f32le -")
    return np.frombuffer(data, np.float32).reshape(-1, channels).squeeze()


def probed(options="-show_streams"):
    return json.loads(run("ffprobe", "clip.mp4", f"-of json {options}"))


def assert_shows(expected, is_copied):
    found = pictures("clip.mp4")
    assert found.shape == expected.shape
    # Neighbours in these clips differ by over 10.
    assert np.abs(found - expected).mean((1, 2, 3)).max() <= (0 if is_copied else 5)
    assert np.abs((found - expected).mean((0, 1, 2))).max() < 1


def clip(codec="h264", container="mp4", **options):
    return encode(codec, container, 40, options.pop("size", SIZE), g=10, **options)


CLIPS = {
    "B-frames": (lambda: clip(bf=3), COPIED),
    "open H.264": (lambda: clip(bf=3, params="open-gop=1"), ENCODED),
    "open HEVC": (lambda: clip("hevc", params="open-gop=1:min-keyint=10"), COPIED),
    "HEVC in TS": (lambda: clip("hevc", "mpegts", params="min-keyint=10"), COPIED),
    "10 bits in Matroska": (
        lambda: clip(container="matroska", pix_fmt="yuv422p10le"),
        COPIED,
    ),
    "full range": (lambda: clip(pix_fmt="yuvj420p"), COPIED),
    "turned": (lambda: clip(matrix=(0, 1, -1, 0)), COPIED),
    "turned and mirrored": (lambda: clip(matrix=(0, -1, -1, 0)), COPIED),
    "odd VP9": (lambda: clip("vp9", "webm", size=(97, 65), keyint_min=10), COPIED),
    "AV1": (lambda: clip("av1", preset=12), COPIED),
    "MPEG-4": (lambda: clip("mpeg4", sc_threshold=10**9), COPIED),
    "VP8": (lambda: clip("vp8", "webm"), ENCODED),
    "AVI": (lambda: clip(container="avi", bf=3), ENCODED),
    "MPEG-2": (lambda: clip("mpeg2video", "mpegts", bf=2), ENCODED),
    "MJPEG": (lambda: clip("mjpeg", "avi", pix_fmt="yuvj422p"), ENCODED),
    "RGB": (lambda: clip("png", "mov", pix_fmt="rgb24"), ENCODED),
    "no index": (
        lambda: ffmpeg(
            "avi",
            f"-vf {PALETTE} -c:v rawvideo",
            clip(),
        ),
        ENCODED,
    ),
}


@pytest.mark.parametrize("kind", CLIPS)
def test_a_clip_has_exactly_its_frames_and_is_copied_from_a_keyframe(kind):
    make, is_copyable = CLIPS[kind]
    assert cut(data := make(), 0.4, 1.04) == is_copyable
    source = pictures("in")
    assert_shows(source[10:26], is_copyable)
    assert not cut(data, 0.27, 0.9)
    assert_shows(source[7:23], ENCODED)


@pytest.mark.parametrize("kind", ["B-frames", "open HEVC"])
def test_a_copy_may_end_at_any_frame(kind):
    source = None
    for stop in (11, 12, 13, 19, 20, 21):
        assert cut(CLIPS[kind][0](), 0.4, stop / 25)
        source = pictures("in") if source is None else source
        assert_shows(source[10:stop], COPIED)
    assert float(probed("-show_format")["format"]["duration"]) == 0.44


def test_frames_that_an_edit_list_hides_stay_out():
    assert not cut(data := remux(clip(bf=3), "mp4", hide_frames=4))
    assert_shows(source := pictures("in"), ENCODED)
    assert cut(data, 0.24) and len(source) == 36
    assert_shows(source[6:], COPIED)


def test_two_fields_are_one_frame():
    cut(field_coded("mpegts")[0])
    assert_shows(pictures("in"), ENCODED)


def test_a_containers_crop_is_applied():
    assert not cut(matroska_cropped(3, 8, 10, 5))
    assert_shows(pictures("in", "-vf format=yuv444p,crop=iw-13:ih-13:3:8"), ENCODED)


@pytest.mark.parametrize(
    ("start", "end", "times", "seconds"),
    [
        (0, 0.3, [0, 0.04, 0.1, 0.25], 0.4),
        # A frame that is held belongs to each range that shows it.
        (0.3, 1, [0], 0.6),
        (1, 2.1, [0, 1, 1.03], 1.2),
    ],
)
def test_a_variable_rate_keeps_its_times(start, end, times, seconds):
    stamps = (0, 40, 100, 250, 400, 2000, 2030, 2200, 2240)
    cut(encode(size=SIZE, times=stamps, bf=2), start, end)
    found = probed("-show_frames -show_format")
    assert [float(frame["pts_time"]) for frame in found["frames"]] == times
    assert float(found["format"]["duration"]) == seconds


@pytest.mark.parametrize("start", [0, 0.1])
def test_hdr_keeps_its_depth_and_tags(start):
    assert cut(hdr_clip([(200, 40, 40)] * 2, "smpte2084"), start) == (start == 0)
    names = "pix_fmt", "color_space", "color_primaries", "color_transfer"
    stream = probed()["streams"][0]
    assert [stream[n] for n in names] == [
        "yuv420p10le",
        "bt2020nc",
        "bt2020",
        "smpte2084",
    ]


@pytest.mark.parametrize("start", [0, 0.1])
def test_wide_pixels_and_an_exact_rate_outlive_matroska(start):
    cut(ffmpeg("mkv", "-vf setsar=4/3 -r 30000/1001", clip()), start)
    stream = probed()["streams"][0]
    assert (stream["sample_aspect_ratio"], stream["r_frame_rate"]) == (
        "4:3",
        "30000/1001",
    )


def assert_is_of(first, stop):
    """The clip shows these tenths of a second, and their beeps come on time."""
    assert seen(pictures("clip.mp4")) == [n / 10 for n in range(first, stop)]
    seconds, times = heard(sound := samples("clip.mp4"), 48000)
    assert seconds == list(range(math.ceil(first / 10), math.ceil(stop / 10)))
    assert times == pytest.approx([s - first / 10 for s in seconds], abs=0.025)
    # This ffmpeg plays a track's last packet whole.
    assert -0.001 < len(sound) / 48000 - (stop - first) / 10 < 0.033


@pytest.mark.parametrize(
    ("suffix", "options", "codec"),
    [
        ("mp4", "", "aac"),
        ("mkv", "-output_ts_offset 5", "aac"),
        ("ts", "-output_ts_offset 700", "aac"),
        ("ts", "-c:a ac3", "ac3"),
        ("ts", "-c:a mp2", "mp3"),
        ("flv", "-c:a libmp3lame -ar 44100", "mp3"),
        ("mov", "-c:a pcm_s16le -ar 37800", "flac"),
        ("webm", "", "aac"),
        ("mpg", "", "aac"),
    ],
)
def test_sound_and_pictures_share_one_clock(suffix, options, codec):
    data = recording(suffix, 0, 5, options)
    cut(data, 2, 4)
    assert_is_of(20, 40)
    assert probed()["streams"][1]["codec_name"] == codec
    cut(data, 0.85, 2.8)
    assert_is_of(9, 28)


@pytest.mark.parametrize("codec", ["aac -aac_pns 0", "libmp3lame"])
def test_copied_sound_is_cut_to_the_sample(codec):
    noise = f"-f lavfi -i anoisesrc=d=1.6:r=48000 -c:v copy -c:a {codec}"
    cut(ffmpeg("mp4", noise, clip(bf=3)), 1.2, 1.52)
    assert samples("clip.mp4")[:15360] == pytest.approx(
        samples("in")[57600:72960], abs=1e-4
    )
    assert [s["duration"] for s in probed()["streams"]] == ["0.320000"] * 2


def test_lossless_sound_keeps_every_sample_of_every_channel(monkeypatch):
    monkeypatch.setattr(sound, "_WINDOW_SECONDS", 0.5)
    tones = "|".join(f"sin({n}*600*t)/4" for n in (1, 2, 3, 0.5, 5, 6))
    six = f"-f lavfi -i aevalsrc={tones}:c=5.1:s=48000:d=1.6 -c:v copy -c:a pcm_s16le"
    cut(ffmpeg("mov", six, clip(bf=3)), 0.2)
    found, source = samples("clip.mp4", 6), samples("in", 6)
    assert found.shape == (67200, 6) and (found == source[9600:]).all()


def test_a_gap_in_the_sound_stays():
    cut(recording("ts", 0, 5, outage(2, 3, of_sound=True)), 1, 5)
    seconds, times = heard(samples("clip.mp4"), 48000)
    assert (seconds, times) == ([1, 3, 4], pytest.approx([0, 2, 3], abs=0.025))


def test_a_joined_file_is_cut_across_its_seam():
    assert cut(recording("ts") + recording("ts", 2), 1, 3)
    assert seen(pictures("clip.mp4")) == [n / 10 for n in range(10, 30)]
    seconds, times = heard(samples("clip.mp4"), 48000)
    assert (seconds, times) == ([1, 2], pytest.approx([0, 1], abs=0.05))


def test_sound_may_end_before_or_after_the_pictures():
    cut(recording("mp4", 0, 4, sound=1), 2, 4)
    assert not samples("clip.mp4").any()
    cut(recording("mp4", 0, 2, sound=4))
    assert heard(samples("clip.mp4"), 48000)[0] == [0, 1, 2, 3]


def test_the_named_tracks_are_cut():
    cut(combined("mkv", recording("mp4"), recording("mp4", 7)), 1, 2, ("2", "3"))
    assert seen(pictures("clip.mp4"))[0] == 8
    assert heard(samples("clip.mp4"), 48000)[0] == [8]


def test_damage_fails_only_the_pieces_that_it_spoils():
    Path("whole").write_bytes(data := clip(bf=0))
    packet = json.loads(run("ffprobe", "whole", "-of json -show_packets"))["packets"][
        24
    ]
    at, size = int(packet["pos"]), int(packet["size"])
    damaged = data[:at] + bytes(size) + data[at + size :]
    with pytest.raises(ValueError, match="damaged"):
        cut(damaged, 0.8, 1.2)
    assert cut(damaged, 1.2)
    assert_shows(pictures("whole")[30:], COPIED)
