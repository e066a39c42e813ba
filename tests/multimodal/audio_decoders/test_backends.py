# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each backend gives the right samples, or names what is wrong with the file."""

import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import regex as re
import soundfile

from vllm.multimodal.audio_decoders import pyav
from vllm.multimodal.media import audio as audio_module
from vllm.multimodal.media.audio import AudioMediaIO, load_audio

from .backends import ANY_FORMAT_BACKENDS, BACKENDS, FFMPEG_BACKENDS
from .tracks import AMPLITUDE, amplitude, encode, load


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("sr", [None, 16000, 48000])
@pytest.mark.parametrize(
    ("codec", "channels"), [("u8", 2), ("s16le", 2), ("s24le", 8), ("f64le", 3)]
)
def test_channels_keep_their_order_and_scale(backend, sr, codec, channels):
    data = encode("wav", f"-c:a pcm_{codec}", channels=channels)
    audio, rate = load(data, backend, sr, mono=False)
    assert (rate, audio.shape) == (sr or 44100, (channels, 2 * rate))
    assert audio.dtype == np.float32 and audio.flags.c_contiguous
    heard = [[amplitude(row, rate, c) for c in range(channels)] for row in audio]
    np.testing.assert_allclose(heard, AMPLITUDE * np.eye(channels), atol=0.005)
    if channels == 2:
        np.testing.assert_array_equal(load(data, backend, sr)[0], audio.mean(0))


