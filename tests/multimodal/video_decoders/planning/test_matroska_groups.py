# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A large Matroska file is read at its cues and at the groups that are sampled."""

import subprocess
from fractions import Fraction

import numpy as np
import pytest

from vllm.multimodal.loading.context import MediaContext, using
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.utils.media_fragments import TimeRange

from ...sources.recorded import Recorded
from ..clips import decode_all, encode, load, remux
from .test_outline import (
    DAMAGE,
    ON_GPU,
    OPEN,
    check_damage,
    check_every_frame,
    check_on_gpu,
    long_clip,
    no_scan,  # noqa: F401
)

CLIPS = {
    "closed": lambda: encode(container="matroska", g=10, rate=30),
    "open hevc": lambda: remux(encode("hevc", **OPEN), "matroska"),
    "stamped in order": lambda: remux(encode(g=10), "matroska", restamp=True),
    "keyframes inside clusters": lambda: encode(container="matroska", g=10, blank=True),
    "vp9": lambda: encode("vp9", "webm", g=10),
}


@pytest.mark.usefixtures("no_scan")
@pytest.mark.parametrize("name", CLIPS)
def test_every_frame_is_right_without_a_scan(name):
    check_every_frame(CLIPS[name]())


@pytest.mark.gpu
@pytest.mark.usefixtures("no_scan")
@pytest.mark.parametrize("options", ON_GPU, ids=lambda options: options["backend"])
@pytest.mark.parametrize("name", ["closed", "open hevc", "vp9"])
def test_nvdec_decodes_the_groups_that_were_read(name, options):
    check_on_gpu(CLIPS[name](), options)


@pytest.mark.usefixtures("no_scan")
@pytest.mark.parametrize("rate", [24, 30, Fraction(30000, 1001), 60, 144], ids=str)
@pytest.mark.parametrize("every", [11, 13, 17])
def test_a_range_from_one_frame_s_time_to_the_next_s_is_that_frame(rate, every):
    """A shot's bounds are such times. The cues put a frame up to 2 ms from them."""
    data = encode(container="matroska", g=every, rate=rate, size=(64, 48))
    times = build_index(data).timeline.times.round(3).tolist()
    for picture, start, end in zip(decode_all(data), times, times[1:]):
        with using(MediaContext(time_range=TimeRange(start, end))):
            frames, _ = VideoBackend.load_bytes(Recorded(data), -1, backend="pyav")
        np.testing.assert_array_equal(frames, [picture])


def with_ffmpeg(tmp_path, data, options):
    (clip := tmp_path / "in").write_bytes(data)
    command = f"ffmpeg -v error -i {clip} {options} {tmp_path}/out.mkv"
    subprocess.run(command.split(), check=True)
    return (tmp_path / "out.mkv").read_bytes()


@pytest.mark.usefixtures("no_scan")
def test_little_is_read_beside_a_soundtrack(tmp_path):
    data, pictures = long_clip()
    options = "-f lavfi -i sine=d=45 -c:v copy -c:a mp2 -cluster_time_limit 300"
    source, wanted = Recorded(with_ffmpeg(tmp_path, data, options)), [205, 510, 999]
    frames, metadata = load(source, wanted, backend="pyav")
    np.testing.assert_array_equal(frames, pictures[np.mod(wanted, 40)])
    assert metadata["total_num_frames"] == 1000
    assert source.was_read.mean() < 0.25


@pytest.mark.parametrize("fault", ["no cues", "varying rate", "dropped frame"])
def test_what_the_cues_cannot_tell_is_scanned(tmp_path, fault):
    times = {
        "varying rate": tuple(40 * n + 13 * (n % 10 > 4) for n in range(40)),
        "dropped frame": tuple(40 * n for n in range(41) if n != 17),
    }.get(fault)
    data = encode(container="matroska", g=10, bf=0, times=times)
    if fault == "no cues":
        data = with_ffmpeg(tmp_path, data, "-c copy -live 1")
    wanted = [3, 17, 25, 39]
    frames, metadata = load(Recorded(data), wanted, backend="pyav")
    np.testing.assert_array_equal(frames, decode_all(data)[wanted])
    assert metadata == load(data, wanted, backend="pyav")[1]


@pytest.mark.usefixtures("no_scan")
@pytest.mark.parametrize(("first", "last", "fill"), DAMAGE)
def test_damage_costs_its_own_groups(first, last, fill):
    check_damage("matroska", first, last, fill)
