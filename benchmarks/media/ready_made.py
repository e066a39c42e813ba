# SPDX-License-Identifier: Apache-2.0
"""A loader that decodes nothing. Its rate is the ceiling for any decoder.

Its frames have the size that Qwen3-VL would give the clip's own.
"""

import io
import zlib
from typing import Any

import av
import numpy as np

FRAMES, MIN_PIXELS, MAX_PIXELS = 16, 65536, 9437184


def fitted_size(data: bytes, frames: int, pixels: int) -> tuple[int, int]:
    from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize

    options = {"codec_whitelist": "none"}
    with av.open(io.BytesIO(data), "r", container_options=options) as container:
        context = container.streams.video[0].codec_context
        size = (context.height, context.width)
    limits = {"min_pixels": MIN_PIXELS, "max_pixels": pixels}
    return smart_resize(frames, *size, factor=32, **limits)


def register() -> None:
    from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoLoader

    noise = np.random.default_rng(0).integers(0, 256, 4 * MAX_PIXELS, np.uint8)
    # By the file's length, which its distinct copies share.
    sizes: dict[tuple[int, int, int], tuple[int, int]] = {}

    @VIDEO_LOADER_REGISTRY.register("ready_made")
    class ReadyMade(VideoLoader):
        @classmethod
        def load_bytes(cls, data: bytes, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
            count = kwargs.get("max_frames", FRAMES)
            pixels = kwargs.get("pixels", MAX_PIXELS)
            if (key := (len(data), count, pixels)) not in sizes:
                sizes[key] = fitted_size(data, count, pixels)
            height, width = sizes[key]
            # The caches know a clip by its frames, if those are smaller than its file.
            start = zlib.crc32(data[-16:]) % (MAX_PIXELS // 64) * 64
            frames = noise[start : start + count * height * width * 3]
            numbers = np.linspace(0, 299, count).round().astype(int).tolist()
            return frames.reshape(count, height, width, 3), {
                "total_num_frames": 300,
                "fps": 30.0,
                "duration": 10.0,
                "video_backend": "ready_made",
                "frames_indices": numbers,
                "do_sample_frames": False,
            }
