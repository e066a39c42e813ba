# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A large file is read only at its tables and at the groups that are sampled."""

import io
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import av
import numpy as np
import pytest

from vllm.multimodal.loading.context import MediaContext, using
from vllm.multimodal.loading.index_cache import IndexCache
from vllm.multimodal.loading.stages import tracing
from vllm.multimodal.sources import mp4_boxes
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.outlines import shared_index
from vllm.multimodal.video_decoders.outlines.outline import try_outline
from vllm.multimodal.video_decoders.planning.index import build_index, try_index
from vllm.utils.media_fragments import TimeRange

from ...sources.recorded import Recorded
from ..clips import decode_all, encode, load, remux
from ..odd_clips import falsely_stamped

OPEN = {"g": 10, "bf": 3, "params": "open-gop=1:keyint=10"}


def with_keyframes(data, marked):
    """An MP4 whose sync table names other packets."""
    at = data.rindex(b"stss") + 12
    assert int.from_bytes(data[at - 4 : at]) == len(marked)
    table = struct.pack(f">{len(marked)}I", *(number + 1 for number in marked))
    return data[:at] + table + data[at + len(table) :]


CLIPS = {
    "closed": lambda: encode(g=10),
    "no B": lambda: encode(g=10, bf=0),
    "open h264": lambda: encode(**OPEN),
    "open hevc": lambda: encode("hevc", **OPEN),
    "hevc, no B": lambda: encode("hevc", params="keyint=10:bframes=0"),
    "joined late": lambda: remux(encode("hevc", **OPEN), "mp4", skip_packets=9),
    "trimmed": lambda: remux(encode(g=10), "mp4", hide_frames=14),
    "late start": lambda: encode(times=tuple(range(2000, 3600, 40)), g=10),
    "variable rate": lambda: encode(times=tuple(n * n + n for n in range(40)), g=10),
    "false keyframes": lambda: with_keyframes(encode(g=10, bf=0), [0, 13, 17, 35]),
    "stamped in order": lambda: remux(encode(g=10), "mp4", restamp=True),
    "hevc in order": lambda: remux(
        encode("hevc", params="keyint=10:open-gop=0"), "mp4", restamp=True
    ),
    "one false group": lambda: falsely_stamped(encode(g=10), "mp4", range(20, 30)),
    "vp9": lambda: encode("vp9", g=10),
    "av1": lambda: encode("av1", g=10),
    "mpeg4": lambda: encode("mpeg4", g=10, bf=2),
    "prores": lambda: encode("prores", "mov", pix_fmt="yuv422p10le"),
    "raw": lambda: encode("rawvideo", "mov", pix_fmt="uyvy422"),
}


@pytest.fixture
def no_scan(monkeypatch):
    def in_memory_only(data, tracks):
        assert isinstance(data, bytes)
        return try_index(data, tracks)

    monkeypatch.setattr(shared_index, "try_index", in_memory_only)


def check_every_frame(data):
    """Each by itself, so that no other's groups make up for one that is missing."""
    pictures, (_, whole) = decode_all(data), load(data, [0], backend="pyav")
    shuffled = random.Random(0).sample(range(len(pictures)), len(pictures))
    times = build_index(data).timeline.times
    with using(MediaContext(indexes=IndexCache())):
        for wanted in [*([n] for n in shuffled), shuffled[:5], shuffled]:
            frames, metadata = load(Recorded(data, "v"), wanted, backend="pyav")
            np.testing.assert_array_equal(frames, pictures[wanted])
            assert metadata["total_num_frames"] == whole["total_num_frames"]
            assert metadata["fps"] == pytest.approx(whole["fps"])
            stated = [metadata.frame_times[n] for n in wanted]
            assert stated == pytest.approx(times[wanted], abs=0.0011)


@pytest.mark.parametrize("name", CLIPS)
def test_every_frame_is_right_without_a_scan(name, no_scan):
    check_every_frame(CLIPS[name]())


ON_GPU = [
    {"backend": "nvdec", "fallback": False},
    {"backend": "torchcodec", "device": "cuda"},
]


