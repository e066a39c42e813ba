# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which sound a piece is given, judged by matching known words and not by a model."""

import subprocess
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.speech import soundtrack
from vllm.entrypoints.caption.speech.voice import FRAME, detector

from .spoken import RATE, WORDS, film, heard, music, noise, record, talk
from .web import Replying, Site


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def passages(path, start=None, end=None):
    parts = soundtrack.speech_in(Clip("a", str(path), start=start, end=end))
    return [passage for part in parts for passage in part.passages]


def words(path, start=None, end=None):
    return [word for each in passages(path, start, end) for word in heard(each.wav)]


def in_pieces(path, seconds, length):
    bounds = [*np.arange(0, seconds, length).round(3), round(seconds, 3)]
    return [word for piece in pairwise(bounds) for word in words(path, *piece)]


def test_the_detector_gives_what_sileros_own_interface_does():
    threads = torch.get_num_threads()
    with warnings.catch_warnings(action="ignore"):
        import silero_vad

        torch.set_num_threads(threads)
        reference = silero_vad.load_silero_vad()
    rows = torch.tensor(talk()[0][: 100 * FRAME], dtype=torch.float32)[None]
    expected = reference.audio_forward(rows, RATE)
    assert expected.min() < 0.1 < 0.9 < expected.max()
    torch.testing.assert_close(detector()(rows), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "options", "length"),
    [
        ("a.wav", "", 0.4),
        ("a.flac", "-ar 44100 -ac 2", 1.7),
        ("a.mp3", "-b:a 96k", 2.9),
        ("a.mp4", "-ar 48000", 1.3),
        ("a.mkv", "-c:a flac", 5),
        ("a.ts", "-ar 48000 -output_ts_offset 3600", 3.3),
    ],
)
def test_each_word_lies_whole_in_one_piece(name, options, length):
    samples, _ = talk()
    (film if name in ("a.mp4", "a.mkv", "a.ts") else record)(name, samples, options)
    assert in_pieces(name, len(samples) / RATE - 0.05, length) == WORDS


@pytest.mark.parametrize("background", [noise(20, 0.008), music(20) / 10])
def test_pieces_meet_between_words_over_a_background(background):
    samples, _ = talk()
    record("a.wav", samples + background[: len(samples)])
    assert in_pieces("a.wav", len(samples) / RATE, 2.1) == WORDS


def test_a_range_that_begins_and_ends_in_pauses_has_its_own_words():
    samples, times = talk()
    record("a.wav", samples)
    pauses = [round((a[1] + b[0]) / 2, 3) for a, b in pairwise(times)]
    for number in range(0, len(pauses) - 2, 2):
        assert (
            words("a.wav", *pauses[number : number + 3 : 2]) == WORDS[number + 1 :][:2]
        )


def test_a_long_recording_is_taken_in_parts_and_short_passages(monkeypatch):
    monkeypatch.setattr(soundtrack, "_PART", 21 * RATE)
    record("a.wav", talk(WORDS * 3)[0])
    found = passages("a.wav")
    assert [word for each in found for word in heard(each.wav)] == WORDS * 3
    assert max(each.end - each.start for each in found) <= 15
    assert all(a.end <= b.start for a, b in pairwise(found))


def test_times_are_on_the_clock_of_the_pictures():
    samples, times = talk(WORDS[:4], gaps=[4])
    film("early.mp4", samples)
    late = "-i early.mp4 -itsoffset 2 -i early.mp4 -map 0:v -map 1:a -c copy late.mkv"
    subprocess.run(["ffmpeg", "-v", "error", *late.split()], check=True)
    found = [(each.start, each.end) for each in passages("late.mkv", 5, 15)]
    np.testing.assert_allclose(found, np.add(times[1:3], 2), atol=0.2)


def test_a_lone_word_joins_those_nearby():
    record("a.wav", talk(WORDS[:4], gaps=[2, 2, 5, 1])[0])
    assert [heard(each.wav) for each in passages("a.wav")] == [WORDS[:3], WORDS[3:4]]


def test_sound_that_ends_before_the_pictures_is_not_doubled():
    samples, _ = talk(WORDS[:4], gaps=[0.3, 0.3, 0.3, 0])
    record("a.flac", samples)
    mux = "-i a.flac -f lavfi -i testsrc=size=64x48:rate=10:duration=9 -c:a copy a.mkv"
    subprocess.run(["ffmpeg", "-v", "error", *mux.split()], check=True)
    for cut in np.array([-0.3, 0.02, 0.5, 2]) + round(len(samples) / RATE, 3):
        assert words("a.mkv", 0, cut) + words("a.mkv", cut, 9) == WORDS[:4]


def test_a_very_quiet_voice_is_heard():
    record("a.wav", talk()[0] / 300, "-c:a pcm_f32le")
    assert words("a.wav") == WORDS


@pytest.mark.parametrize(
    "samples",
    [np.zeros(5 * RATE), noise(10), noise(10, 1e-3), music(15), np.zeros(10)],
    ids=["silence", "noise", "hiss", "music", "a moment"],
)
def test_what_is_not_speech_is_not_passed_on(samples):
    assert passages(record("a.wav", samples)) == []


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", "-an"), ("a.gif", ""), ("a.ts", "-af aselect=0")]
)
def test_a_video_without_sound_has_no_speech(name, options):
    film(name, talk(WORDS[:4])[0], options)
    assert passages(name) == passages(name, 1, 2) == []


def test_a_named_track_is_the_one_heard():
    record("a.wav", talk(WORDS[:2])[0])
    record("b.wav", talk(WORDS[2:4])[0])
    mux = "ffmpeg -v error -i a.wav -i b.wav -map 0 -map 1 -c copy both.mka"
    subprocess.run(mux.split(), check=True)
    assert words(f"{Path('both.mka').absolute().as_uri()}#track=1") == WORDS[2:4]


def test_sound_behind_other_bytes_is_found():
    record("a.mp3", talk(WORDS[:3])[0], "-b:a 96k -id3v2_version 0")
    Path("b.mp3").write_bytes(noise(1).tobytes() + Path("a.mp3").read_bytes())
    assert words("b.mp3") == WORDS[:3]


def test_bad_input_is_an_error_and_not_silence():
    Path("text.mp4").write_text("Not a video.")
    with pytest.raises(ValueError, match="audio"):
        passages("text.mp4")
    with pytest.raises(OSError, match="No such file"):
        passages("missing.mp4")
    with pytest.raises(ValueError, match="after the recording's end"):
        passages(record("a.wav", noise(2)), 10, 12)


def test_a_piece_of_a_remote_recording_fetches_little_of_it():
    samples = np.zeros(1200 * RATE)
    speech = talk(WORDS[:3])[0]
    samples[600 * RATE :][: len(speech)] = speech
    data, sent = Path(record("a.mov", samples, "-c:a pcm_s16le")).read_bytes(), []

    class Counting(Replying):
        def do_GET(self):
            self.reply_with_file(data, '"1"')

        def reply(self, status, body=b"", headers=None):
            sent.append(len(body))
            super().reply(status, body, headers)

    with Site(Counting) as site:
        assert words(f"{site.url}/a.mov", 598, 606) == WORDS[:3]
    assert sum(sent) < len(data) / 8
