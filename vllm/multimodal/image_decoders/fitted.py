# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode an image and do the processor's work on it, in the decode threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from vllm.logger import init_logger

from ..loading.repeats import load_once
from ..loading.stages import note_fallback, stage
from ..media.base import MediaWithBytes
from ..prepare.fit import FrameOutput, Size, single_threaded
from ..prepare.image_recipes import ImageRecipe
from ..prepare.prepared_image import ImageOffer, PreparedImage
from ..video_decoders.base import BackendRefusal

logger = init_logger(__name__)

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
    use_gpu: bool,
    load_plainly: Callable[[bytes], MediaWithBytes[Any]],
    settings: object,
) -> MediaWithBytes[Any]:
    """`header` is the opened file. `load_plainly` is Pillow's way, with `settings`."""
    if offer is not None and not _is_modest(offer.recipe, header.size):
        offer = None

    def on_gpu() -> tuple[torch.Tensor, Size] | None:
        if not use_gpu:
            return None
        from .nvjpeg import decode_jpeg

        try:
            return decode_jpeg(header, data, offer)
        except BackendRefusal as refusal:
            note_fallback("nvjpeg", str(refusal))
        except RuntimeError as error:
            # The server's fault, which the caller would blame on the file.
            is_memory = isinstance(error, torch.OutOfMemoryError)
            cause = "a lack of GPU memory" if is_memory else "a GPU error"
            logger.warning_once("After %s, an image goes to Pillow.", cause)
            logger.debug("nvJPEG failed.", exc_info=True)
            note_fallback("nvjpeg", cause)
        return None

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

    options = ("image", repr(recipe), use_gpu, settings)
    (pixels, details), _ = load_once(data, options, prepare, shares_array=True)
    image = PreparedImage(
        details["size"], lambda: load_plainly(data).media, recipe, pixels
    )
    return MediaWithBytes(image, data, details["io_config"])
