# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""From packets to short files, which are then loaded as a server would load them."""

import io
import os
import tempfile
from contextlib import closing

import av
import pytest

from vllm.entrypoints.caption.live import pump
from vllm.entrypoints.caption.live.cutter import Cutter, spread
from vllm.entrypoints.caption.live.frames import frames_of
from vllm.entrypoints.caption.live.short_files import ShortFiles
from vllm.entrypoints.caption.live.wall_clock import WallClock

from .footage import FPS, footage, frames_in


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with closing(ShortFiles()) as files:
        yield files


def demuxed(file):
    with av.open(io.BytesIO(file)) as container:
        stream = pump.largest_video(container)
        return pump.track_of(stream), [
            pump.configuration_of(stream),
            *pump.packets_of(stream),
        ]


def cut(track, packets, length, stride=None, is_recording=False, early=0):
    """The windows, and the causes of the breaks between them."""
    cutter, found = Cutter(length, stride or length, is_recording, early), []
    for frame in frames_of(track, packets):
        if cause := cutter.break_before(frame):
            found += [*cutter.finish(), cause]
        found += cutter.add(frame)
    return [*found, *cutter.finish()]


def numbers(files, track, window):
    file = files.write(track, window, window.start)
    return frames_in(file.path.read_bytes(), file.start, file.end)[0]


def claimed(window, zero, count, first=0):
    times = {first + n: zero + 1000 * n // FPS for n in range(count)}
    return [n for n, time in times.items() if window.start <= time < window.end]


@pytest.mark.parametrize(
    ("codec", "form", "length", "stride"),
    [
        ("h264", "mpegts", 1.3, 1.3),
        ("h264", "flv", 2, 0.7),
        ("h264", "matroska", 0.5, 3),
        ("h264-open", "fragments", 0.9, 0.9),
        ("hevc", "mpegts", 0.9, 0.9),
        ("hevc", "fragments", 2.8, 1.4),
        ("hevc-radl", "matroska", 0.7, 0.7),
        ("mpeg4", "matroska", 1.3, 1.3),
        ("mjpeg", "matroska", 1.3, 1.3),
        ("libvpx-vp9", "matroska", 1.3, 1.3),
    ],
)
def test_each_frame_is_in_the_windows_that_claim_it(files, codec, form, length, stride):
    track, packets = demuxed(footage(codec, form=form))
    windows = cut(track, packets, length, stride)
    zero = windows[0].start
    assert [w.start - zero for w in windows] == [
        round(1000 * stride) * n for n in range(len(windows))
    ]
    for window in windows:
        assert numbers(files, track, window) == claimed(window, zero, 200)
    if stride <= length:
        assert windows[-1].end - zero == 8000


@pytest.mark.parametrize("codec", ["h264", "h264-open", "hevc", "hevc-radl"])
def test_a_stream_that_is_joined_late_starts_at_its_next_keyframe(files, codec):
    track, packets = demuxed(footage(codec))
    windows = cut(track, [packets[0], *packets[30:]], 2)
    first = 68 if codec == "hevc-radl" else 70
    seen = [n for window in windows for n in numbers(files, track, window)]
    assert seen == list(range(first, 200))
    assert windows[-1].end - windows[0].start == 40 * len(seen)


def test_many_cameras_windows_end_at_different_times(files):
    assert set(spread(8, 10)) == set(spread(100, 1)) == {0}
    assert sorted(spread(32, 10)) == sorted([0, 2.5, 5, 7.5] * 8)
    track, packets = demuxed(footage())
    windows = cut(track, packets, 3, early=2)
    assert [w.end - w.start for w in windows] == [1000, 3000, 3000, 1000]
    assert [n for w in windows for n in numbers(files, track, w)] == list(range(200))


def test_a_first_packet_without_a_time_is_kept(files):
    track, packets = demuxed(footage())
    whole = cut(track, packets, 2)
    packets[1] = packets[1]._replace(time=pump.NO_TIME)
    assert cut(track, packets, 2) == whole


def test_a_window_is_given_within_a_second_of_its_end():
    track, packets = demuxed(footage())
    cutter, waits = Cutter(2, 2, False), []
    for frame in frames_of(track, packets):
        waits += [w.time_of(frame) - w.end for w in cutter.add(frame)]
    assert len(waits) == 3 and max(waits) < 1000


def test_only_the_needed_groups_are_held():
    track, packets = demuxed(footage(group=10))
    assert max(len(w.frames) for w in cut(track, packets, 0.4, 4)) <= 40


def shifted(packets, seconds):
    return [p._replace(time=p.time + round(seconds * pump.TICKS)) for p in packets]


@pytest.mark.parametrize(
    ("side", "seconds", "cause"),
    [
        (64, 0, "its clock went back"),
        (64, 100, "its clock jumped ahead by 97.0 s"),
        (96, 3, "its pictures changed from 64x64 yuv420p to 96x96 yuv420p"),
    ],
)
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_break_ends_the_windows_and_loses_no_frame(
    files, codec, side, seconds, cause
):
    track, before = demuxed(footage(codec, 3))
    after = demuxed(footage(codec, 3, side=side, first=75))[1][1:]
    packets = before + shifted(after, seconds)
    *windows, told, third, fourth = cut(track, packets, 2)
    assert told == cause
    seen = [numbers(files, track, window) for window in (*windows, third, fourth)]
    assert seen == [list(range(*r)) for r in ((50,), (50, 75), (75, 125), (125, 150))]

    if seconds < 100:
        recorded = [w for w in cut(track, packets, 2, is_recording=True) if w != told]
        assert [w.end for w in recorded] == [2000, 3000, 5000, 6000]


def test_frames_behind_a_hole_wait_for_a_keyframe(files):
    track, packets = demuxed(footage())
    found = cut(track, packets[:22] + packets[101:], 5)
    assert numbers(files, track, found[0]) == list(range(21))
    assert numbers(files, track, found[2]) == list(range(140, 200))


def test_a_slow_camera_has_no_breaks(files):
    track, packets = demuxed(footage(seconds=1))
    slow = [p._replace(time=p.time * 100) for p in packets]
    windows = cut(track, slow, 20)
    assert [n for w in windows for n in numbers(files, track, w)] == list(range(25))


def test_a_turned_recording_stays_turned(files):
    track, packets = demuxed(footage(seconds=1))
    track = track._replace(matrix=(-1, 0, 0, -1))
    (window,) = cut(track, packets, 2)
    assert numbers(files, track, window)[:3] == [0, 1 << 15, 1 << 14]


def test_the_wall_clock_goes_by_the_promptest_picture_and_follows_a_drift():
    clock = WallClock()
    for time in range(6):
        clock.note(time, 1005)
    assert clock.offset() == 1000
    for time in range(6, 4000):
        clock.note(time, 1000 + 1.001 * time)
        assert abs(clock.offset() - 1000 - time / 1000) < 0.4


def test_an_abandoned_folder_is_removed_and_one_in_use_is_not(files, tmp_path):
    (abandoned := tmp_path / "vllm-caption-live-old").mkdir()
    (abandoned / "lock").touch()
    for folder in (abandoned, files.folder):
        os.utime(folder, (0, 0))
    ShortFiles().close()
    assert list(tmp_path.iterdir()) == [files.folder]
