# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Every backend shows what a player shows of HDR, anamorphic and broadcast video."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.prepare.fit import FrameFit, FrameOutput, offering_frame_fit
from vllm.multimodal.prepare.tone import compressed
from vllm.multimodal.video_decoders.cpu import sequential
from vllm.multimodal.video_decoders.job import Sample
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.multimodal.video_decoders.planning.plan import plan_runs

from . import odd_clips
from .backends import EVERY_BACKEND, GPU_BACKENDS
from .clips import assert_close, decode_all, encode, load, picture, remux

SIZE = (192, 160)
# All are below the tone curve's knee, so they come back as they were.
COLOURS = [(200, 50, 40), (60, 160, 70), (50, 70, 190), (128, 128, 128), (0, 0, 0)]
PQ, HLG = "smpte2084", "arib-std-b67"


@pytest.fixture(params=EVERY_BACKEND)
def backend(request):
    return request.param


def load_on_its_own(data, wanted, backend):
    """As `load`, but a GPU backend may not fall back."""
    frames, metadata = load(data, wanted, **backend)
    if backend in GPU_BACKENDS.values():
        assert metadata["video_backend"] == backend["backend"]
    return frames


def decode_from_the_start(data, wanted):
    return sequential.decode_sequentially(
        data, lambda t, _: Sample(t.source, wanted, t)
    )


def stripes(frames):
    return frames[0, 80, 16::32].astype(int)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_keeps_its_colours(backend, transfer):
    data = odd_clips.hdr_clip([*COLOURS, (255, 255, 255)], transfer)
    frames = load_on_its_own(data, [1], backend)
    np.testing.assert_allclose(stripes(frames)[:-1], COLOURS, atol=3)
    # BT.2390 gives reference white 159 of the 203 cd/m², to leave highlights room.
    np.testing.assert_allclose(stripes(frames)[-1], 230, atol=1)
    assert_close(frames, load(data, [1], backend="pyav")[0])


@pytest.mark.parametrize(
    "options",
    [
        {"codec": "libvpx-vp9", "container": "webm", "pixel_format": "yuv420p"},
        {"codec": "libsvtav1", "crf": "4"},
        {"codec": "libx264", "container": "mpegts", "pixel_format": "yuv420p"},
        {"codec": "prores_ks", "container": "mov", "pixel_format": "yuv422p10le"},
        {"container": "hevc", "pixel_format": "yuv444p12le"},
        # As broadcast: the header names an SDR transfer, and a message overrules it.
        {"color_trc": "bt2020-10", "params": "atc-sei=18:repeat-headers=1"},
    ],
    ids=str,
)
def test_hdr_is_found_wherever_it_is_tagged(backend, options):
    frames, _ = load(odd_clips.hdr_clip(COLOURS, HLG, **options), [0], **backend)
    np.testing.assert_allclose(stripes(frames), COLOURS, atol=6)


def test_the_tone_curve_keeps_shadows_and_never_clips_below_its_peak():
    nits = np.geomspace(0.01, 1000, 200)
    result = compressed(nits)
    np.testing.assert_allclose(result[nits < 85], nits[nits < 85])
    assert (np.diff(result) > 0).all()
    np.testing.assert_allclose(compressed(np.array([1000.0, 4000.0])), 203)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize(("ratio", "width"), [("4/3", 256), ("3/4", 144)])
def test_pixels_are_made_square(backend, container, ratio, width):
    change = f"h264_metadata=sample_aspect_ratio={ratio}"
    data = odd_clips.filtered(encode(), change, container)
    expected = FrameOutput(160, width, "bicubic").resize(decode_all(data)[7])
    assert_close(load_on_its_own(data, [7], backend)[0], expected)


def test_the_container_overrules_the_stream_and_a_turn_comes_first(backend):
    stream = encode(matrix=(0, 1, -1, 0))
    stream = odd_clips.filtered(stream, "h264_metadata=sample_aspect_ratio=3/4", "mp4")
    data = odd_clips.with_box(stream.replace(b"pasp", b"free"), b"pasp\0\0\0\2\0\0\0\1")
    turned = np.rot90(decode_all(data)[7], -1)
    expected = FrameOutput(384, 160, "bicubic").resize(turned)
    assert_close(load_on_its_own(data, [7], backend)[0], expected)

    with offering_frame_fit(lambda: FrameFit(lambda *_: (96, 40), "bilinear")):
        loader = VideoMediaIO(ImageMediaIO(), 2, **backend)
    small = FrameOutput(96, 40, "bilinear").resize(load(data, [0], **backend)[0][0])
    assert_close(torch.as_tensor(loader.load_bytes(data)[0][0]).cpu().numpy(), small)