def check_on_gpu(data, options):
    pictures = decode_all(data)
    for wanted in [[13], [9, 19], [2, 11, 24, len(pictures) - 1]]:
        frames, metadata = load(Recorded(data), wanted, **options)
        assert metadata["video_backend"] == options["backend"]
        np.testing.assert_array_equal(frames, pictures[wanted])


@pytest.mark.gpu
@pytest.mark.parametrize("options", ON_GPU, ids=lambda options: options["backend"])
@pytest.mark.parametrize(
    "name", ["closed", "open h264", "open hevc", "trimmed", "false keyframes", "vp9"]
)
def test_nvdec_decodes_the_groups_that_were_read(name, options, no_scan):
    check_on_gpu(CLIPS[name](), options)


def test_b_pictures_that_are_marked_as_keyframes():
    check_every_frame(with_keyframes(encode(g=10), [0, 13, 17, 35]))


def test_the_format_is_that_of_a_whole_index():
    for make in CLIPS.values():
        outline, index = try_outline(Recorded(make())), build_index(make())
        assert (outline.format, outline.header) == (index.format, index.header)


def concatenated(*clips):
    joined = b"".join(remux(clip, "h264") for clip in clips)
    file = io.BytesIO()
    with av.open(io.BytesIO(joined)) as source, av.open(file, "w", "mp4") as output:
        stream = output.add_stream_from_template(source.streams[0], opaque=True)
        for number, packet in enumerate(p for p in source.demux() if p.size):
            packet.pts = packet.dts = number * packet.duration
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


def test_a_change_of_format_is_left_to_a_scan():
    data = concatenated(encode(g=10, bf=0), encode(g=10, bf=0, size=(96, 64)))
    expected, _ = load(data, [5, 45, 77], backend="pyav")
    for backend in ("pyav", "opencv"):
        frames, _ = load(Recorded(data), [5, 45, 77], backend=backend)
        np.testing.assert_array_equal(frames, expected)


@cache
def long_clip(container="mp4", copies=25):
    """40 s and 10 MB, in groups of 20 frames."""
    clip, file = encode(g=20, size=(480, 320), qp=1, preset="superfast"), io.BytesIO()
    with av.open(file, "w", container) as output:
        for copy in range(copies):
            with av.open(io.BytesIO(clip)) as source:
                if not copy:
                    stream = output.add_stream_from_template(
                        source.streams[0], opaque=True
                    )
                for packet in (p for p in source.demux() if p.size):
                    shift = copy * 40 * packet.duration
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    output.mux(packet)
    return file.getvalue(), decode_all(clip)


def test_little_but_the_planned_packets_is_read(no_scan):
    data, pictures = long_clip()
    wanted, source = [205, 510, 801], Recorded(data)
    frames, _ = load(source, wanted, backend="auto")
    np.testing.assert_array_equal(frames, pictures[np.mod(wanted, 40)])
    assert source.was_read.mean() < 0.1


def test_long_tables_are_read_only_for_their_own_track(no_scan, monkeypatch):
    monkeypatch.setattr(mp4_boxes, "HEAD_BYTES", 64)
    data, pictures = long_clip()
    headers = mp4_boxes.headers_of(Recorded(data))
    (track,) = mp4_boxes.child_boxes(mp4_boxes.find_box(headers, b"moov"), b"trak")
    whole = mp4_boxes.find_box(memoryview(data), b"moov/trak")
    assert len(track) < len(whole) / 10
    for path in (b"tkhd", b"edts", mp4_boxes.DESCRIPTIONS):
        assert mp4_boxes.find_box(track, path) == mp4_boxes.find_box(whole, path) != b""
    assert mp4_boxes.with_tables(Recorded(data), track) == whole
    frames, _ = load(Recorded(data), [510], backend="pyav")
    np.testing.assert_array_equal(frames, pictures[[30]])


def test_ranges_of_one_file_share_its_index(monkeypatch):
    data, pictures = long_clip()
    built = []
    monkeypatch.setattr(
        shared_index, "try_outline", lambda *a: built.append(1) or try_outline(*a)
    )
    context = MediaContext(indexes=IndexCache())

    def check(second, version="one", scope=None):
        piece = TimeRange(second, second + 1)
        with using(replace(context, time_range=piece, scope=scope)):
            frames, _ = VideoBackend.load_bytes(Recorded(data, version), 2)
        numbers = np.mod([25 * second, 25 * second + 24], 40)
        np.testing.assert_array_equal(frames, pictures[numbers])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, [3, 10, 22, 39]))
    assert len(built) == 1
    for other in [("two", None), ("one", "salt"), (None, None), (None, None)]:
        check(5, *other)
    assert len(built) == 5


