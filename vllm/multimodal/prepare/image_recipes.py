# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a model's processor does to an image, in a form that decode threads can do.

A recipe is a plain value. It is derived once before decoding, and again from the
processor's actual arguments; only if the two are equal is its result used.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from PIL import Image

from ..loading.frame_fit import Filter, Size
from .patch_layout import Allocate, DevicePatches, PatchLayout, agrees_on_images

# The processors of other models may need more of the output than we make.
MODEL_PROCESSORS = {
    "InternVLMultiModalProcessor",
    "Qwen2VLFeatureProcessor",
    "Qwen2VLMultiModalProcessor",
    "Qwen2_5_VLMultiModalProcessor",
    "Qwen3VLMultiModalProcessor",
}


@dataclass(frozen=True)
class QwenPatches:
    layout: PatchLayout
    min_pixels: int
    max_pixels: int
    filter: ClassVar[Filter] = "bicubic"

    def sizes(self, source: Size) -> list[Size]:
        from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

        factor = self.layout.patch * self.layout.merge
        return [smart_resize(*source, factor, self.min_pixels, self.max_pixels)]

    def bytes_per_pixel(self) -> int:
        """What `assemble` allocates, for each pixel that it is given."""
        return 3 * self.layout.temporal

    def assemble(
        self, pictures: list[torch.Tensor], allocate: Allocate | None = None
    ) -> torch.Tensor:
        (picture,) = pictures
        if picture.is_cpu:
            return self.layout.pack(picture.contiguous().numpy()[None])
        axes = self.layout.axes((1, *picture.shape))
        room = allocate(axes, picture.device) if allocate else None
        room = picture.new_empty(axes) if room is None else room
        DevicePatches(self.layout, 1, room).write(0, picture)
        return PatchLayout.as_rows(room)

    def output(self, pixels: list[torch.Tensor], sources: list[Size]) -> dict[str, Any]:
        grids = [self.layout.grid((1, *self.sizes(size)[0], 3)) for size in sources]
        return {"pixel_values": _join(pixels), "image_grid_thw": torch.tensor(grids)}


@dataclass(frozen=True)
class InternVLTiles:
    side: int
    min_tiles: int
    max_tiles: int
    has_thumbnail: bool
    dtype: torch.dtype
    """Bytes, unless the processor normalises. By default the model does."""
    filter: ClassVar[Filter] = "pillow_bicubic"

    def sizes(self, source: Size) -> list[Size]:
        from vllm.transformers_utils.processors import internvl

        tiles, width, height = internvl.calculate_internvl_targets(
            orig_width=source[1],
            orig_height=source[0],
            target_ratios=internvl.get_internvl_target_ratios(
                self.min_tiles, self.max_tiles
            ),
            image_size=self.side,
            use_thumbnail=False,
        )
        has_thumbnail = self.has_thumbnail and tiles > 1
        return [(height, width), *[(self.side, self.side)] * has_thumbnail]

    def bytes_per_pixel(self) -> int:
        floats = 4 + self.dtype.itemsize if self.dtype.is_floating_point else 0
        return 3 * (2 + floats)

    def assemble(
        self, pictures: list[torch.Tensor], allocate: Allocate | None = None
    ) -> torch.Tensor:
        from vllm.transformers_utils.processors import internvl

        side = self.side
        grids = [p.unflatten(1, (-1, side)).unflatten(0, (-1, side)) for p in pictures]
        tiles = torch.cat([g.permute(0, 2, 4, 1, 3).flatten(0, 1) for g in grids])
        if not self.dtype.is_floating_point:
            return tiles.contiguous()
        mean, deviation = (
            torch.tensor(values, device=tiles.device).view(3, 1, 1)
            for values in (internvl.IMAGENET_MEAN, internvl.IMAGENET_STD)
        )
        values = tiles.to(torch.float32, memory_format=torch.contiguous_format)
        return values.div_(255).sub_(mean).div_(deviation).to(self.dtype)

    def output(self, pixels: list[torch.Tensor], sources: list[Size]) -> dict[str, Any]:
        counts = torch.tensor([len(tiles) for tiles in pixels])
        return {"pixel_values_flat": _join(pixels), "image_num_patches": counts}


ImageRecipe = QwenPatches | InternVLTiles


def _join(pixels: list[torch.Tensor]) -> torch.Tensor:
    return pixels[0] if len(pixels) == 1 else torch.cat([p.cpu() for p in pixels])


def _qwen(
    processor: Any, kwargs: Mapping[str, Any], _: torch.dtype
) -> QwenPatches | None:
    images = processor.image_processor
    if type(images).__name__ not in (
        "Qwen2VLImageProcessor",
        "Qwen2VLImageProcessorFast",
    ):
        return None
    given = processor._merge_kwargs(
        processor.valid_processor_kwargs,
        tokenizer_init_kwargs=processor.tokenizer.init_kwargs,
        **kwargs,
    )["images_kwargs"]
    known = images.valid_kwargs.__annotations__
    defaults = {name: getattr(images, name, None) for name in known}
    options = images._standardize_kwargs(**defaults | given)
    layout, size = PatchLayout.of(options), options["size"]
    if (
        layout is None
        or not (options["do_resize"] and size.shortest_edge and size.longest_edge)
        or options["resample"] != Image.Resampling.BICUBIC
        or options["input_data_format"] is not None
        or str(options["device"] or "cpu") != "cpu"
        or not agrees_on_images(images.__class__, layout)
    ):
        return None
    return QwenPatches(layout, size.shortest_edge, size.longest_edge)


def _internvl(
    processor: Any, kwargs: Mapping[str, Any], dtype: torch.dtype
) -> InternVLTiles:
    images = processor.image_processor
    names = ("min_dynamic_patch", "max_dynamic_patch", "dynamic_image_size")
    given = {name: kwargs.get(name) for name in names}
    fewest, most = images.resolve_min_max_num(**given, use_thumbnail=False)
    dtype = dtype if images.do_normalize else torch.uint8
    return InternVLTiles(images.image_size, fewest, most, images.use_thumbnail, dtype)


_RECIPES: dict[str, Callable[..., ImageRecipe | None]] = {
    "Qwen2VLProcessor": _qwen,
    "Qwen2_5_VLProcessor": _qwen,
    "Qwen3VLProcessor": _qwen,
    "InternVLChatProcessor": _internvl,
}


def recipe_of(
    processor: Any, kwargs: Mapping[str, Any], dtype: torch.dtype
) -> ImageRecipe | None:
    """What `processor(images=..., **kwargs)` does, if we can do the very same."""
    derive = _RECIPES.get(type(processor).__name__)
    try:
        return derive(processor, kwargs, dtype) if derive else None
    except Exception:
        return None  # Bad options are the processor's to report.