@pytest.mark.parametrize("ratio", ["1280/1281", "1000/1"])
def test_a_ratio_that_is_nearly_square_or_absurd_is_ignored(ratio):
    data = odd_clips.filtered(
        encode(), f"h264_metadata=sample_aspect_ratio={ratio}", "mp4"
    )
    assert build_index(data).format.upright_size == (160, 192)


@pytest.mark.parametrize("kind", ["mp4", "turned", "matroska"])
def test_the_containers_crop_is_made(backend, kind):
    if kind == "matroska":
        data = odd_clips.matroska_cropped(11, 4, 31, 56)
    else:
        mp4 = encode(matrix=(0, 1, -1, 0) if kind == "turned" else None)
        data = odd_clips.mp4_cropped(mp4, SIZE, 11, 4, 150, 100)
    expected = np.rot90(decode_all(data)[7, 4:104, 11:161], -(kind == "turned"))
    np.testing.assert_array_equal(load_on_its_own(data, [7], backend)[0], expected)


def test_a_crop_outside_the_picture_is_ignored():
    data = odd_clips.mp4_cropped(encode(), SIZE, 100, 0, 150, 100)
    assert build_index(data).format.upright_size == (160, 192)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_crop_on_the_left_in_the_header_is_exact(backend, codec):
    whole = encode(codec, "mpegts")
    cut = odd_clips.filtered(
        whole, f"{codec}_metadata=crop_left=16:crop_top=6", "mpegts"
    )
    frames, _ = load(remux(cut, "mp4"), [7], **backend)
    np.testing.assert_array_equal(frames[0], decode_all(whole)[7, 6:, 16:])


@pytest.mark.parametrize("kind", ["replaced", "resized", "repeated"])
def test_a_recorders_extra_headers_keep_the_plan(backend, kind):
    options = {"params": "keyint=10:bframes=0"}
    header, pictures = odd_clips.flv_parts(**options)
    first = {
        "replaced": odd_clips.flv_parts(frames=1, crf=35, **options)[0],
        "resized": odd_clips.flv_parts(frames=1, size=(96, 64))[0],
        "repeated": header,
    }[kind]
    data = odd_clips.flv_of([first, header, *pictures[:13], header, *pictures[13:]])
    assert [len(run.packets) for run in plan_runs(build_index(data), [21])] == [2]
    expected = decode_all(encode(container="flv", **options))[[3, 14, 21]]
    np.testing.assert_array_equal(load_on_its_own(data, [3, 14, 21], backend), expected)


def test_a_header_that_changes_between_keyframes_is_followed(backend):
    early, late = {"frames": 5, "params": "bframes=0"}, {"frames": 5, "crf": 35}
    (first, pictures), (second, more) = (
        odd_clips.flv_parts(**o) for o in (early, late)
    )
    data = odd_clips.flv_of([first, *pictures, second, *more])
    expected = [decode_all(encode(container="flv", **o))[4] for o in (early, late)]
    np.testing.assert_array_equal(load(data, [4, 9], **backend)[0], expected)


@pytest.mark.parametrize(("codec", "sps"), [("h264", 0x67), ("hevc", 0x42)])
def test_parameter_sets_are_replayed_before_those_that_refer_to_them(codec, sps):
    whole = encode(codec, codec, params="keyint=10:bframes=0:open-gop=0")
    units = whole.split(b"\0\0\1")[1:]
    is_header = [u[0] in (0x67, 0x68, 0x40, 0x42, 0x44) for u in units]
    first = is_header.index(False)
    rest = [u for u, is_set in zip(units[first:], is_header[first:]) if not is_set]
    # The only other copy of the SPS comes without its PPS, before the third picture.
    rest.insert(3, next(u for u in units if u[0] == sps))
    data = b"\0\0\1".join([b"", *units[:first], *rest])
    frames, metadata = load(data, [25], backend="pyav")
    np.testing.assert_array_equal(frames, decode_all(whole)[[25]])
    kinds = [
        u[0]
        for u in build_index(data).bitstream.headers_before(20).split(b"\0\0\1")[1:]
    ]
    assert kinds[-2:] == [sps, sps + (1 if codec == "h264" else 2)]


