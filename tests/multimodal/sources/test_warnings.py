# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What was cut short, damaged, missing or replaced reaches the caller."""

import io

import av
import numpy as np
import pytest

from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.loading.time_ranges import within
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.video import VideoBackend
from vllm.utils.media_fragments import TimeRange

from ..video_decoders.backends import EVERY_BACKEND
from ..video_decoders.clips import data_url, encode
from .recorded import Recorded
from .recordings import ffmpeg, outage, recording

every_backend = pytest.mark.parametrize("video", EVERY_BACKEND)
SEEKABLE = "-movflags faststart"


def warnings(data, time_range=None, num_frames=-1, **options):
    with within(time_range):
        options = {"backend": "pyav"} | options
        _, metadata = VideoBackend.load_bytes(data, num_frames, **options)
    return {w.kind: w.message for w in describe_video(metadata).warnings}


def zeroed(data, first, last, fill=b"\0"):
    """From the start of one video packet to that of another."""
    with av.open(io.BytesIO(data)) as container:
        places = [p.pos for p in container.demux(video=0) if p.size]
    return (
        data[: places[first]]
        + fill * (places[last] - places[first])
        + data[places[last] :]
    )


@every_backend
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "ts", "flv", "avi"])
def test_a_cut_is_reported_and_a_whole_file_is_not(suffix, video):
    data = recording(suffix, 0, 4, SEEKABLE)
    assert warnings(data, **video) == {}
    assert "cut_short" in warnings(data[: len(data) * 3 // 4 | 1], **video)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_range_hears_only_of_its_own_faults(suffix):
    data = recording(suffix, 0, 4, SEEKABLE)
    source = Recorded(data[: len(data) * 3 // 4 | 1])
    assert warnings(source, TimeRange(0, 1)) == {}
    assert "cut_short" in warnings(source, TimeRange(1, 4))


@pytest.mark.parametrize("suffix", ["ts", "mkv", "mp4"])
def test_a_clean_join_is_no_fault(suffix):
    assert warnings(recording(suffix) * 3) == {}


def test_a_capture_that_begins_between_keyframes_is_not_cut_short():
    silent = recording("mkv", 0, 2, sound=0)
    assert warnings(ffmpeg("mkv", "-ss 0.1 -c copy -copyinkf", silent)) == {}


def test_segments_of_one_stream_and_a_variable_rate_are_no_fault():
    offsets = [f"-copyts -muxdelay 0 -output_ts_offset {n + 1}" for n in range(3)]
    assert warnings(b"".join(recording("ts", n, 1, offsets[n]) for n in range(3))) == {}
    slides = encode(container="matroska", times=(0, 40, 900, 5000, 5040, 9000))
    assert warnings(slides) == {}


@every_backend
def test_an_outage_is_reported_whether_or_not_it_is_closed(video):
    found = warnings(recording("ts", 0, 16, outage(2, 14)), **video)
    assert found == {"gap": "Pictures are missing between 1.90 s and 14.00 s."}
    assert warnings(recording("ts", 0, 16, outage(2, 14)), TimeRange(14), **video) == {}
    found = warnings(recording("ts", 0, 16, outage(2, 14, of_sound=True)), **video)
    assert found["gap"].startswith("Pictures are missing at 2.0")


@every_backend
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
def test_lost_packets_are_reported(suffix, fill, video):
    data = zeroed(recording(suffix, 0, 4, SEEKABLE), 13, 18, fill)
    assert {"damaged", "gap"} & warnings(data, **video).keys()


def test_one_lost_packet_of_a_transport_stream_is_reported():
    packets = np.frombuffer(encode(container="mpegts", bf=0), np.uint8).reshape(-1, 188)
    inner = np.flatnonzero((packets[:, 1] == 1) & (packets[:, 2] == 0))
    data = np.delete(packets, inner[len(inner) // 2], 0).tobytes()
    assert "damaged" in warnings(data, backend="opencv")


@every_backend
def test_a_join_between_keyframes_is_reported(video):
    late = ffmpeg("ts", "-ss 0.4 -c copy -copyinkf", recording("ts", 0, 4, SEEKABLE))
    found = warnings(recording("ts", 0, 4, SEEKABLE) + late, **video)
    assert {"damaged", "gap"} & found.keys()


def test_damage_that_the_decoder_conceals_is_reported():
    data = bytearray(encode(bf=0))
    data[1500:1600] = bytes(range(100))
    assert "damaged" in warnings(bytes(data))


def test_replaced_frames_are_counted():
    source = Recorded(zeroed(recording("mp4", 0, 4, SEEKABLE), 10, 13))
    found = warnings(source, num_frames=4)
    assert found.keys() == {"damaged", "replaced"}
    assert " 1 of the sampled frames" in found["replaced"]


def test_a_repeat_has_its_warnings_too():
    data = recording("mkv", 0, 4, SEEKABLE)
    url = data_url(data[: len(data) // 2])
    with reusing_decoded_media(DecodedMediaCache(2**26, "blake3"), None):
        first, again = (MediaConnector().fetch_video(url)[1] for _ in range(2))
    assert describe_video(again).warnings == describe_video(first).warnings != []
