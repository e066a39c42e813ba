# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The pictures and the sound of a joined or interrupted recording stay together."""

import struct

import numpy as np
import pytest
import torch

from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.media.soundtrack import load_soundtrack
from vllm.multimodal.sources.parts import find_parts
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.planning.index import build_index

from ..audio_decoders.backends import FFMPEG_BACKENDS
from ..video_decoders.backends import EVERY_BACKEND
from ..video_decoders.clips import data_url
from .recorded import Recorded
from .recordings import RATE, ffmpeg, heard, outage, recording, seen

MOVED = "-mpegts_start_pid 0x300"
SECOND_PARTS = {
    "ts": ("ts", {}),
    "ts, other ids": ("ts", {"options": MOVED}),
    "ts, clock runs on": ("ts", {"options": f"{MOVED} -output_ts_offset 2.2"}),
    "ts, an hour later": ("ts", {"options": "-output_ts_offset 3600"}),
    "ts, other service": ("ts", {"options": f"{MOVED} -mpegts_service_id 9"}),
    "ts, other sound id": ("ts", {"options": "-streamid 1:777"}),
    "ts, ids swapped": ("ts", {"options": "-map 1 -map 0"}),
    "ts, other codecs": ("ts", {"options": "-c:v mpeg2video -q:v 2 -c:a ac3"}),
    "ts, other size": ("ts", {"options": MOVED, "size": "96x64"}),
    "mkv": ("mkv", {}),
    "mkv, other format": ("mkv", {"options": "-c:a flac -ar 16000", "size": "96x64"}),
    "webm": ("webm", {}),
    "mp4": ("mp4", {}),
    "flv": ("flv", {}),
    "mpg": ("mpg", {}),
    "avi": ("avi", {}),
}


def joined(kind):
    suffix, second = SECOND_PARTS[kind]
    return recording(suffix) + recording(suffix, 2, **second) + recording(suffix, 4)


def play(data, fragment="", video=None, audio="pyav"):
    """What each frame shows and when, and which seconds are heard and when."""
    video = {"backend": "pyav", "num_frames": -1} | (video or {})
    connector = MediaConnector({"video": video, "audio": {"audio_backend": audio}})
    loaded = connector.fetch_video(url := data_url(data) + fragment)
    frames, metadata = loaded.media
    sound = heard(*load_soundtrack(connector, url, loaded))
    return (
        seen(torch.as_tensor(frames).cpu()),
        describe_video(metadata).timestamps,
        *sound,
    )


def assert_together(played, seconds, start=0):
    shown, times, beeps, beep_times = played
    assert shown == [round(s + n / RATE, 1) for s in seconds for n in range(RATE)]
    assert beeps == list(seconds)
    assert beep_times == pytest.approx(np.subtract(times[::RATE], start), abs=0.05)


@pytest.mark.parametrize("audio", FFMPEG_BACKENDS)
@pytest.mark.parametrize("kind", SECOND_PARTS)
def test_every_part_is_shown_with_its_sound(kind, audio):
    played = play(joined(kind), audio=audio)
    assert_together(played, range(6))
    assert played[1] == pytest.approx(played[0], abs=0.05)


@pytest.mark.parametrize("kind", SECOND_PARTS)
def test_a_range_across_a_join(kind):
    assert_together(play(joined(kind), "#t=2.95,4.95"), [3, 4], 2.95)


@pytest.mark.parametrize("video", EVERY_BACKEND)
@pytest.mark.parametrize("kind", ["ts", "ts, other ids", "mkv", "mp4"])
def test_every_backend(kind, video):
    assert_together(play(joined(kind), video=video), range(6))


@pytest.mark.parametrize("kind", ["ts, other ids", "mkv", "mp4", "webm"])
def test_a_file_that_is_read_in_parts_has_the_same_frames(kind):
    data = joined(kind)
    frames, metadata = VideoBackend.load_bytes(Recorded(data), 3, backend="pyav")
    assert seen(frames) == [0, 2.9, 5.9]
    assert metadata["duration"] == build_index(data).timeline.source.duration == 6


@pytest.mark.parametrize("flags", ["dash+global_sidx", "dash", "dash+skip_trailer"])
def test_parts_that_index_their_fragments(flags):
    options = f"-movflags frag_keyframe+{flags}"
    data = b"".join(recording("mp4", first, options=options) for first in (0, 2, 4))
    for source in (data, Recorded(data)):
        frames, _ = VideoBackend.load_bytes(source, 2, backend="pyav")
        assert seen(frames) == [0, 5.9]