@pytest.mark.parametrize("muxer", ["ipod", "mp3", "flac", "ogg", "wav", "webm"])
def test_pyav_reads_a_sound_file_without_its_python_loop(muxer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(pyav, "blocks_by_packet")
        by_filter, _ = load(encode(muxer), "pyav", mono=False)
    monkeypatch.setattr(pyav, "_as_file", Mock(side_effect=OSError))
    np.testing.assert_array_equal(load(encode(muxer), "pyav", mono=False)[0], by_filter)


@pytest.mark.parametrize("backend", ANY_FORMAT_BACKENDS)
@pytest.mark.parametrize("muxer", ["mp3", "adts"])
def test_a_change_of_rate_and_channels_keeps_time_and_pitch(backend, muxer):
    data = encode(muxer) + encode(muxer, rate=32000, channels=1)
    audio, rate = load(data, backend)
    assert rate in (44100, 32000)
    assert len(audio) / rate == pytest.approx(4, abs=0.15)
    assert amplitude(audio[:rate], rate, 0) == pytest.approx(AMPLITUDE / 2, rel=0.1)
    assert amplitude(audio[-rate:], rate, 0) == pytest.approx(AMPLITUDE, rel=0.1)
    with pytest.raises(ValueError, match="channel count changes"):
        load(data, backend, mono=False)


@pytest.mark.parametrize(
    ("muxer", "options", "live", "copies"),
    [("mp3", "", False, 2), ("mp3", "-q:a 4", True, 1), ("ogg", "", False, 2)],
)
def test_soundfile_refuses_what_it_would_cut_short(muxer, options, live, copies):
    data = encode(muxer, options, live=live) * copies
    with pytest.raises(ValueError, match="try the torchcodec or pyav backend"):
        load(data, "soundfile")
    for backend in FFMPEG_BACKENDS:
        audio, rate = load(data, backend)
        assert len(audio) / rate == pytest.approx(2 * copies, abs=0.1)


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
@pytest.mark.parametrize(
    "options", ["-write_xing 0", "-write_id3v1 1 -metadata title=a"]
)
def test_soundfile_reads_a_whole_mp3(options, rate):
    audio, _ = load(encode("mp3", options, rate), "soundfile")
    assert len(audio) == pytest.approx(2 * rate, abs=2304)


def test_soundfile_refuses_to_lose_a_few_frames_of_a_low_rate_mp3():
    data = encode("mp3", "-q:a 7 -write_xing 0", 8000, seconds=0.4)
    with pytest.raises(ValueError, match="does not state its length"):
        load(data, "soundfile")


@pytest.mark.parametrize("codec", ["f32le", "alaw", "mulaw", "s24le"])
def test_soundfile_never_takes_wave64_for_another_encoding(codec):
    data = encode("w64", f"-c:a pcm_{codec}", channels=3)
    if codec == "s24le":
        np.testing.assert_array_equal(load(data, "soundfile")[0], load(data, "pyav")[0])
    else:
        with pytest.raises(ValueError, match="Wave64"):
            load(data, "soundfile")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_few_samples_can_be_resampled(backend):
    data = encode("wav", "-af atrim=end_sample=10")
    assert load(data, backend, 16000)[0].shape == (4,)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_tag_need_not_be_utf8(backend):
    data = encode("wav", "-metadata title=cafe").replace(b"cafe", b"caf\xe9")
    assert load(data, backend)[0].shape == (88200,)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_kind_of_source(backend, tmp_path):
    (path := tmp_path / "it's: a,b.flac").write_bytes(encode("flac"))
    expected, _ = soundfile.read(path, dtype="float32")
    with path.open("rb") as file:
        for source in (path, str(path), file):
            audio, _ = load_audio(source, sr=None, mono=False, backend=backend)
            np.testing.assert_array_equal(audio.T, expected)
    with pytest.raises(ValueError, match="no such file"):
        load_audio(tmp_path / "absent.wav", backend=backend)


@pytest.fixture
def served(tmp_path):
    """The URL of `tmp_path`, and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = partial(Handler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


CONCAT = b"ffconcat version 1.0\nfile other.ts\n"
HLS = b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n"
# FFmpeg looks past a tag, so a list need not begin its file.
ID3_TAG = b"ID3\4\0\0\0\0\0\x0a" + bytes(10)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("tag", [b"", ID3_TAG], ids=["plain", "tagged"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.ffconcat", CONCAT), ("a.wav", CONCAT), ("a.gsm", CONCAT), ("a.m3u8", HLS)],
)
def test_no_source_opens_another_file_or_url(
    backend, tag, name, text, served, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("other.ts").write_bytes(encode("mpegts"))
    (path := tmp_path / name).write_bytes(tag + text)
    url, asked = served
    with path.open("rb") as file:
        attempts = [partial(AudioMediaIO(audio_backend=backend).load_file, path)] + [
            partial(load_audio, source, sr=None, backend=backend)
            for source in (path, name, file, f"{url}/{name}")
        ]
        for attempt in attempts:
            try:
                audio, rate = attempt()
            except ValueError as error:
                assert ("Invalid" if tag else "playlist") in str(error)
            else:
                # Any bytes are GSM, but these are too few for the other file's 2 s.
                assert tag and name == "a.gsm" and len(audio) < rate / 10
    assert set(asked) == {f"/{name}"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_name_is_never_one_of_ffmpegs_protocols(backend, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(encode("wav"))
    with pytest.raises(ValueError, match="no such file"):
        load_audio(f"concat:{path}|{path}", backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_url_is_read(backend, served, tmp_path):
    (tmp_path / "a.wav").write_bytes(encode("wav"))
    assert len(load_audio(f"{served[0]}/a.wav", sr=None, backend=backend)[0]) == 88200
    with pytest.raises(ValueError, match="404"):
        load_audio(f"{served[0]}/b.wav", backend=backend)


@pytest.mark.parametrize("backend", ANY_FORMAT_BACKENDS)
@pytest.mark.parametrize(("muxer", "suffix"), [("s8", "sb"), ("s16le", "sw")])
def test_a_format_without_a_header_is_known_by_name(backend, muxer, suffix, tmp_path):
    (path := tmp_path / f"a.{suffix}").write_bytes(encode(muxer, channels=1))
    audio, rate = AudioMediaIO(audio_backend=backend).load_file(path)
    assert (len(audio), rate) == (88200, 44100)
    assert amplitude(audio, rate, 0) == pytest.approx(AMPLITUDE, rel=0.05)


def scrambled():
    """A sound container whose packets are noise, as an encrypted file's are."""
    data = encode("ipod", "-movflags +faststart")
    start = data.index(b"mdat") + 2000
    return data[:start] + np.random.default_rng(0).bytes(len(data) - start)


@pytest.mark.parametrize("backend", ANY_FORMAT_BACKENDS)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "it is empty"),
        (lambda: b"<!DOCTYPE html><html>", "web page"),
        (lambda: b"ffconcat version 1.0\nfile other.wav\n", "playlist"),
        (lambda: b'<?xml version="1.0"?>\n<MPD type="static">', "playlist"),
        (lambda: b"plain words " * 50, "format is unknown"),
        (lambda: encode("wav", "-af atrim=end_sample=0"), "no audio samples"),
        (lambda: encode("ipod")[:5000], "moov"),
        (lambda: encode("mp4", "-f lavfi -i color=d=1 -an"), "no audio stream"),
        (scrambled, "packets cannot be decoded"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(backend, make, cause):
    with pytest.raises(ValueError, match=cause):
        load(make(), backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("muxer", ["ipod", "mp3", "flac", "ogg", "wav", "webm"])
def test_damage_gives_samples_or_a_value_error(backend, muxer):
    random = np.random.default_rng(0)
    for _ in range(15 * int(os.environ.get("VLLM_TEST_FUZZ_SCALE", "1"))):
        data = np.frombuffer(encode(muxer, seconds=0.5), np.uint8).copy()
        reach = random.choice([64, 600, len(data)])
        data[random.integers(-reach, reach, 4)] = random.integers(0, 256, 4)
        try:
            audio, rate = load(data.tobytes(), backend, 16000, max_duration_s=10)
        except ValueError as error:
            assert re.match("Invalid or corrupted|Audio exceeds", str(error))
        else:
            assert rate == 16000 and audio.ndim == 1 and 0 < len(audio) <= 160000


def test_only_auto_falls_back(monkeypatch):
    monkeypatch.setattr(audio_module, "AudioDecoder", None)
    with pytest.raises(ImportError, match="torchcodec"):
        load(encode("mp3"), "torchcodec")
    for data, reader in [(encode("mp3"), "soundfile"), (encode("mp3") * 2, "pyav")]:
        np.testing.assert_array_equal(load(data, "auto")[0], load(data, reader)[0])
