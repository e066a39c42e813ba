# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode an image and do the processor's work on it, in the decode threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..loading.frame_fit import Size
from ..loading.stages import stage
from ..prepare.fit import FrameOutput
from ..prepare.image_recipes import ImageRecipe
from ..prepare.prepared_image import ImageOffer, PreparedImage
from ..prepare.threads import single_threaded
from ..sources.repeats import load_once
from .base import MediaWithBytes

# What an option asks for beyond this is left to the processor and its own limits.
_MAX_PREPARED_PIXELS = 2**25


def _is_modest(recipe: ImageRecipe, size: Size) -> bool:
    try:
        # Which way up the picture goes is not yet known.
        sizes = [*recipe.sizes(size), *recipe.sizes(size[::-1])]
    except (ArithmeticError, TypeError, ValueError):
        return False
    return all(0 < height * width <= _MAX_PREPARED_PIXELS for height, width in sizes)


@stage("fit")
@single_threaded()
def _prepare_on_cpu(image: Image.Image, recipe: ImageRecipe) -> torch.Tensor:
    sizes = recipe.sizes((image.height, image.width))
    if recipe.filter == "pillow_bicubic":
        resized = [np.array(image.resize((width, height))) for height, width in sizes]
    else:
        picture = np.array(image)
        resized = [FrameOutput(*s, recipe.filter).resize(picture) for s in sizes]
    return recipe.assemble([torch.from_numpy(picture) for picture in resized])


def load_fitted_image(
    header: Image.Image,
    data: bytes,
    offer: ImageOffer | None,
    load_plainly: Callable[[bytes], MediaWithBytes[Any]],
    settings: object,
    decode_on_gpu: Callable[..., tuple[torch.Tensor, Size] | None] | None = None,
) -> MediaWithBytes[Any]:
    """`header` is the opened file. `load_plainly` is Pillow's way, with `settings`."""
    if offer is not None and not _is_modest(offer.recipe, header.size):
        offer = None

    def on_gpu() -> tuple[torch.Tensor, Size] | None:
        return decode_on_gpu(header, data, offer) if decode_on_gpu else None

    if offer is None:
        if (decoded := on_gpu()) is None:
            return load_plainly(data)
        return MediaWithBytes(Image.fromarray(decoded[0].numpy()), data)
    recipe = offer.recipe

    def prepare() -> tuple[torch.Tensor, dict[str, Any]]:
        if (decoded := on_gpu()) is not None:
            return decoded[0], {"size": decoded[1], "io_config": None}
        plain = load_plainly(data)
        details = {"size": plain.media.size[::-1], "io_config": plain.io_config}
        return _prepare_on_cpu(plain.media, recipe), details

    options = ("image", repr(recipe), bool(decode_on_gpu), settings)
    (pixels, details), _ = load_once(data, options, prepare, shares_array=True)
    image = PreparedImage(
        details["size"], lambda: load_plainly(data).media, recipe, pixels
    )
    return MediaWithBytes(image, data, details["io_config"])
