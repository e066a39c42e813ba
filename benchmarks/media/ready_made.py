# SPDX-License-Identifier: Apache-2.0
"""A loader that decodes nothing. Its rate is the ceiling for any decoder."""

from typing import Any

import numpy as np


def register() -> None:
    from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoLoader

    frames = np.random.default_rng(0).integers(0, 256, (16, 576, 1024, 3), np.uint8)

    @VIDEO_LOADER_REGISTRY.register("ready_made")
    class ReadyMade(VideoLoader):
        @classmethod
        def load_bytes(cls, data: bytes, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
            return frames, {
                "total_num_frames": 300,
                "fps": 30.0,
                "duration": 10.0,
                "video_backend": "ready_made",
                "frames_indices": np.linspace(0, 299, 16).round().astype(int).tolist(),
                "do_sample_frames": False,
            }
