# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the index says of a file, and what bad files and limits lead to."""

import contextlib
import http.server
import logging
import random
import threading

import numpy as np
import pytest

from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.planning import index as index_module
from vllm.multimodal.video_decoders.planning import packets as packets_module
from vllm.multimodal.video_decoders.planning.bitstream import BitstreamError
from vllm.multimodal.video_decoders.planning.container import (
    HAS_PYAV_19,
    StreamFormat,
    demux,
    open_video,
)
from vllm.multimodal.video_decoders.planning.index import BITSTREAMS, build_index
from vllm.multimodal.video_decoders.planning.mp4_table import read_sample_table

from ..backends import BACKENDS, CPU_BACKENDS
from ..clips import decode_all, encode, load, remux, side_by_side

every_backend = pytest.mark.parametrize("backend", BACKENDS)
SLOWING = (*range(0, 1200, 40), *range(1200, 4200, 300))


@pytest.mark.parametrize("rate", [10, 25, 50])
@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts", "mpeg", "bare"])
def test_a_constant_rate_is_exact(container, codec, rate):
    data = encode(codec, codec if container == "bare" else container, rate=rate)
    timeline = build_index(data).timeline
    assert timeline.source == (40, rate, 40 / rate)
    assert timeline.is_even


def test_a_constant_rate_is_exact_in_flv():
    assert build_index(encode(container="flv")).timeline.source == (40, 25.0, 1.6)


def test_a_bare_stream_does_not_take_a_clock_for_its_rate():
    assert build_index(encode(container="h264", times=SLOWING)).timeline.fps == 25


@every_backend
def test_a_bare_stream_that_starts_at_an_open_group(backend):
    whole = encode("hevc", "hevc", params="keyint=12:bframes=4:repeat-headers=1")
    data = whole[whole.index(b"\0\0\0\1\x40\1", 4) :]
    pictures = decode_all(data)
    frames, metadata = load(data, [0, 5], backend=backend)
    assert metadata["total_num_frames"] == len(pictures) == 28
    np.testing.assert_array_equal(frames, pictures[[0, 5]])


@pytest.mark.parametrize(
    ("make", "is_plain"),
    [
        (lambda: encode(params="keyint=12:bframes=3:open-gop=1"), True),
        (lambda: encode(bf=0, times=SLOWING), True),
        (lambda: encode(times=SLOWING, movflags="negative_cts_offsets"), True),
        (lambda: encode("hevc", "mov", params="keyint=12"), True),
        (lambda: encode(params="slices=4:aud=1:repeat-headers=1:keyint=9"), True),
        (lambda: encode("vp9"), True),
        (lambda: remux(encode(g=12), "mp4", hide_frames=5), False),
        (lambda: remux(encode(g=12), "mp4", hide_frames=12), False),
        (lambda: encode(g=12, movflags="frag_keyframe"), False),
    ],
)
def test_the_sample_table_says_what_the_demuxer_says(make, is_plain, monkeypatch):
    with open_video(make()) as stream:
        assert (read_sample_table(make(), stream) is not None) == is_plain
    quick = build_index(make())
    monkeypatch.setattr(packets_module, "read_sample_table", lambda *_: None)
    slow = build_index(make())
    for name in ("flags", "ranks", "frame_packets", "extents"):
        np.testing.assert_array_equal(getattr(quick, name), getattr(slow, name))
    np.testing.assert_array_equal(quick.timeline.times, slow.timeline.times)
    assert quick.timeline.source == slow.timeline.source
    assert quick.timeline.start == slow.timeline.start


@every_backend
@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize(("defaults", "shown"), [([0], 0), ([1], 1), ([0, 1], 0)])
def test_of_two_cameras_the_default_is_shown(backend, container, defaults, shown):
    clips = [encode(blank=True), encode()]
    frames, _ = load(side_by_side(container, clips, defaults), [3, 30], backend=backend)
    np.testing.assert_array_equal(frames, decode_all(clips[shown])[[3, 30]])


