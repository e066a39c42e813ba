# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A guess at the format is never believed. A media type or a suffix is."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pybase64
import pytest

from vllm.connections import HTTPConnection
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.media.audio import load_audio

from .backends import ANY_FORMAT_BACKENDS, BACKENDS
from .tracks import AMPLITUDE, amplitude, encode, load

# FFmpeg 5 takes the first for AMR.
JUNK = {
    "pattern": b"\xde\xad\xbe\xef" * 25_000,
    "noise": np.random.default_rng(0).bytes(1_500_000),
    "zeros": bytes(70_000),
    "false_frame": b"\xff\xfb\x94\x00" + bytes(500),
    "short_tag": b"ID3\4\0\0\0\0\0\x0a" + b"cover art " * 9000,
    "endless_tag": b"ID3\4\0\0\x7f\x7f\x7f\x7f",
}


def raw(muxer, rate=8000, channels=1):
    return encode(muxer, rate=rate, channels=channels)


def upload(data, media_type, backend=ANY_FORMAT_BACKENDS[0]):
    url = f"data:{media_type};base64,{pybase64.b64encode_as_string(data)}"
    return MediaConnector({"audio": {"audio_backend": backend}}).fetch_audio(url)


def assert_tone(sound, rate=8000, channels=1):
    assert (len(sound[0]), sound[1]) == (2 * rate, rate)
    assert amplitude(*sound, 0) == pytest.approx(AMPLITUDE / channels, rel=0.1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("junk", JUNK)
def test_an_mp3_behind_other_bytes(backend, junk):
    data = encode("mp3", "-id3v2_version 0")
    audio, rate = upload(JUNK[junk] + data, "audio/mpeg", backend)
    assert rate == 44100
    np.testing.assert_array_equal(audio, load(data, backend)[0])


@pytest.mark.parametrize("backend", ANY_FORMAT_BACKENDS)
@pytest.mark.parametrize("muxer", ["adts", "mp2", "ac3", "mpeg"])
def test_another_stream_behind_other_bytes(backend, muxer):
    try:
        audio, rate = load(JUNK["pattern"] + encode(muxer), backend)
    except ValueError as error:
        # The system's FFmpeg may be one that takes these bytes for something else.
        assert backend == "torchcodec" and muxer in ("ac3", "mpeg"), error
        return
    assert len(audio) / rate == pytest.approx(2, abs=0.07)
    assert amplitude(audio, rate, 0) == pytest.approx(AMPLITUDE / 2, rel=0.1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", [*JUNK, "mulaw", "alaw", "s16le"])
def test_a_format_in_doubt_is_refused(backend, kind):
    with pytest.raises(ValueError, match="needs a media type|soundfile backend"):
        upload(JUNK.get(kind) or raw(kind), "audio/mpeg", backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("muxer", "media_type", "rate", "channels"),
    [
        ("mulaw", "audio/basic", 8000, 1),
        ("mulaw", "audio/PCMU", 8000, 1),
        ("mulaw", "audio/x-mulaw; rate=16000", 16000, 1),
        ("alaw", "audio/PCMA", 8000, 1),
        ("s16be", "audio/L16;rate=16000;channels=2", 16000, 2),
        ("s16le", "audio/L16;codec=pcm;rate=24000", 24000, 1),
    ],
)
def test_the_media_type_says_what_it_is(backend, muxer, media_type, rate, channels):
    sound = upload(raw(muxer, rate, channels), media_type, backend)
    assert_tone(sound, rate, channels)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("muxer", "name"), [("mulaw", "a.ul"), ("mulaw", "a.ULAW"), ("alaw", "a.al")]
)
def test_the_suffix_says_what_it_is(backend, muxer, name, tmp_path):
    (path := tmp_path / name).write_bytes(raw(muxer))
    assert_tone(load_audio(path, sr=None, backend=backend))
    options = {"audio": {"audio_backend": backend}}
    connector = MediaConnector(options, allowed_local_media_path=str(tmp_path))
    assert_tone(connector.fetch_audio(path.as_uri()))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_call_that_begins_with_silence_is_not_gsm(backend):
    data = b"\xd5" * 8000 + raw("alaw")
    audio, rate = upload(data, "audio/PCMA", backend)
    assert_tone((audio[8000:], rate))
    with pytest.raises(ValueError, match="needs a media type|soundfile backend"):
        load(data, backend)


@pytest.mark.parametrize("backend", ANY_FORMAT_BACKENDS)
def test_formats_that_only_ffmpeg_decodes(backend):
    assert_tone(upload(raw("g722", 16000), "audio/G722", backend), 16000)
    frames = (b"\x3c" + bytes(31)) * 100
    audio, rate = upload(frames, "audio/AMR", backend)
    assert (len(audio), rate) == (16000, 8000)


@pytest.mark.parametrize("muxer", ["au", "wav", "mp3", "wv", "gsm"])
def test_a_header_outweighs_the_media_type(muxer):
    data = encode(muxer, "-id3v2_version 0" * (muxer == "mp3"), 8000, 1)
    assert_tone(upload(data, "audio/basic"))


@pytest.mark.parametrize(
    ("media_type", "missing"),
    [
        ("audio/L16", "rate"),
        ("audio/PCMU;rate=fast", "rate"),
        ("audio/basic;channels=0", "channels"),
    ],
)
def test_a_media_type_that_says_too_little(media_type, missing):
    with pytest.raises(ValueError, match=f"valid `{missing}`"):
        upload(raw("mulaw"), media_type)


@pytest.fixture
def server(monkeypatch):
    """It serves mu-law, or WAV, with the type in the query. It lists the requests."""
    monkeypatch.setenv("VLLM_AUDIO_LOADER_BACKEND", ANY_FORMAT_BACKENDS[0])
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            (media_type,) = parse_qs(urlsplit(self.path).query)["t"]
            self.send_response(200)
            self.send_header("Content-Type", media_type)
            self.end_headers()
            self.wfile.write(raw("wav" if self.path.startswith("/wav") else "mulaw"))

        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", asked
        httpd.shutdown()


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("path", "media_type"),
    [("call", "audio/basic"), ("call.ul", "application/octet-stream")],
)
async def test_a_download(server, path, media_type):
    url = f"{server[0]}/{path}?t={quote(media_type)}"
    connector = MediaConnector(connection=HTTPConnection())
    assert_tone(connector.fetch_audio(url))
    assert_tone(await connector.fetch_audio_async(url))
    await (await connector.connection.get_async_client()).close()
    assert_tone(load_audio(url, sr=None))


def test_a_file_with_a_header_is_asked_for_once(server):
    url, asked = server
    assert_tone(MediaConnector().fetch_audio(f"{url}/wav?t=audio/basic"))
    assert len(asked) == 1
