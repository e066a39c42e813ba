# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An image that carries the processor's output, and is decoded only if looked at."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from PIL import Image

from ..loading.context import current_context
from ..loading.frame_fit import Size
from .image_recipes import MODEL_PROCESSORS, ImageRecipe, recipe_of
from .patch_layout import Allocate


class PreparedImage(Image.Image):
    """It has the upright size. Its pixels, if asked for, are the real ones."""

    def __init__(
        self,
        size: Size,
        decode: Callable[[], Image.Image],
        recipe: ImageRecipe,
        pixels: torch.Tensor,
    ) -> None:
        super().__init__()
        self._mode, self._size = "RGB", (size[1], size[0])
        self._decode: Callable[[], Image.Image] | None = decode
        self.prepared: tuple[ImageRecipe, torch.Tensor] | None = (recipe, pixels)

    def load(self) -> Any:
        if self._decode is not None:
            self.im, self._decode = self._decode().im, None
        return super().load()


def take_prepared(
    processor: Any,
    data: Mapping[str, Any],
    kwargs: Mapping[str, Any],
    dtype: torch.dtype,
) -> dict[str, Any] | None:
    """The processor's output, if all that it is given was prepared in its way."""
    images = data.get("images")
    if data.keys() - {"text"} != {"images"} or not isinstance(images, list):
        return None
    prepared = [
        i.prepared for i in images if isinstance(i, PreparedImage) and i.prepared
    ]
    if not images or len(prepared) < len(images):
        return None
    recipe = recipe_of(processor, kwargs, dtype)
    if recipe is None or any(recipe != used for used, _ in prepared):
        return None
    for image in images:
        image.prepared = None  # Its request must not keep a GPU lease.
    sizes = [(image.height, image.width) for image in images]
    return recipe.output([pixels for _, pixels in prepared], sizes)


@dataclass(frozen=True)
class ImageOffer:
    recipe: ImageRecipe
    allocate: Allocate | None


def image_offer_getter(
    mm_processor: Any, mm_kwargs: Mapping[str, object], allocate: Allocate | None
) -> Callable[[], ImageOffer | None]:
    """Derives the offer when a request's first image asks for it."""

    @cache
    def derive() -> ImageOffer | None:
        if type(mm_processor).__name__ not in MODEL_PROCESSORS:
            return None
        context = mm_processor.info.ctx
        try:
            processor = mm_processor.info.get_hf_processor(**mm_kwargs)
            kwargs = context.get_merged_mm_kwargs(mm_kwargs)
        except (TypeError, ValueError):
            return None  # Bad options are the processor's to report.
        recipe = recipe_of(processor, kwargs, context.model_config.dtype)
        return None if recipe is None else ImageOffer(recipe, allocate)

    return derive


def offered_image_recipe() -> ImageOffer | None:
    return current_context().get_image_offer()
