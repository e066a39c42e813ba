# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Videos and sounds that are read from a source, and never held whole."""

import os
import time
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler

import numpy as np
import psutil
import pytest

from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.loading.time_ranges import within
from vllm.multimodal.media import AudioMediaIO, ImageMediaIO, VideoMediaIO
from vllm.multimodal.media import video as video_io
from vllm.multimodal.sources.byte_source import SourceChangedError
from vllm.multimodal.sources.file import FileSource
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoLoader
from vllm.multimodal.video_decoders.planning import packet_store
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.utils.media_fragments import TimeRange

from ..audio_decoders import tracks
from ..video_decoders.backends import BACKENDS
from ..video_decoders.clips import decode_all, encode, load, remux
from ..video_decoders.odd_clips import encrypted, field_coded, matroska_cropped
from .recorded import Recorded

WANTED = [0, 7, 13, 19]
CLIPS = {
    "mp4": lambda: encode(g=12),
    "matroska": lambda: encode(container="matroska", g=12),
    "mpegts": lambda: encode(container="mpegts", g=12),
    "fragmented": lambda: encode(g=12, movflags="frag_keyframe+empty_moov"),
    "avi": lambda: encode("mpeg4", "avi", g=12),
    "turned": lambda: encode(matrix=(0, 1, -1, 0)),
    "cropped": lambda: matroska_cropped(8, 4, 2, 6),
    "fields": lambda: field_coded("mpegts")[0],
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A clip that counts as large."""
    monkeypatch.setattr(video_io, "SMALL_FILE_BYTES", 0)
    (path := tmp_path / "a.mp4").write_bytes(encode(g=12))
    return path


def load_file(path, **options):
    return VideoMediaIO(ImageMediaIO(), num_frames=4, **options).load_file(path)


@pytest.mark.parametrize("name", CLIPS)
def test_a_source_gives_what_its_bytes_give(name):
    data = CLIPS[name]()
    frames, metadata = load(Recorded(data), WANTED, backend="pyav")
    expected, expected_metadata = load(data, WANTED, backend="pyav")
    np.testing.assert_array_equal(frames, expected)
    assert metadata == expected_metadata


@pytest.mark.parametrize("name", ["mp4", "matroska", "mpegts"])
def test_a_failed_read_is_never_taken_for_the_end_of_the_file(name):
    load(sound := Recorded(CLIPS[name]()), WANTED, backend="pyav")
    for reads in range(sound.reads):
        with pytest.raises(SourceChangedError):
            load(Recorded(sound.data, fails_after=reads), WANTED, backend="pyav")


def test_a_file_without_an_index_is_not_held_whole():
    null_packets = b"\x47\x1f\xff\x10".ljust(188, b"\xff") * 60_000
    source = Recorded(CLIPS["mpegts"]() + null_packets)
    frames, _ = load(source, WANTED, backend="pyav")
    np.testing.assert_array_equal(frames, decode_all(CLIPS["mpegts"]())[WANTED])
    assert source.largest_read < len(source) / 10


@pytest.mark.parametrize("container", ["mpegts", "flv", "avi"])
def test_late_packets_are_read_without_those_before(container):
    clip = encode(container="mpegts", size=(480, 320), qp=1, preset="ultrafast", g=20)
    data = clip * 12 if container == "mpegts" else remux(clip, container)
    whole = build_index(data)
    numbers = [len(whole.flags) - n for n in (20, 19, 17, 1)]
    expected = list(map(bytes, whole.read_packets(numbers).values()))
    index = replace(build_index(Recorded(data)), data=Recorded(data))
    assert list(packet_store.PacketStore(index, numbers).read(numbers)) == expected
    assert not index.data.was_read[len(data) * 4 // 10]

    index.places[numbers[2], 1] += index.extents is None  # As if a seek went astray.
    assert list(packet_store.PacketStore(index, numbers).read(numbers)) == expected


@pytest.mark.parametrize(
    ("make", "cause"),
    [(encrypted, "encrypted"), (lambda: b"<html>", "web page"), (bytes, "empty")],
)
def test_faults_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        load(Recorded(make()), [0], backend="pyav")


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_takes_a_large_file(path, backend):
    video = load_file(path, backend=backend)
    expected = decode_all(path.read_bytes())[[0, 13, 26, 39]]
    np.testing.assert_array_equal(video[0], expected)
    assert isinstance(video.data, FileSource)
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    assert video.original_bytes == path.read_bytes()
    assert (
        ForkingPickler.loads(ForkingPickler.dumps(video)).original_bytes
        == path.read_bytes()
    )


def test_a_plugins_loader_still_gets_bytes(path, monkeypatch):
    class Own(VideoLoader):
        @classmethod
        def load_bytes(cls, data, **kwargs):
            return np.zeros((1, 2, 2, 3), np.uint8), {"type": type(data)}

    monkeypatch.setitem(VIDEO_LOADER_REGISTRY.name2class, "own", Own)
    assert load_file(path, video_backend="own")[1]["type"] is bytes


def test_only_a_size_limit_that_was_set_refuses_a_file_read_in_parts(path, monkeypatch):
    with path.open("ab") as file:
        file.write((1).to_bytes(4) + b"free" + (20 << 30).to_bytes(8))
        file.truncate(file.tell() - 16 + (20 << 30))
    assert len(load_file(path)[0]) == 4
    monkeypatch.setenv("VLLM_MAX_VIDEO_FILESIZE_MB", "8192")
    with pytest.raises(ValueError, match="VLLM_MAX_VIDEO_FILESIZE_MB"):
        load_file(path)


def test_caches_know_a_file_by_its_version(path):
    def load_and_hash():
        time.sleep(0.05)
        video = load_file(path, backend="pyav")
        item = video.with_media(video[0])
        return video.digest, MultiModalHasher.hash_kwargs("blake3", video=item)

    with reusing_decoded_media(DecodedMediaCache(2**26, "blake3"), None):
        first = load_and_hash()
        assert first[0] is not None and load_and_hash() == first
        # Neither its size nor its time of modification tells.
        status = path.stat()
        path.write_bytes(path.read_bytes().replace(b"Lavf", b"Lavg"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert set(load_and_hash()).isdisjoint(first)


def test_a_range_of_a_long_sound_is_read_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1")
    data = tracks.encode("wav", seconds=30)
    (path := tmp_path / "a.wav").write_bytes(data)
    expected = tracks.load(data, "pyav")[0][20 * 44100 : 21 * 44100]
    with within(TimeRange(20, 21)):
        np.testing.assert_array_equal(AudioMediaIO().load_file(path)[0], expected)
        AudioMediaIO().load_bytes(source := Recorded(data))
    assert source.was_read.mean() < 0.5