def test_no_index_is_too_large_to_be_kept():
    cache, built = IndexCache(), []

    def use(key, megabytes):
        cache.get(key, lambda: (built.append(key), megabytes << 20))

    for window in range(3):
        use("ten hours", 200)
        use("nine hours", 120)
        use(f"short {window}", 1)
    assert len(built) == 5
    for number in range(1000):
        use(number, 1)
    assert cache._bytes <= 128 << 20


def test_an_index_counts_for_what_it_holds():
    outline = replace(try_outline(Recorded(long_clip()[0])), data=b"")
    size = shared_index._size(outline, set())
    assert 40 * len(outline.flags) < size < 200 * len(outline.flags)
    grown = replace(outline, places=np.zeros(10**6, np.uint8)[:5])
    assert shared_index._size(grown, set()) > size + 10**6


def damaged(data, first, last, fill=b"\0"):
    """From the middle of one packet to the middle of another."""
    with av.open(io.BytesIO(data)) as container:
        middles = [p.pos + p.size // 2 for p in container.demux() if p.size]
    start, stop = middles[first], middles[last] + (first == last) * 2000
    return data[:start] + (fill * (stop - start))[: stop - start] + data[stop:]


def check_damage(container, first, last, fill):
    data, pictures = long_clip(container)
    wanted = [105, 300, 412, 419, 425, 700, 910]
    with tracing() as trace:
        source = Recorded(damaged(data, first, last, fill))
        frames, metadata = load(source, wanted, backend="pyav")
    given = metadata["frames_indices"]
    np.testing.assert_array_equal(frames, pictures[np.mod(given, 40)])
    assert given[:2] + given[-2:] == wanted[:2] + wanted[-2:]
    assert given != wanted and np.abs(np.subtract(given, wanted)).max() <= 25
    assert trace.packets["decoded"] < 120


DAMAGE = [(405, 409, b"\0"), (398, 423, b"\0"), (405, 409, b"\xff7"), (405, 405, b"\0")]


@pytest.mark.parametrize(("first", "last", "fill"), DAMAGE)
def test_damage_costs_its_own_groups(first, last, fill, no_scan):
    check_damage("mp4", first, last, fill)


@pytest.mark.parametrize("options", [{"g": 10}, OPEN], ids=["closed", "open"])
@pytest.mark.parametrize(
    "muxing", [{"movflags": "frag_keyframe+empty_moov"}, {"container": "flv"}], ids=str
)
def test_damage_in_a_scanned_file_costs_its_own_group(options, muxing):
    sound = encode(**options, **muxing)
    at, size = build_index(Recorded(sound)).extents[13]
    data = sound[:at] + bytes(size) + sound[at + size :]
    frames, metadata = load(Recorded(data), list(range(40)), backend="pyav")
    given = np.array(metadata["frames_indices"])
    np.testing.assert_array_equal(frames, decode_all(sound)[given])
    moved = np.flatnonzero(given != np.arange(40))
    assert len(given) == 40 and 10 < moved.min() < moved.max() == 19


def test_a_group_that_only_the_decoder_finds_damaged_is_avoided(no_scan):
    data, pictures = long_clip()
    source = Recorded(damaged(data, 400, 400, b"\xff"))
    frames, metadata = load(source, [105, 300, 412], backend="pyav")
    assert metadata["frames_indices"] == [105, 300, 420]
    np.testing.assert_array_equal(frames, pictures[[25, 20, 20]])


def test_a_range_that_is_all_damage_is_refused(no_scan):
    source = Recorded(damaged(long_clip()[0], 390, 460))
    with (
        using(MediaContext(time_range=TimeRange(16, 17))),
        pytest.raises(ValueError, match="wanted are damaged"),
    ):
        VideoBackend.load_bytes(source, 4)
