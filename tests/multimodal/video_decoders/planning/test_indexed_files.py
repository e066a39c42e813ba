# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Every backend reads a file as its index says, and within the limits."""

import http.server
import random
import threading

import numpy as np
import pytest

from vllm.multimodal.video import VideoBackend

from ..backends import BACKENDS, CPU_BACKENDS
from ..clips import decode_all, encode, load, side_by_side
from .test_index import FUZZED, mutate

every_backend = pytest.mark.parametrize("backend", BACKENDS)


@every_backend
def test_a_bare_stream_that_starts_at_an_open_group(backend):
    whole = encode("hevc", "hevc", params="keyint=12:bframes=4:repeat-headers=1")
    data = whole[whole.index(b"\0\0\0\1\x40\1", 4) :]
    pictures = decode_all(data)
    frames, metadata = load(data, [0, 5], backend=backend)
    assert metadata["total_num_frames"] == len(pictures) == 28
    np.testing.assert_array_equal(frames, pictures[[0, 5]])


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
def test_a_cut_file_gives_its_frames_and_a_warning(backend, container):
    whole = encode(container=container, bf=0)
    if container == "mp4":
        whole = encode(bf=0, g=5, movflags="frag_keyframe+empty_moov")
    frames, metadata = VideoBackend.load_bytes(
        whole[: len(whole) // 2], backend=backend
    )
    count = metadata["total_num_frames"]
    assert 5 < count < 30
    assert metadata["duration"] == pytest.approx(count / 25)
    np.testing.assert_array_equal(frames, decode_all(whole)[:count])
    assert [warning.kind for warning in metadata.report.warnings] == ["cut_short"]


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