def test_indexed_fragments_are_not_visited_unless_the_index_is_wrong():
    whole = recording("mp4", 0, 16, "-movflags frag_keyframe+dash+global_sidx")
    assert len(find_parts(source := Recorded(2 * whole))) == 2
    fragments = slice(whole.index(b"moof"), whole.rindex(b"mdat"))
    assert not source.was_read[fragments].any()
    wrong = bytearray(whole)
    wrong[whole.index(b"sidx") + 39] ^= 1
    assert len(find_parts(Recorded(2 * bytes(wrong)))) == 2


@pytest.mark.parametrize("suffix", ["ts", "mkv", "flv", "mpg"])
def test_thirty_parts_do_not_drift(suffix):
    data = (recording(suffix) + recording(suffix, 2)) * 15
    assert_together(play(data), [0, 1, 2, 3] * 15)
    assert_together(play(data, "#t=55,58"), [3, 0, 1], 55)


@pytest.mark.parametrize("audio", FFMPEG_BACKENDS)
def test_segments_whose_sound_overlaps_do_not_drift(audio):
    """Each is padded to whole packets, though their clock runs on."""
    offsets = (f"-copyts -muxdelay 0 -output_ts_offset {n + 1}" for n in range(8))
    data = b"".join(recording("ts", n, 1, o) for n, o in enumerate(offsets))
    _, times, beeps, beep_times = play(data, audio=audio)
    assert beeps == list(range(8))
    assert beep_times == pytest.approx(times[::RATE], abs=0.1)


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_parts_with_more_sound_or_none(suffix):
    parts = recording(suffix, sound=0), recording(suffix, 2, 1, sound=3)
    data = b"".join([*parts, recording(suffix, 5, sound=0), recording(suffix, 7)])
    shown, times, beeps, beep_times = play(data)
    assert times == pytest.approx(shown, abs=0.06)
    assert beeps == [2, 3, 4, 7, 8]
    assert beep_times == pytest.approx(beeps, abs=0.06)


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_the_last_picture_stays_while_the_sound_goes_on(suffix):
    data = recording(suffix, 0, 16, outage(2, 14))
    shown, _, beeps, _ = play(data, "#t=5,8")
    assert (set(shown), beeps) == ({1.9}, [5, 6, 7])
    assert_together(play(data, "#t=14,16"), [14, 15], 14)


def test_an_outage_of_both_is_closed_for_both():
    data = recording("ts", 0, 16, outage(2, 14, of_sound=True))
    assert_together(play(data), [0, 1, 14, 15])
    assert_together(play(data, "#t=3,4"), [15], 3)
    for fetch in (MediaConnector().fetch_audio, MediaConnector().fetch_video):
        with pytest.raises(ValueError, match="after the recording's end"):
            fetch(data_url(data) + "#t=14,16")


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_a_soundtrack_begins_with_the_first_picture(suffix):
    data = ffmpeg(suffix, "-ss 0.1 -c copy -copyinkf", recording("ts", 0, 3))
    assert_together(play(data), [1, 2])
    assert heard(*MediaConnector().fetch_audio(data_url(data)))[0] == [0, 1, 2]


def with_edits(data, starts, milliseconds):
    """Both tracks show only the stretches that begin at these seconds."""
    scales = iter([10240, 48000])

    def rewritten(data):
        boxes = b""
        while data:
            size, kind = struct.unpack_from(">I4s", data)
            body, data = data[8:size], data[size:]
            if kind == b"elst":
                scale, delay = next(scales), int.from_bytes(body[12:16])
                edits = [(milliseconds, delay + s * scale, 1 << 16) for s in starts]
                body = np.array([0, len(edits), *np.ravel(edits)], ">u4").tobytes()
            elif kind in (b"moov", b"trak", b"edts"):
                body = rewritten(body)
            boxes += struct.pack(">I4s", 8 + len(body), kind) + body
        return boxes

    return rewritten(data)


@pytest.mark.parametrize("video", EVERY_BACKEND)
def test_thirty_edits_do_not_drift(video):
    starts = [*range(0, 16, 2)] * 4
    data = with_edits(recording("mp4", 0, 16), starts[:30], 1005)
    shown, times, beeps, beep_times = play(data, video=video)
    firsts = [time for second, time in zip(shown, times) if second in starts]
    assert firsts == pytest.approx(1.005 * np.arange(30), abs=1.01 / RATE)
    assert beeps == starts[:30]
    assert beep_times == pytest.approx(1.005 * np.arange(30), abs=0.12)
