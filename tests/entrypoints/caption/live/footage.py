# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Video whose frames show their own numbers."""

import io
from functools import cache

import av
import numpy as np

from vllm.multimodal.loading.time_ranges import within
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.utils.media_fragments import TimeRange

FPS, _BITS = 25, 16
_ENCODERS = {
    "h264": ("libx264", "x264-params", "bframes=3:b-adapt=0:scenecut=0"),
    "h264-open": (
        "libx264",
        "x264-params",
        "bframes=3:b-adapt=0:scenecut=0:open-gop=1",
    ),
    "hevc": (
        "libx265",
        "x265-params",
        "bframes=3:b-adapt=0:scenecut=0:log-level=0:pools=none:frame-threads=1:ctu=16",
    ),
    "hevc-radl": (
        "libx265",
        "x265-params",
        "bframes=3:b-adapt=0:scenecut=0:open-gop=0:radl=2:log-level=0:pools=none:frame-threads=1:ctu=16",
    ),
}


def _picture(number, side):
    bits = (number >> np.arange(_BITS) & 1).reshape(4, 4) * 200 + 30
    grey = np.kron(bits, np.ones((side // 4, side // 4))).astype(np.uint8)
    return av.VideoFrame.from_ndarray(np.dstack([grey] * 3))


def number_of(picture):
    step = len(picture) // 4
    bits = picture[step // 2 :: step, step // 2 :: step, 0].ravel() > 128
    return int((bits << np.arange(_BITS)).sum())


@cache
def footage(codec="h264", seconds=8, group=70, side=64, first=0, form="mpegts"):
    """A file's bytes, with B-frames and a keyframe every `group` frames."""
    name, key, settings = _ENCODERS.get(codec, (codec, None, ""))
    options = {key: f"{settings}:keyint={group}:min-keyint={group}"} if key else {}
    file, muxing = io.BytesIO(), {}
    if form == "fragments":
        form, muxing = "mp4", {"movflags": "frag_keyframe+empty_moov"}
    with av.open(file, "w", form, container_options=muxing) as container:
        stream = container.add_stream(name, FPS, options, width=side, height=side)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.gop_size, stream.thread_count = group, 1
        for number in range(round(seconds * FPS)):
            frame = _picture(first + number, side)
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def frames_in(file, start, end):
    """The numbers of a time range's frames, as a server loads them, and their times."""
    loader = VideoMediaIO(ImageMediaIO(), num_frames=-1, backend="pyav")
    with within(TimeRange(start, end)):
        pictures, metadata = loader.load_bytes(file)
    return list(map(number_of, pictures)), describe_video(metadata)
