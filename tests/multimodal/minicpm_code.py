# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A stand-in for the code that MiniCPM-V's checkpoints bring along, before 4.6.

It has the methods that vLLM calls. Its one slice is a corner of the whole picture.
"""

import numpy as np
import torch
from PIL import Image
from transformers import (
    BaseImageProcessor,
    BatchFeature,
    Qwen2Config,
    TokenizersBackend,
)


class Config(Qwen2Config):
    model_type = "tiny_minicpm"


class Tokenizer(TokenizersBackend):
    # The processors look for these marks, but vLLM does not use what they find.
    im_start_id = im_end_id = slice_start_id = slice_end_id = -1
    audio_start_id = audio_end_id = spk_start_id = spk_end_id = -1


class ImageProcessor(BaseImageProcessor):
    patch_size, image_feature_size = 14, 4

    def __init__(self, max_slice_nums=9, scale_resolution=448, slice_mode=True, **more):
        super().__init__(**more)
        self.max_slice_nums, self.slice_mode = max_slice_nums, slice_mode
        self.scale_resolution = scale_resolution

    def find_best_resize(self, size, scale_resolution, patch_size, allow_upscale):
        patches = np.array(size) / np.prod(size) ** 0.5 * scale_resolution / patch_size
        return tuple(round(count) * patch_size for count in patches)

    def get_sliced_grid(self, image_size, max_slice_nums):
        return None

    def get_slice_image_placeholder(self, image_size, *args, **kwargs):
        return f"<image>{'<unk>' * self.image_feature_size}</image>"

    def _pictures(self, frame, max_slice_nums):
        whole = Image.fromarray(np.asarray(frame))
        if not self.slice_mode:
            return [whole]
        size = self.find_best_resize(
            whole.size, self.scale_resolution, self.patch_size, True
        )
        slices = [whole.crop((0, 0, 28, 28))] if max_slice_nums > 1 else []
        return [whole.resize(size, Image.Resampling.BICUBIC), *slices]

    def preprocess(self, images, max_slice_nums=None, **kwargs):
        output = BatchFeature({"pixel_values": [], "image_sizes": [], "tgt_sizes": []})
        most = max_slice_nums or self.max_slice_nums
        for frames in images:
            parts = [np.array(p) for f in frames for p in self._pictures(f, most)]
            grids = torch.tensor([part.shape[:2] for part in parts]) // self.patch_size
            sizes = [torch.tensor(np.shape(frame)[1::-1]) for frame in frames]
            output["pixel_values"].append([torch.from_numpy(p) / 255 for p in parts])
            output["image_sizes"].append(sizes)
            output["tgt_sizes"].append(grids)
        return output
