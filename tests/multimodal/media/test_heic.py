# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""HEIC photos load as a viewer shows them."""

import io

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from vllm.multimodal.media import ImageMediaIO

CORNERS = np.array([[(200, 50, 40), (40, 200, 50)], [(50, 40, 200), (230, 230, 230)]])
PHOTO = Image.fromarray(CORNERS.astype(np.uint8).repeat(70, 0).repeat(100, 1))


def heic(image=PHOTO, **options):
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=90, **options)
    return file.getvalue()


def assert_shows(data, wanted, **options):
    image = ImageMediaIO(**options).load_bytes(data).media
    assert (image.mode, image.size) == ("RGB", wanted.size)
    assert np.abs(np.asarray(image, float) - np.asarray(wanted)).mean() < 3


@pytest.mark.parametrize("backend", ["pil", "torchcodec"])
def test_a_photo(backend):
    assert_shows(heic(), PHOTO, image_backend=backend)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiled_photo_is_turned_once(orientation):
    """An iPhone states the turn twice: in the container, and in the EXIF data."""
    stored = PHOTO.copy()
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    data = heic(tile_size=128, exif=stored.getexif().tobytes())
    assert b"grid" in data
    assert_shows(data, ImageOps.exif_transpose(stored))


def test_the_general_brand_that_avif_shares():
    data = heic()
    assert_shows(data[:8] + b"mif1" + data[12:], PHOTO)


def test_ten_bits():
    levels = np.asarray(PHOTO).astype(np.uint16) * 257
    deep = pillow_heif.from_bytes("RGB;16", PHOTO.size, levels.tobytes())
    deep.save(file := io.BytesIO(), quality=90)
    assert pillow_heif.open_heif(file).info["bit_depth"] == 10
    assert_shows(file.getvalue(), PHOTO)


def test_transparency_shows_the_background():
    clear = Image.new("RGBA", (64, 64))
    assert_shows(heic(clear), Image.new("RGB", clear.size, "white"))


def test_the_primary_image_of_several():
    burst = pillow_heif.from_pillow(Image.new("RGB", (64, 64)))
    burst.add_from_pillow(PHOTO)
    burst.save(file := io.BytesIO(), quality=90, primary_index=1)
    assert_shows(file.getvalue(), PHOTO)


def test_the_limit_on_pixels_holds(monkeypatch):
    monkeypatch.setenv("VLLM_MAX_IMAGE_PIXELS", "20000")
    with pytest.raises(ValueError, match="200x140"):
        ImageMediaIO().load_bytes(heic(tile_size=128))


@pytest.mark.parametrize("length", [40, -40])
def test_a_file_that_is_cut_short_is_refused(length):
    with pytest.raises(ValueError, match="header is damaged|end of file"):
        ImageMediaIO().load_bytes(heic()[:length])


def test_a_file_with_damaged_pixels_is_refused():
    head, box, pixels = heic().partition(b"mdat")
    with pytest.raises(ValueError, match="NAL unit size is invalid"):
        ImageMediaIO().load_bytes(head + box + b"\x7f" * len(pixels))


def test_an_unknown_format_is_called_that():
    with pytest.raises(ValueError, match="format is not supported"):
        ImageMediaIO().load_bytes(b"\0\0\0\x10ftypisom" + bytes(100))