@every_backend
def test_a_still_does_not_hide_the_clip_behind_it(backend):
    data = side_by_side("mp4", [encode(frames=1), encode()], [0])
    frames, _ = load(data, [3, 30], backend=backend)
    np.testing.assert_array_equal(frames, decode_all(encode())[[3, 30]])


@every_backend
@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), lambda frames: np.rot90(frames, -1, (1, 2))),
        ((0, -1, 1, 0), lambda frames: np.rot90(frames, 1, (1, 2))),
        ((-1, 0, 0, -1), lambda frames: frames[:, ::-1, ::-1]),
        ((-1, 0, 0, 1), lambda frames: frames[:, :, ::-1]),
        ((1, 0, 0, -1), lambda frames: frames[:, ::-1]),
        ((0, 1, 1, 0), lambda frames: frames.transpose(0, 2, 1, 3)),
        ((0, -1, -1, 0), lambda frames: frames.transpose(0, 2, 1, 3)[:, ::-1, ::-1]),
    ],
)
def test_pictures_are_turned_upright(backend, matrix, turn):
    data = encode(frames=8, matrix=matrix)
    frames, metadata = load(data, [1, 6], backend=backend)
    is_mirrored = matrix[0] * matrix[3] < matrix[1] * matrix[2]
    assert is_mirrored or "fallback" not in metadata["video_backend"]
    np.testing.assert_array_equal(frames, turn(decode_all(data)[[1, 6]]))


@every_backend
@pytest.mark.parametrize("container", ["matroska", "mp4"])
def test_a_cut_file_gives_its_frames_and_a_warning(backend, container, caplog):
    whole = encode(container=container, bf=0)
    if container == "mp4":
        whole = encode(bf=0, g=5, movflags="frag_keyframe+empty_moov")
    index_module.logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.WARNING):
            frames, metadata = VideoBackend.load_bytes(
                whole[: len(whole) // 2], backend=backend
            )
    finally:
        index_module.logger.removeHandler(caplog.handler)
    count = metadata["total_num_frames"]
    assert 5 < count < 30
    assert metadata["duration"] == pytest.approx(count / 25)
    np.testing.assert_array_equal(frames, decode_all(whole)[:count])
    assert "cut short" in caplog.text


@every_backend
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "it is empty"),
        (lambda: b"\xef\xbb\xbf<!DOCTYPE html><p>Not found", "web page"),
        (lambda: b"<html><h1>502 Bad Gateway</h1>", "web page"),
        (lambda: b'<?xml version="1.0"?>\n<MPD type="static">', "playlist"),
        (lambda: encode()[:2000], r"index \(moov\) is missing"),
        (lambda: b"\x07" * 5000, "format is unknown"),
        (
            lambda: b".snd\0\0\0\x18\0\0\0\x40\0\0\0\2\0\0\x1f\x40\0\0\0\1" + bytes(64),
            "no video",
        ),
    ],
)
def test_a_file_without_video_names_the_cause(backend, make, cause):
    with pytest.raises(ValueError, match=cause):
        VideoBackend.load_bytes(make(), backend=backend)


@pytest.mark.skipif(not HAS_PYAV_19, reason="PyAV 18 needs the file too")
def test_a_stream_alone_gives_its_format():
    data = encode()
    with open_video(data) as stream:
        assert StreamFormat.of(stream) == StreamFormat.of(stream, data)


@every_backend
def test_no_reference_to_another_file_or_url_is_followed(
    backend, tmp_path, monkeypatch
):
    segment, requests = encode(container="mpegts"), []
    (tmp_path / "a.ts").write_bytes(segment)
    monkeypatch.chdir(tmp_path)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            "ffconcat version 1.0\nfile a.ts\n",
            hls.format(tmp_path / "a.ts"),
            hls.format(f"http://127.0.0.1:{server.server_port}/a.ts"),
        ):
            with pytest.raises(ValueError, match="playlist"):
                VideoBackend.load_bytes(text.encode(), backend=backend)
        server.shutdown()
    assert not requests


