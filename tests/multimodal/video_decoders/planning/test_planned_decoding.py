# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A plan must yield the very pictures of a full decode."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vllm.multimodal.video_decoders import pyav
from vllm.multimodal.video_decoders.containers.describe import HAS_PYAV_19
from vllm.multimodal.video_decoders.planning.index import (
    build_index,
)

from ..clips import assert_close, decode_all, encode, load, remux, split_superframes


@st.composite
def nal_clips(draw, codec):
    params = {
        "keyint": draw(st.sampled_from([1, 7, 12, 250])),
        "bframes": draw(st.sampled_from([0, 1, 3, 7])),
        "b-pyramid": draw(st.sampled_from([0, 1] if codec == "hevc" else [0, 1, 2])),
        "ref": draw(st.sampled_from([1, 4])),
        "open-gop": draw(st.sampled_from([0, 1])),
    }
    if codec == "h264":
        params["slices"] = draw(st.sampled_from([1, 3]))
    elif params["bframes"] == 3 and params["b-pyramid"]:
        params["temporal-layers"] = draw(st.sampled_from([0, 2, 3]))
        params |= draw(
            st.sampled_from([{}, {"radl": 2, "min-keyint": params["keyint"]}])
        )
    deep = codec == "hevc" and draw(st.booleans())
    change = draw(st.sampled_from(["none", "matroska", "mpegts", "trim", "join late"]))
    data = encode(
        codec,
        # Only an encoder that writes to a stream repeats its headers.
        "mpegts" if change == "join late" else "mp4",
        pix_fmt="yuv420p10le" if deep else "yuv420p",
        params=":".join(f"{key}={value}" for key, value in params.items()),
    )
    if change == "trim":
        return remux(data, "mp4", hide_frames=draw(st.integers(1, 20)))
    if change == "join late" and params["keyint"] < 20:
        return remux(data, "mpegts", skip_packets=draw(st.integers(1, 15)))
    return remux(data, change) if change in ("matroska", "mpegts") else data


@st.composite
def vpx_clips(draw, codec):
    deep = codec == "av1" and draw(st.booleans())
    return encode(
        codec,
        draw(st.sampled_from(["webm"] if codec == "vp8" else ["webm", "mp4"])),
        pix_fmt="yuv420p10le" if deep else "yuv420p",
        g=draw(st.sampled_from([9, 17, 250])),
    )


def encode_with_hidden_frames(codec, split=False):
    """Only with a first pass does libvpx make alternate reference frames."""
    if not HAS_PYAV_19:
        pytest.skip("two-pass encoding needs PyAV 19; the corpus has such files too")
    options = {"auto__alt__ref": 1, "lag__in__frames": 16, "g": 20}
    data = encode(codec, "webm", times=range(0, 1600, 40), passes=2, **options)
    data = split_superframes(data) if split else data
    index = build_index(data)
    assert len(index.frame_packets) == 40
    assert len(index.flags) > 40 or (codec, split) == ("vp9", False)
    return data


CLIPS = {
    **{codec: nal_clips(codec) for codec in ("h264", "hevc")},
    **{codec: vpx_clips(codec) for codec in ("vp8", "vp9", "av1")},
}


@pytest.fixture(
    params=[
        "pyav",
        pytest.param("nvdec", marks=pytest.mark.gpu),
        pytest.param("pynvvideocodec", marks=pytest.mark.gpu),
        pytest.param("torchcodec", marks=pytest.mark.gpu),
    ]
)
def planned(request, monkeypatch):
    """A backend's options, with decoding from the start switched off."""
    monkeypatch.setattr(pyav, "decode_sequentially", None)
    device = {"device": "cuda"} if request.param == "torchcodec" else {}
    return {"backend": request.param, **device}


def check_frames(data, wanted, options, everything):
    if options["backend"] != "pyav" and build_index(data).format.codec == "vp8":
        pytest.skip("VP8 is decoded on the CPU")
    frames, metadata = load(data, wanted, **options)
    assert metadata["video_backend"] == options["backend"]
    assert metadata["total_num_frames"] == len(everything)
    assert metadata["frames_indices"] == wanted
    if options["backend"] != "pyav" and "10" in build_index(data).format.pix_fmt:
        for frame, number in zip(frames, wanted):
            assert_close(frame, everything[number])
    else:
        np.testing.assert_array_equal(frames, everything[wanted])


@pytest.mark.parametrize("codec", CLIPS)
@settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_plan_yields_the_pictures_of_a_full_decode(codec, planned, data):
    if planned["backend"] in ("nvdec", "pynvvideocodec") and codec != "vp8":
        from vllm.multimodal.gpu.nvdec_card import decode_caps

        if not decode_caps(codec, 8).supported:
            pytest.skip(f"this GPU does not decode {codec}")
    clip = data.draw(CLIPS[codec])
    everything = decode_all(clip)
    numbers = st.integers(0, len(everything) - 1)
    wanted = data.draw(st.lists(numbers, min_size=1, max_size=8))
    check_frames(clip, wanted, planned, everything)


@pytest.mark.parametrize(
    "make",
    [
        lambda: encode(params="keyint=12:open-gop=1:bframes=3:b-pyramid=2:ref=4"),
        lambda: encode("hevc", params="keyint=12:open-gop=1:bframes=4"),
        lambda: encode(params="keyint=10:intra-refresh=1:bframes=0"),
        lambda: encode(container="h264", params="keyint=12:bframes=3"),
        lambda: encode(container="avi", params="keyint=12:bframes=3"),
        lambda: encode("hevc", "hevc", params="keyint=12:open-gop=1"),
        lambda: remux(encode(params="keyint=12:bframes=3"), "mp4", restamp=True),
        lambda: encode(container="mpegts", params="keyint=12:bframes=2") * 2,
        lambda: encode_with_hidden_frames("vp8"),
        lambda: encode_with_hidden_frames("vp9"),
        lambda: encode_with_hidden_frames("vp9", split=True),
    ],
    ids=[
        "h264 open groups",
        "hevc open groups",
        "intra refresh",
        "bare h264",
        "b-frames in avi",
        "bare hevc",
        "stamped in decode order",
        "joined segments",
        "hidden vp8 frames",
        "hidden vp9 frames in superframes",
        "hidden vp9 frames in packets of their own",
    ],
)
def test_each_frame_decodes_alone(make, planned):
    data = make()
    everything = decode_all(data)
    for number in range(len(everything)):
        check_frames(data, [number], planned, everything)


@pytest.mark.parametrize("container", ["mpegts", "matroska"])
@pytest.mark.parametrize(
    ("skipped", "is_closed", "frames"),
    [(4, False, 28), (10, False, 28), (10, True, 30)],
    ids=["between keyframes", "an open group", "a closed group"],
)
def test_how_mpeg2_may_begin(container, skipped, is_closed, frames, monkeypatch):
    """Packet 10 is the keyframe of frame 12. Frames 10 and 11 are B-pictures."""
    monkeypatch.setattr(pyav, "decode_sequentially", None)
    whole = encode("mpeg2video", "mpegts", g=12, bf=2, sc_threshold=10**9)
    data = bytearray(remux(whole, container, skip_packets=skipped))
    if is_closed:
        data[data.index(b"\0\0\x01\xb8") + 7] |= 0x40
    everything = decode_all(data := bytes(data))
    assert len(everything) == frames
    for number in range(frames):
        check_frames(data, [number], {"backend": "pyav"}, everything)