@pytest.mark.parametrize(
    "false_part", [range(10), range(20, 40)], ids=["first", "last"]
)
@pytest.mark.parametrize(
    ("codec", "container"), [("h264", "mp4"), ("h264", "matroska"), ("hevc", "mp4")]
)
def test_stamps_are_judged_group_by_group(backend, codec, container, false_part):
    clip = encode(
        codec, params="keyint=10:min-keyint=10:bframes=3:b-pyramid=0:open-gop=0"
    )
    data = odd_clips.falsely_stamped(clip, container, false_part)
    for wanted in ([1], [21], [0, 2, 11, 13, 23, 39]):
        frames, metadata = load(data, wanted, **backend)
        np.testing.assert_array_equal(frames, decode_all(clip)[wanted])
        assert (metadata["total_num_frames"], metadata["duration"]) == (40, 1.6)
    # The other groups are still planned: their keyframe, and a P-picture.
    assert [len(run.packets) for run in plan_runs(build_index(data), [14])] == [2]
    assert decode_from_the_start(data, [0]).source.duration == 1.6


@pytest.mark.parametrize(
    ("container", "is_paired"),
    [
        ("mpegts", False),
        ("mpegts", True),
        ("mp4", False),
        ("mp4", True),
        ("h264", True),
    ],
)
def test_two_fields_are_one_frame(backend, container, is_paired):
    data, expected = odd_clips.field_coded(container, is_paired=is_paired)
    assert build_index(data).timeline.source == (20, 25, 0.8)
    frames, metadata = load(data, [0, 7, 19], **backend)
    assert (metadata["total_num_frames"], metadata["fps"]) == (20, 25)
    # FFmpeg's releases differ in how they enlarge a field's chroma.
    errors = [np.abs(expected - frame.astype(int)).mean((1, 2, 3)) for frame in frames]
    assert np.argmin(errors, 1).tolist() == [0, 7, 19]
    assert np.min(errors, 1).max() < 6
    video = decode_from_the_start(data, [0])
    assert video.source.total_frames_num == 20
    assert video.report.warnings == metadata.report.warnings == ()


def test_packets_that_an_edit_hides_are_no_damage():
    data = remux(encode(), "mp4", hide_frames=7)
    video = decode_from_the_start(data, [0])
    assert (video.source.total_frames_num, video.report.warnings) == (33, ())


@pytest.mark.parametrize("muxing", [{}, {"movflags": "frag_keyframe+empty_moov"}])
def test_an_encrypted_video_is_refused_as_such(backend, muxing):
    with pytest.raises(ValueError, match="it is encrypted"):
        load(odd_clips.encrypted(**muxing), [0], **backend)


def with_dolby_metadata(header):
    """HEVC in which only a unit behind the first picture tells of Dolby Vision."""
    return encode("hevc", "hevc", frames=1) + b"\0\0\1\x7c\1" + bytes.fromhex(header)


def test_dolby_vision_profile_5_is_refused_by_name(backend):
    in_stream = with_dolby_metadata("19 08 09 00 40 61 b6 50 80")
    for data in (odd_clips.dolby_vision("hevc", "mp4", 5, 0), in_stream):
        with pytest.raises(ValueError, match="Dolby Vision profile 5"):
            load(data, [0], **backend)
    profile_8 = with_dolby_metadata("19 08 09 08 40 61 36 50 80")
    assert len(load(profile_8, [0], **backend)[0]) == 1


def animated_webp():
    frames = [Image.fromarray(picture(n, 96, 64)).convert("RGBA") for n in range(4)]
    frames[3].paste((0, 0, 0, 0), (0, 0, 8, 8))
    file, options = io.BytesIO(), {"duration": [40, 0, 300, 60], "lossless": True}
    frames[0].save(file, "WEBP", save_all=True, append_images=frames[1:], **options)
    return file.getvalue()


def test_an_animated_webp_is_a_video(backend):
    frames, metadata = load(animated_webp(), [1, 3], **backend)
    expected = np.stack([picture(number, 96, 64) for number in (1, 3)])
    expected[1, :8, :8] = 255
    np.testing.assert_array_equal(frames, expected)
    assert (metadata["total_num_frames"], metadata["duration"]) == (4, 0.5)


def test_an_animated_webp_is_held_to_the_limits_and_may_be_damaged(monkeypatch):
    with pytest.raises(ValueError, match="damaged or unfinished WebP"):
        load(animated_webp()[:-200], [0], backend="pyav")
    monkeypatch.setenv("VLLM_MAX_VIDEO_PACKETS", "3")
    with pytest.raises(ValueError, match="VLLM_MAX_VIDEO_PACKETS"):
        load(animated_webp(), [0], backend="pyav")
