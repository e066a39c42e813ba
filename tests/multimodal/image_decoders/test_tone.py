# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A PQ or HLG photo has the colours that an SDR one would."""

import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from vllm.multimodal.image_decoders.hdr_tags import hdr_tags
from vllm.multimodal.media import ImageMediaIO

from ..prepare.hdr_signals import hdr_signal
from ..sources.recordings import ffmpeg

# All but white are below the tone curve's knee, so they come back as they were.
COLOURS = [(200, 50, 40), (60, 160, 70), (50, 70, 190), (128, 128, 128), (0, 0, 0)]
TRANSFERS = {"smpte2084": 16, "arib-std-b67": 18}


def samples(transfer, white=65535):
    """A stripe of 32 pixels for each colour."""
    signal = hdr_signal([*COLOURS, (255, 255, 255)], transfer)
    return np.rint(white * signal).astype(np.uint16).repeat(32, 0)[None].repeat(64, 0)


def chunk(kind, content):
    checksum = zlib.crc32(kind + content)
    return len(content).to_bytes(4) + kind + content + checksum.to_bytes(4)


def png(transfer, more=b"", alpha=None, is_full_range=True):
    bgr = samples(transfer)[..., ::-1]
    if not is_full_range:
        bgr = (bgr * (219 / 256) + 4096).astype(np.uint16)
    if alpha is not None:
        bgr = np.dstack([bgr, np.full(bgr.shape[:2], alpha, np.uint16)])
    data = cv2.imencode(".png", bgr)[1].tobytes()
    tags = chunk(b"cICP", bytes([9, TRANSFERS[transfer], 0, is_full_range]))
    return data[:33] + tags + more + data[33:]


def heic(transfer):
    photo = pillow_heif.from_bytes("RGB;16", (192, 64), samples(transfer).tobytes())
    tags = {"color_primaries": 9, "matrix_coefficients": 9, "full_range_flag": 1}
    tags["transfer_characteristics"] = TRANSFERS[transfer]
    photo.save(file := io.BytesIO(), quality=100, chroma=444, **tags)
    return file.getvalue()


def avif(transfer, bits=10):
    options = f"-vf scale=out_color_matrix=bt2020 -pix_fmt yuv444p{bits}le -crf 0"
    options += f" -color_trc {transfer} -color_primaries bt2020 -colorspace bt2020nc"
    return ffmpeg("avif", f"{options} -cpu-used 8", png(transfer))


def jpeg(transfer):
    """Of its ICC profile, only the tag with the code points is there."""
    tag = struct.pack(">I4s2I", 1, b"cicp", 144, 12)
    tag += b"cicp" + bytes([0, 0, 0, 0, 9, TRANSFERS[transfer], 0, 1])
    photo = Image.fromarray(samples(transfer, 255).astype(np.uint8))
    photo.save(file := io.BytesIO(), "JPEG", quality=100, icc_profile=bytes(128) + tag)
    return file.getvalue()


def load(data, **options):
    return np.asarray(ImageMediaIO(**options).load_bytes(data).media)


@pytest.mark.parametrize("transfer", TRANSFERS)
@pytest.mark.parametrize(
    "backend", ["pil", "torchcodec", pytest.param("nvjpeg", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(("make", "error"), [(png, 1), (heic, 3), (avif, 3), (jpeg, 7)])
def test_colours_come_back(make, error, backend, transfer):
    stripes = load(make(transfer), image_backend=backend)[32, 16::32]
    np.testing.assert_allclose(stripes, [*COLOURS, (230, 230, 230)], atol=error)


def test_other_depths_and_ranges():
    for data in (avif("smpte2084", 12), png("smpte2084", is_full_range=False)):
        np.testing.assert_allclose(load(data)[32, 16:160:32], COLOURS, atol=3)


def test_the_turn_and_the_alpha_channel_are_kept():
    (exif := Image.Exif())[0x112] = 6
    turned = png("smpte2084", chunk(b"eXIf", exif.tobytes()[6:]))
    np.testing.assert_array_equal(load(turned), np.rot90(load(png("smpte2084")), -1))
    assert (load(png("smpte2084", alpha=0)) == 255).all()


def test_only_the_primary_images_tags_count():
    """So it is in a photo with a gain map, which describes an HDR rendition too."""
    data = avif("smpte2084")
    at = data.index(b"ipma") + 12
    of_another = data[:at] + b"\0\2" + data[at + 2 :]
    photo = Image.open(io.BytesIO(data))
    assert hdr_tags(photo, data) == (9, 16, True)
    assert hdr_tags(photo, of_another) is None
