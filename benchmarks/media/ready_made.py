# SPDX-License-Identifier: Apache-2.0
"""A loader that decodes nothing. Its rate is the ceiling for any decoder.

Its frames have the size that Qwen3-VL would give the clip's own.
"""

import io
from typing import Any

import av
import numpy as np

FRAMES, MIN_PIXELS, MAX_PIXELS = 16, 65536, 9437184


def fitted_size(data: bytes) -> tuple[int, int]:
    from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize

    options = {"codec_whitelist": "none"}
    with av.open(io.BytesIO(data), "r", container_options=options) as container:
        context = container.streams.video[0].codec_context
        size = (context.height, context.width)
    pixels = {"min_pixels": MIN_PIXELS, "max_pixels": MAX_PIXELS}
    return smart_resize(FRAMES, *size, factor=32, **pixels)


def register() -> None:
    from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoLoader

    noise = np.random.default_rng(0).integers(0, 256, 4 * MAX_PIXELS, np.uint8)
    # By the file's length, which its distinct copies share.
    sizes: dict[int, tuple[int, int]] = {}

    @VIDEO_LOADER_REGISTRY.register("ready_made")
    class ReadyMade(VideoLoader):
        @classmethod
        def load_bytes(cls, data: bytes, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
            if len(data) not in sizes:
                sizes[len(data)] = fitted_size(data)
            height, width = sizes[len(data)]
            frames = noise[: FRAMES * height * width * 3]
            return frames.reshape(FRAMES, height, width, 3), {
                "total_num_frames": 300,
                "fps": 30.0,
                "duration": 10.0,
                "video_backend": "ready_made",
                "frames_indices": np.linspace(0, 299, 16).round().astype(int).tolist(),
                "do_sample_frames": False,
            }
