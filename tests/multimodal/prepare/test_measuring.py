# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The measures tell worthless clips from good ones, wherever the frames lie."""

import io
from dataclasses import replace

import av
import numpy as np
import pytest
import torch
from PIL import Image

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu.arena import FrameArena
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.loading.video_info import collecting_video_info, describe_video
from vllm.multimodal.loading.video_report import VideoFacts
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.prepare import measuring
from vllm.multimodal.prepare.arena_patches import lend_to
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.prepare.measuring import measure, with_measures
from vllm.multimodal.prepare.patch_layout import PatchLayout, PatchPacker
from vllm.utils.video_fingerprint import Fingerprint

from ..video_decoders.clips import encode
from ..video_decoders.test_frame_sink import decode_through_a_sink
from .scenes import blurred, darkened, encoded, panning, still, with_thing

SINGLES = FrameFit(lambda *_: (288, 384), "bicubic", frames_per_timestamp=2)
PAIRS = replace(SINGLES, packer=PatchPacker(PatchLayout(16, 2, 2), SINGLES))
WALK = range(100, 260, 20)
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def load(data, fit=None, cache=None, is_measured=True, **options):
    with (
        collecting_video_info(True, is_measured),
        offering_frame_fit(lambda: fit),
        reusing_decoded_media(cache, None),
    ):
        loader = VideoMediaIO(ImageMediaIO(), **{"backend": "pyav", **options})
        return loader.load_bytes(data).media


def measures_of(data, **options):
    return describe_video(load(data, **options)[1]).measures


def difference(*pair):
    return Fingerprint.difference(*(Fingerprint.from_text(x.fingerprint) for x in pair))


def assert_alike(first, second):
    assert first.brightness == pytest.approx(second.brightness, abs=0.5)
    assert first.sharpness == pytest.approx(second.sharpness, abs=0.05)
    assert first.change == pytest.approx(second.change, abs=3)
    assert difference(first, second) < 5


@pytest.fixture
def arena():
    arena = FrameArena(1 << 24)
    arena.has_reader = True
    return arena


def test_plain_greys_give_their_own_numbers():
    found = measure(
        np.array([100, 100, 130], np.uint8).repeat(768).reshape(3, 16, 16, 3)
    )
    assert (found.brightness, found.motion, found.change) == (110, 15, 30)
    assert (found.highlight, found.sharpness) == (110, 0)


def test_black_has_no_highlight_and_a_night_or_one_lamp_has():
    assert measure(darkened(panning(), 0) + 16).highlight < 10
    assert measure(darkened(panning(), 0.08)).highlight > 10
    lamp = np.zeros_like(still())
    lamp[5, 100:104, 100:104] = 200
    assert measure(lamp).highlight > 10


def test_a_speck_in_one_frame_is_a_change_and_noise_is_none():
    assert measure(darkened(still(), 1)).change < 10
    speck = with_thing([None, None, None, 300])
    assert measure(speck).change > 10
    assert measure(darkened(speck, 0.08, noise=0)).change > 10


def test_one_frame_has_no_motion_to_tell():
    found = measures_of(encoded(panning()), num_frames=1)
    assert (found.motion, found.change) == (None, None)


def test_sharpness_is_not_fooled_by_darkness_bars_or_a_soft_background():
    bars, subject = blurred(panning()), blurred(panning())
    bars[:, :40] = bars[:, -40:] = 0
    subject[:, 200:220, 200:220] ^= 128
    for frames in (blurred(panning()), bars):
        assert measure(frames).sharpness < 0.35
    for frames in (panning(), darkened(panning(), 0.1, noise=0), subject):
        assert measure(frames).sharpness > 0.35


def test_a_small_file_is_not_blurred_by_a_fit_that_enlarges_it():
    data = encoded(panning(), size=(96, 70))
    assert measures_of(data, fit=SINGLES, num_frames=4).sharpness > 0.5


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 900), (17, 900, 2)])
def test_any_shape_is_measured(shape):
    assert measure(np.full((*shape, 3), 77, np.uint8)).brightness == 77


@pytest.mark.parametrize("frames", [[Image.new("RGB", (4, 4))], np.zeros((2, 4, 4, 3))])
def test_what_is_not_frames_is_refused(frames):
    with pytest.raises(ValueError, match="a video loader that gives RGB frames"):
        with_measures((frames, {}))


@pytest.mark.parametrize(
    "how", [{"crf": 33}, {"size": (240, 176)}, {"codec": "mpeg4", "container": "avi"}]
)
def test_another_encoding_has_the_same_fingerprint(how):
    first, second = (measures_of(encoded(panning(), **x)) for x in ({}, how))
    assert difference(first, second) < 13
    assert (int(first.phash, 16) ^ int(second.phash, 16)).bit_count() <= 4


