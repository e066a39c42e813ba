# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compare the GPU's fit with the CPU's on real pictures.

As a program it runs the kernels in Triton's interpreter, which needs no GPU.
"""

import io

import av
import numpy as np
import torch

from vllm.multimodal.prepare.cpu_fit import CpuFitter
from vllm.multimodal.prepare.fit import FrameOutput
from vllm.multimodal.prepare.gpu_fit import GpuFitter
from vllm.multimodal.video_decoders.nvdec.colours import with_picture_colours
from vllm.multimodal.video_decoders.planning.index import build_index

from ..clips import assert_close, encode

DEEP = {"pix_fmt": "yuv420p10le"}
HDR = {"colorspace": "bt2020nc", "color_primaries": "bt2020", "color_trc": "smpte2084"}
CASES = [
    ({}, None),
    ({"colorspace": "bt709"}, (20, 28, "bicubic")),
    ({"colorspace": "bt709", "color_range": "pc"}, (20, 28, "bilinear")),
    ({"colorspace": "smpte240m"}, (60, 30, "pillow_bicubic")),
    ({"colorspace": "fcc"}, (48, 21, "bicubic")),
    ({"matrix": (0, 1, -1, 0)}, (28, 20, "bicubic")),
    ({"matrix": (0, -1, 1, 0)}, None),
    ({"matrix": (-1, 0, 0, 1)}, None),
    (dict.fromkeys(["colorspace", "color_primaries", "color_trc"], "smpte170m"), None),
    (DEEP, None),
    ({**DEEP, "colorspace": "bt2020nc"}, (20, 28, "bicubic")),
    ({**DEEP, "params": "chromaloc=2"}, None),
    ({"codec": "hevc", "pix_fmt": "yuv420p12le"}, None),
    ({"codec": "hevc", "pix_fmt": "yuv444p", "color_range": "pc"}, None),
    ({"codec": "hevc", "pix_fmt": "yuv444p10le"}, (20, 28, "bicubic")),
    ({"codec": "vp9", "size": (67, 48)}, None),
    ({"codec": "vp9", "size": (66, 49)}, None),
    ({"codec": "vp9", "size": (67, 49), "matrix": (0, 1, -1, 0)}, None),
    ({**DEEP, **HDR, "matrix": (0, 1, -1, 0)}, (28, 20, "bicubic")),
    ({**HDR, "color_trc": "arib-std-b67", "color_range": "pc"}, None),
    ({**HDR, "codec": "hevc", "pix_fmt": "yuv444p12le"}, None),
    ({**HDR, "codec": "vp9", "size": (67, 49)}, None),
    ({"params": "sar=4/3"}, (20, 28, "bilinear")),
    ({"params": "sar=3/4", "matrix": (0, 1, -1, 0)}, (28, 20, "bicubic")),
    ({"codec": "mpeg4"}, None),
    ({"codec": "mpeg2video", "flags": "+ildct+ilme"}, None),
]


def as_surface(frame):
    """The layout in which NVDEC returns a picture."""
    spare_bits = 16 - frame.format.components[0].bits
    dtype = "u1" if spare_bits == 8 else "u2"
    y, u, v = (
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    )
    chroma = [u, v] if u.shape == y.shape else [np.dstack([u, v]).reshape(len(u), -1)]
    y = np.pad(y, [(0, frame.height % 2), (0, frame.width % 2)])
    # Its rows lie further apart than they are long.
    surface = np.pad(np.concatenate([y, *chroma]), [(0, 0), (0, 10)])
    surface = surface if dtype == "u1" else (surface << spare_bits).view("i2")
    return torch.from_numpy(surface)


def check(options, size, device):
    data = encode(**{"frames": 1, "size": (66, 48), **options})
    if options.get("colorspace") == "smpte170m":
        # The container now claims full-range BT.709, against the stream's own tags.
        assert b"nclx\0\6\0\6\0\6\0" in data
        data = data.replace(b"nclx\0\6\0\6\0\6\0", b"nclx\0\1\0\1\0\1\x80")
    format_ = with_picture_colours(build_index(data)).format
    output = FrameOutput(*(size or format_.upright_size))
    with av.open(io.BytesIO(data)) as container:
        (frame,) = container.decode(video=0)
    expected = np.empty((1, output.height, output.width, 3), np.uint8)
    CpuFitter(format_, output, expected).fit(frame, [0])

    fitter = GpuFitter(format_, output, torch.device(device))
    surface = as_surface(frame).to(device)[:, :-10]
    actual = fitter.fit(surface, frame.interlaced_frame).cpu().numpy()
    assert_close(actual, expected[0])
    if size is None and not options.keys() & {"pix_fmt", "size"} and not format_.is_hdr:
        np.testing.assert_array_equal(actual, expected[0])


if __name__ == "__main__":
    for case in CASES:
        print(case, flush=True)
        check(*case, "cpu")
