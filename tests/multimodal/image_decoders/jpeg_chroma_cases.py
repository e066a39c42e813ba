# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The chroma kernel in Triton's interpreter, on planes made as nvJPEG makes them."""

import io

import av
import numpy as np
import torch
from PIL import Image

from vllm.multimodal.image_decoders.jpeg_chroma import smooth_chroma

from ..video_decoders.clips import picture

TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


def errors(subsampling, width=95, height=61):
    """The mean error against Pillow, before and after."""
    image = Image.fromarray(picture(3, width, height))
    image.save(file := io.BytesIO(), "JPEG", subsampling=subsampling)
    expected = np.asarray(Image.open(file), np.int16)
    (frame,) = av.CodecContext.create("mjpeg", "r").decode(av.Packet(file.getvalue()))
    planes = []
    for plane in frame.planes:
        rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        rows = rows.repeat(1 + (plane.height < height), 0)
        planes.append(rows.repeat(1 + (plane.width < width), 1)[:height, :width])
    rgb = np.tensordot(TO_RGB, np.stack(planes) - [[[0]], [[128]], [[128]]], 1)
    before = torch.from_numpy(rgb.round().clip(0, 255).astype(np.uint8))
    after = smooth_chroma(before, subsampling > 0, subsampling == 2)
    pictures = (before.permute(1, 2, 0), after)
    return [float(np.abs(p.numpy() - expected).mean()) for p in pictures]


if __name__ == "__main__":
    print([errors(subsampling) for subsampling in range(3)])