def test_small_differences_make_other_fingerprints():
    recoloured = with_thing(WALK)
    recoloured[:, 300:330, 400:430] += np.array([60, 226, 0], np.uint8)
    others = [
        still(),
        with_thing(WALK[::-1]),
        with_thing(WALK, y=280),
        with_thing(WALK[:5]),
        recoloured,
    ]
    walk = measure(with_thing(WALK))
    assert min(difference(walk, measure(other)) for other in others) > 13
    parked = with_thing([300] * 8, side=4)
    assert difference(measure(still()), measure(parked)) > 13
    assert difference(*(measure(darkened(x, 0.1, 0)) for x in others[:2])) > 13


@pytest.mark.parametrize("text", [None, 5, "", "1:", "1:!", "1:eJwDAAAAAAE=", "2:AA=="])
def test_what_is_no_fingerprint_is_not_read(text):
    assert Fingerprint.from_text(text) is None


def test_frames_are_measured_before_unchanged_ones_are_dropped():
    data, options = (
        encoded(with_thing([None] * 6 + [99])),
        {"fit": PAIRS, "num_frames": 6},
    )
    frames, metadata = load(data, drop_unchanged=True, change_threshold=250, **options)
    assert len(frames) == 2
    assert metadata.measures == measures_of(data, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_patches_are_measured_where_they_lie(monkeypatch, arena, device):
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(1 << 30)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    data = encoded(panning())
    expected = measures_of(data, fit=SINGLES, num_frames=5)
    decodes = decode_through_a_sink(monkeypatch, torch.device(device))
    frames, metadata = load(data, lend_to(PAIRS, arena), num_frames=5)
    assert (frames.host, frames.patches.device.type) == (None, device.split(":")[0])
    assert len(decodes) == 1
    assert_alike(metadata.measures, expected)


def test_the_gpus_way_of_shrinking_agrees_with_the_cpus(monkeypatch):
    expected = measure(panning())
    monkeypatch.setattr(measuring, "shrink_as_bytes", measuring.shrink_as_floats)
    assert_alike(measure(panning()), expected)


@pytest.mark.gpu
def test_large_frames_on_the_gpu_give_what_the_host_gives():
    frames = panning()[:2].repeat(12, 1).repeat(16, 2)
    assert_alike(measure(torch.from_numpy(frames).cuda()), measure(frames))


@pytest.mark.gpu
def test_nvdec_and_the_cpu_give_one_fingerprint(arena):
    data, options = encoded(panning()), {"backend": "nvdec", "fallback": False}
    frames, metadata = load(data, lend_to(PAIRS, arena), num_frames=6, **options)
    assert frames.patches.is_cuda and frames.host is None
    assert_alike(metadata.measures, measures_of(data, fit=PAIRS, num_frames=6))


def test_a_repeat_has_measures_only_if_it_asks_and_is_measured_once(monkeypatch):
    decodes = decode_through_a_sink(monkeypatch, torch.device("cpu"))
    data, cache = encoded(panning()), DecodedMediaCache(1 << 24, "sha256")
    options = {"fit": PAIRS, "cache": cache, "num_frames": 4}
    found = [measures_of(data, is_measured=n % 2 == 1, **options) for n in range(4)]
    assert found[::2] == [None, None] and found[1] == found[3] is not None
    assert len(decodes) == 2


def with_sound(data, container):
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", container) as output:
        video = output.add_stream_from_template(source.streams.video[0])
        sound = output.add_stream("aac", 16000, layout="mono")
        for packet in filter(lambda packet: packet.size, source.demux(video=0)):
            packet.stream = video
            output.mux(packet)
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono")
        samples.sample_rate, samples.pts = 16000, 0
        output.mux([*sound.encode(samples), *sound.encode(None)])
    return file.getvalue()


def facts_of(data, **options):
    return describe_video(load(data, is_measured=False, **options)[1]).facts


@pytest.mark.parametrize("backend", ["pyav", "opencv"])
@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_the_facts_are_the_files_whatever_the_fit(container, backend):
    data = with_sound(encode(), container)
    found = facts_of(data, fit=SINGLES, num_frames=4, backend=backend)
    assert found == VideoFacts(192, 160, 25, "h264", has_audio=True)


def test_the_facts_of_a_turned_clip_and_of_an_animation():
    turned = facts_of(encode(matrix=(0, 1, -1, 0)))
    assert turned == VideoFacts(160, 192, 25, "h264", has_audio=False)
    first, *rest = map(Image.fromarray, panning()[:3])
    first.save(
        file := io.BytesIO(), "WEBP", append_images=rest, save_all=True, duration=50
    )
    assert facts_of(file.getvalue()) == VideoFacts(
        480, 352, 20, "webp", has_audio=False
    )