@every_backend
def test_packet_limit(backend, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_VIDEO_PACKETS", "40")
    load(encode(), [0], backend=backend)
    monkeypatch.setenv("VLLM_MAX_VIDEO_PACKETS", "39")
    with pytest.raises(ValueError, match="VLLM_MAX_VIDEO_PACKETS=39"):
        load(encode(), [0], backend=backend)


@every_backend
def test_work_limit_counts_the_frames_on_the_way(backend, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_VIDEO_DECODE_PIXELS", str(10 * 192 * 160))
    load(encode(bf=0), [9], backend=backend)
    with pytest.raises(ValueError, match="decoding 11 frames of 192x160"):
        load(encode(bf=0), [10], backend=backend)


@every_backend
def test_a_decompression_bomb_is_refused_by_default(backend):
    """One large picture, then the same tiny packet again and again."""
    data = encode(
        container="h264",
        frames=2,
        size=(4096, 2304),
        bf=0,
        qp=51,
        preset="ultrafast",
        blank=True,
    )
    bomb = data + data[data.rindex(b"\0\0\0\1") :] * 20_000
    with pytest.raises(ValueError, match="decompression bomb"):
        VideoBackend.load_bytes(bomb, num_frames=2, backend=backend)


def test_repeated_headers_cannot_fill_memory():
    parser, packet = BITSTREAMS["h264"](b""), memoryview(b"\0\0\1\x68\xce\x38" * 4000)
    with pytest.raises(BitstreamError, match="too many headers"):
        for number in range(300):
            parser.scan(number, packet, False)


def mutate(data, rng):
    damaged = bytearray(data)
    for _ in range(rng.choice([1, 3, 20])):
        # Headers lie at either end.
        reach = rng.choice([8, 64, 1024, len(data)])
        at = rng.randrange(min(reach, len(data))) * rng.choice([1, -1])
        damaged[at] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(damaged[: rng.choice([len(data), rng.randrange(len(data)) + 1])])


FUZZED = [
    ("h264", "mp4"),
    ("h264", "mpegts"),
    ("hevc", "mp4"),
    ("hevc", "hevc"),
    ("vp8", "webm"),
    ("vp9", "webm"),
    ("av1", "mp4"),
]


@pytest.mark.parametrize(("codec", "container"), FUZZED)
def test_fuzzed_packets_raise_only_bitstream_errors(codec, container, fuzz_scale):
    with open_video(encode(codec, container, frames=6)) as stream:
        extradata = stream.codec_context.extradata or b""
        packets = [bytes(packet) for packet in demux(stream)]
    rng, scanned = random.Random(0), 0
    for _ in range(1500 * fuzz_scale):
        with contextlib.suppress(BitstreamError):
            is_damaged = extradata and rng.random() < 0.3
            parser = BITSTREAMS[codec](
                mutate(extradata, rng) if is_damaged else extradata
            )
            for number, packet in enumerate(packets[:2]):
                view = memoryview(mutate(packet, rng))
                assert 0 <= parser.scan(number, view, rng.random() < 0.8) < 256
                parser.headers_before(number) + parser.payload(view)
                scanned += 1
    assert scanned > 100


@pytest.mark.parametrize(("codec", "container"), [*FUZZED, ("mpeg4", "avi")])
def test_fuzzed_files_give_frames_or_a_value_error(codec, container, fuzz_scale):
    data, rng, loaded = encode(codec, container, frames=12, g=5), random.Random(0), 0
    for number in range(90 * fuzz_scale):
        backend = CPU_BACKENDS[number % len(CPU_BACKENDS)]
        try:
            frames, metadata = VideoBackend.load_bytes(
                mutate(data, rng), 4, backend=backend
            )
        except ValueError as error:
            assert "video" in str(error).lower()
            continue
        assert len(frames) == len(metadata["frames_indices"]) > 0
        assert 0 < metadata["fps"] < np.inf
        loaded += 1
    assert loaded > 5
