# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The parts of a joined file, its streams, and the clock that they share."""

import random

import numpy as np
import pytest

from vllm.multimodal.sources.byte_source import as_file
from vllm.multimodal.sources.clock import clock_of, restarts
from vllm.multimodal.sources.demuxing import format_name, opened
from vllm.multimodal.sources.endings import is_cut_short
from vllm.multimodal.sources.parts import find_parts
from vllm.multimodal.sources.programmes import programmes_of
from vllm.multimodal.sources.tracks import choose_streams

from .recorded import Recorded
from .recordings import combined, outage, recording

TWO_CHANNELS = "-program st=0:st=1 -program st=2:st=3"


def chosen(data, *tracks):
    with opened(as_file(data)) as container:
        return [s and s.index for s in choose_streams(container, data, tracks)]


@pytest.mark.parametrize("kind", [bytes, Recorded])
@pytest.mark.parametrize(
    ("suffix", "first", "second"),
    [
        ("mkv", "", ""),
        ("mkv", "-live 1", "-live 1"),
        ("mp4", "", "-movflags faststart"),
        ("mp4", "-movflags frag_keyframe+empty_moov", ""),
        ("flv", "", ""),
        ("ts", "", "-mpegts_start_pid 0x300"),
        ("ts", "", "-mpegts_service_id 7"),
        ("m2ts", "", "-c:a ac3"),
    ],
)
def test_parts_are_found(kind, suffix, first, second):
    first, second = recording(suffix, options=first), recording(suffix, options=second)
    assert find_parts(kind(first)) == [(0, len(first))]
    starts = [start for start, _ in find_parts(kind(first + second + first))]
    # A transport stream's first packet only names its service.
    assert starts == pytest.approx([0, len(first), len(first + second)], abs=196)


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_a_part_is_found_behind_one_that_was_cut(suffix):
    first = recording(suffix)[:-3001]
    second = recording(suffix, options="-mpegts_start_pid 0x300")
    assert find_parts(first + second)[1][0] == pytest.approx(len(first), abs=188)


def test_a_change_in_another_channel_parts_nothing():
    channels = recording("ts", size="96x64"), recording("ts", 20)
    before = combined("ts", *channels, options=TWO_CHANNELS)
    after = combined("ts", *channels, options=f"{TWO_CHANNELS} -streamid 2:900")
    assert programmes_of(after) == {256: 1, 257: 1, 900: 2, 259: 2}
    assert len(find_parts(before + after)) == 1
    assert len(find_parts(before + after, ("2",))) == 2


def test_both_streams_come_from_one_programme():
    channels = recording("ts", options="-ac 2"), recording("ts", size="96x64")
    data = combined("ts", *channels, options=TWO_CHANNELS)
    assert chosen(data) == chosen(data, "3") == [2, 3]
    assert chosen(data, "0") == chosen(data, "1") == [0, 1]
    assert chosen(combined("mkv", *channels, options="-disposition 0")) == [2, 1]


def test_the_pictures_set_the_pace_unless_that_would_cover_sound():
    for part, step in [(recording("ts"), 2), (recording("ts", sound=3), 3)]:
        (whole,) = clock_of(part * 3, ()).parts
        assert np.unique(whole.video) == pytest.approx([0, step, 2 * step], abs=0.07)
        np.testing.assert_array_equal(np.unique(whole.audio), np.unique(whole.video))


def test_only_an_outage_of_both_streams_is_closed():
    assert clock_of(recording("ts", 0, 14, outage(1, 13)), ()).is_plain
    clock = clock_of(recording("ts", 0, 14, outage(1, 13, of_sound=True)), ())
    assert clock.end - clock.start == pytest.approx(2, abs=0.05)
    assert np.subtract(clock.splices, clock.start) == pytest.approx([1], abs=0.05)


@pytest.mark.parametrize(
    ("stamps", "keyframes", "found"),
    [
        ([0, 9, 3, 6, 18, 12, 15], [0], []),
        ([0, 1, 2, 0, 1, 2], [0, 3], [3]),
        ([0, 1, 5000, 3, 4], [0, 3], []),
        ([*range(50, 70), 1, 2, 3], [0], [20]),
        ([*range(50, 70), 1, 71, 72], [0], []),
    ],
    ids=["reordered", "joined", "stray", "joined between keyframes", "stray and early"],
)
def test_a_restart_is_told_from_reordering_and_damage(stamps, keyframes, found):
    is_keyframe = np.isin(np.arange(len(stamps)), keyframes)
    assert restarts(np.array(stamps, float), is_keyframe).tolist() == found


def test_a_range_reads_only_the_start_of_a_long_stream():
    source = Recorded(recording("ts", options="-muxrate 400k") * 200)
    clock = clock_of(source, (), seconds=20)
    assert 20 < clock.end - clock.start < 80
    assert source.was_read.mean() < 0.25


def test_an_ordinary_file_needs_no_clock():
    assert clock_of(recording("mp4"), ()) is clock_of(recording("mkv"), ()) is None


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("mp4", "-movflags faststart"),
        ("mp4", "-movflags frag_keyframe+empty_moov"),
        ("mkv", ""),
        ("mkv", "-live 1"),
        ("ts", ""),
        ("m2ts", ""),
        ("flv", ""),
        ("avi", ""),
        ("ogv", "-c:v libtheora -c:a libvorbis"),
    ],
)
def test_a_file_that_is_cut_short_is_told_from_a_whole_one(suffix, options):
    data = recording(suffix, options=options)
    with opened(as_file(data)) as container:
        name = format_name(container)
    assert not is_cut_short(data, name)
    assert is_cut_short(data[: len(data) * 3 // 4 | 1], name)


def test_a_phones_trailer_is_no_cut():
    assert not is_cut_short(recording("mp4") + b"\0\0\1\x0aImage_UTC_Data", "mov")


@pytest.mark.parametrize("suffix", ["ts", "mkv", "mp4", "mpg"])
def test_damage_gives_a_clock_or_none(suffix, fuzz_scale):
    whole = recording(suffix) + recording(suffix, options="-mpegts_start_pid 0x300")
    rng = random.Random(0)
    for _ in range(25 * fuzz_scale):
        data = bytearray(whole[: rng.choice([len(whole), rng.randrange(len(whole))])])
        for _ in range(rng.choice([1, 30, 300]) if data else 0):
            data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
        clock = clock_of(bytes(data), ())
        assert clock is None or np.isfinite([clock.start, clock.end]).all()
