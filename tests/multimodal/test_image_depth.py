# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A grey image of more than 8 bits looks like the same image in 8."""

import io
import struct

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base as Tag

from vllm.multimodal.image import convert_image_mode
from vllm.multimodal.media import ImageMediaIO
from vllm.multimodal.parse import MultiModalDataParser

RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)
DEEP = RAMP.astype(np.uint16) * 257


def encode(levels, kind, **options):
    Image.fromarray(levels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(pixels, bits, **tags):
    """The kinds of TIFF that Pillow reads and does not write."""
    tags = {
        "ImageWidth": 32,
        "ImageLength": 8,
        "BitsPerSample": bits,
        "PhotometricInterpretation": 1,
        "StripOffsets": 8,
        "StripByteCounts": len(pixels),
    } | tags
    entries = sorted((Tag[name], 3, 1, value) for name, value in tags.items())
    head = struct.pack("<2sHI", b"II", 42, 8 + len(pixels))
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return head + pixels + struct.pack("<H", len(entries)) + table + bytes(4)


def packed_in_12_bits(levels):
    return bytes.fromhex("".join(f"{level >> 4:03x}" for level in levels.flat))


FILES = {
    "png": encode(DEEP, "PNG"),
    "pgm": encode(DEEP, "PPM"),
    "jpeg2000": encode(DEEP, "JPEG2000"),
    "tiff": encode(DEEP, "TIFF"),
    "tiff_lzw": encode(DEEP, "TIFF", compression="tiff_lzw"),
    "tiff_big_endian": encode(DEEP.astype(">u2"), "TIFF"),
    "tiff_12_bits": tiff(packed_in_12_bits(DEEP), 12),
    "tiff_signed": tiff((DEEP // 2).tobytes(), 16, SampleFormat=2),
    "tiff_white_is_zero": tiff((~DEEP).tobytes(), 16, PhotometricInterpretation=0),
    "tiff_16_bits_in_32": encode(DEEP.astype(np.int32), "TIFF"),
    "tiff_8_bits_in_32": encode(RAMP.astype(np.int32), "TIFF"),
    "tiff_float_to_1": encode(RAMP / np.float32(255), "TIFF"),
    "tiff_float_to_255": encode(RAMP.astype(np.float32), "TIFF"),
}


def assert_grey(image, levels):
    np.testing.assert_array_equal(image, np.dstack([levels] * 3))


@pytest.mark.parametrize("backend", ["pil", "torchcodec"])
@pytest.mark.parametrize("kind", FILES)
def test_every_level_is_kept(kind, backend):
    assert_grey(ImageMediaIO(image_backend=backend).load_bytes(FILES[kind]), RAMP)


@pytest.mark.parametrize("kind", FILES)
def test_an_image_that_the_caller_opened(kind):
    image = Image.open(io.BytesIO(FILES[kind]))
    items = MultiModalDataParser().parse_mm_data({"image": image})
    assert_grey(items["image"].get(0), RAMP)


@pytest.mark.parametrize("kind", ["PNG", "PPM", "TIFF"])
def test_a_dark_image_stays_dark(kind):
    data = encode(np.full((4, 4), 200, np.uint16), kind)
    assert_grey(ImageMediaIO().load_bytes(data), np.ones((4, 4)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_it_is_turned_upright(kind):
    exif = Image.Exif()
    exif[Tag.Orientation] = 6
    data = encode(np.rot90(DEEP), kind, exif=exif)
    assert_grey(ImageMediaIO().load_bytes(data), RAMP)


def test_only_the_transparent_level_shows_the_background():
    data = encode(np.array([[1000, 1001]], np.uint16), "PNG", transparency=1000)
    assert_grey(ImageMediaIO().load_bytes(data), [[255, 4]])


def test_a_missing_float_is_black():
    image = Image.fromarray(np.array([[np.nan, 0.2, 1]], np.float32))
    assert_grey(convert_image_mode(image, "RGB"), [[0, 51, 255]])


@pytest.mark.parametrize(("mode", "levels"), [("L", RAMP), ("I", DEEP), (None, DEEP)])
def test_other_modes(mode, levels):
    np.testing.assert_array_equal(ImageMediaIO(mode).load_bytes(FILES["png"]), levels)
