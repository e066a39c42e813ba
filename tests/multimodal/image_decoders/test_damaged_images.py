# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Damaged pixels are an error. Damaged EXIF data is not."""

import io

import numpy as np
import pytest
from PIL import Image

from vllm.multimodal.media import ImageMediaIO
from vllm.multimodal.parse import MultiModalDataParser

PIXELS = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
KINDS = {"JPEG": {}, "PNG": {}, "GIF": {}, "TIFF": {"compression": "tiff_lzw"}}


def encode(kind, **options):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), kind, **KINDS[kind], **options)
    return file.getvalue()


def damaged(kind):
    """An invalid marker or code, in the first rows of pixels."""
    data = bytearray(encode(kind))
    data[1000:1100] = b"\xff\xfa\xff\x5a" * 25 if kind == "JPEG" else b"\xff" * 100
    return bytes(data)


@pytest.mark.parametrize("backend", ["pil", "torchcodec"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_is_refused(kind, backend):
    with pytest.raises(ValueError, match="Failed to load image"):
        ImageMediaIO(image_backend=backend).load_bytes(damaged(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_image_that_was_only_opened_is_refused(kind):
    image = Image.open(io.BytesIO(damaged(kind)))
    with pytest.raises(OSError):
        MultiModalDataParser().parse_mm_data({"image": image})


def test_damaged_exif_data_is_passed_over():
    image = ImageMediaIO().load_bytes(encode("PNG", exif=b"not EXIF data")).media
    np.testing.assert_array_equal(image, PIXELS)
