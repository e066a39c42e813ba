# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`image_backend: nvjpeg`: decode an ordinary JPEG and resize it on the GPU."""

import io
import threading
from contextlib import nullcontext
from typing import Any

import numpy as np
import regex as re
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from vllm.logger import init_logger
from vllm.platforms import current_platform

from .. import gpu_ipc_memory
from ..gpu.arena import is_leased
from ..gpu.decoder_memory import MAX_JPEG_PIXELS
from ..gpu.device import decode_device
from ..gpu.streams import on_own_stream, wait_for
from ..image import normalize_image
from ..loading.fallbacks import BackendRefusal, FallbackReason
from ..loading.frame_fit import Size
from ..loading.stages import note_backend, note_fallback, stage
from ..prepare.fit import FrameOutput
from ..prepare.gpu_fit import resize_picture, scratch_bytes
from ..prepare.prepared_image import ImageOffer
from ..prepare.stream_format import Orientation
from ..video_decoders.nvdec.backend import trim_decoders
from ..video_decoders.nvdec.clip import trim_cache
from .jpeg_chroma import smooth_chroma

logger = init_logger(__name__)

# The engine sets aside the buffers of one nvJPEG decoder.
_decoding = threading.Lock()
_streams = threading.local()
# 4:4:4, 4:2:2 and 4:2:0
_SAMPLINGS = [[luma, (1, 1), (1, 1)] for luma in [(1, 1), (2, 1), (2, 2)]]
# What ends a scan: not a stuffed byte, a restart or padding.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_END_OF_IMAGE = b"\xff\xd9"


def _scan_start(data: bytes) -> int:
    """`Image.open` stops there too, but rewinds a file with several pictures."""
    JpegImageFile(file := io.BytesIO(data))
    return file.tell()


def check_file(header: Any, data: bytes) -> None:
    """Raise `BackendRefusal` unless nvJPEG reads the file as Pillow does."""
    if header.format not in ("JPEG", "MPO"):
        raise BackendRefusal(f"format {header.format}")
    if header.mode != "RGB":
        raise BackendRefusal(f"mode {header.mode}")
    if header.info.get("progressive"):
        raise BackendRefusal("a progressive JPEG")
    names = bytes(layer[0] for layer in header.layer)
    if header.info.get("adobe_transform", 1) != 1 or names == b"RGB":
        raise BackendRefusal("a JPEG that is not YCbCr")
    if [layer[1:3] for layer in header.layer] not in _SAMPLINGS:
        raise BackendRefusal("an unusual chroma subsampling")
    if header.width * header.height > MAX_JPEG_PIXELS:
        raise BackendRefusal("a size over its limit", reason=FallbackReason.SIZE)
    # nvJPEG would make up what a cut file lacks.
    if (marker := _MARKER.search(data, _scan_start(data))) is None:
        raise BackendRefusal("a JPEG that is cut short")
    if marker[0] != _END_OF_IMAGE:
        raise BackendRefusal("a damaged scan, or several")


def orientation_of(header: Image.Image) -> Orientation:
    """Whatever Pillow's way makes of the file's metadata, even if it is damaged."""
    stored = np.arange(6, dtype=np.uint8).reshape(2, 3)
    probe = Image.fromarray(stored)
    probe.info = dict(header.info)
    upright = np.asarray(normalize_image(probe))
    transpose = upright.shape != stored.shape
    first = (stored.T if transpose else stored) == upright[0, 0]
    ((row, column),) = np.argwhere(first)
    return Orientation(transpose, flip_x=bool(column), flip_y=bool(row))


def without_exif(data: bytes) -> bytes:
    """Hide the metadata, as torchcodec would turn the picture by it."""
    scan = _scan_start(data)
    return data[:scan].replace(b"Exif\0\0", bytes(6)) + data[scan:]


def _decode(header: Any, data: bytes, device: torch.device) -> torch.Tensor:
    from torchcodec.decoders import decode_jpeg

    data = without_exif(data)
    with _decoding:
        try:
            planes: Any = decode_jpeg(data, device=device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise BackendRefusal("a decoding error") from error
        wait_for(torch.cuda.current_stream())
    _, across, down, _ = header.layer[0]
    return smooth_chroma(planes, across == 2, down == 2)


def _upright(picture: torch.Tensor, turn: Orientation) -> torch.Tensor:
    picture = picture.transpose(0, 1) if turn.transpose else picture
    if axes := [axis for axis, flip in enumerate((turn.flip_y, turn.flip_x)) if flip]:
        picture = picture.flip(axes)
    return picture.contiguous()


def lease_bytes(source: Size, outputs: list[FrameOutput], bytes_per_pixel: int) -> int:
    """The picture as decoded, flipped and transposed; then each stage of each size."""
    decoded = 3 * source[0] * source[1]
    return 3 * decoded + sum(
        scratch_bytes(source, o) - decoded + o.height * o.width * bytes_per_pixel
        for o in outputs
    )


def _to_pixels(
    header: Image.Image,
    data: bytes,
    turn: Orientation,
    source: Size,
    offer: ImageOffer | None,
    device: torch.device,
) -> torch.Tensor:
    pixels = _upright(_decode(header, data, device), turn)
    if pixels.shape != (*source, 3):
        raise BackendRefusal("a picture of another size than its header's")
    if offer is not None:
        with stage("fit"):
            recipe = offer.recipe
            outputs = [FrameOutput(*s, recipe.filter) for s in recipe.sizes(source)]
            pictures = [resize_picture(pixels, output) for output in outputs]
            pixels = recipe.assemble(pictures, offer.allocate)
    return pixels if is_leased(pixels) else pixels.to("cpu", non_blocking=True)


def decode_jpeg(
    header: Image.Image, data: bytes, offer: ImageOffer | None
) -> tuple[torch.Tensor, Size]:
    """The processor's output, or without `offer` the HWC picture; and its size."""
    check_file(header, data)
    turn = orientation_of(header)
    source = header.size if turn.transpose else header.size[::-1]
    sizes = offer.recipe.sizes(source) if offer else []
    per_pixel = offer.recipe.bytes_per_pixel() if offer else 0
    needed = lease_bytes(source, [FrameOutput(*size) for size in sizes], per_pixel)
    memory = gpu_ipc_memory.get_mm_gpu_ipc_pool()
    if memory is not None and needed > memory.total_bytes:
        raise BackendRefusal(
            "a size too large for --mm-ipc-gpu-memory-gb", reason=FallbackReason.SIZE
        )

    note_backend("nvjpeg")
    device = decode_device()
    if not hasattr(_streams, "stream"):
        _streams.stream = torch.cuda.Stream(device)
    lease = memory.acquire(needed) if memory else nullcontext()
    with lease, on_own_stream(device, _streams.stream):
        trim_cache(device)
        trim_decoders()
        return _to_pixels(header, data, turn, source, offer, device), source


def try_jpeg(
    header: Image.Image, data: bytes, offer: ImageOffer | None
) -> tuple[torch.Tensor, Size] | None:
    """`decode_jpeg`, or None for an image that must go to Pillow, which is counted."""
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


def require_gpu() -> None:
    if not current_platform.is_cuda():
        raise ValueError("The image backend 'nvjpeg' needs an NVIDIA GPU.")


def warm_up() -> None:
    """Raises `ValueError` if nvJPEG cannot work here."""
    Image.new("RGB", (256, 256)).save(file := io.BytesIO(), "JPEG")
    device = decode_device()
    try:
        with torch.accelerator.device_index(device.index):
            picture = _decode(Image.open(file), file.getvalue(), device)
    except (BackendRefusal, ImportError, torch.OutOfMemoryError) as error:
        cause = error.__cause__ or error
        raise ValueError(f"The image backend 'nvjpeg' cannot load: {cause}") from error
    with torch.accelerator.device_index(device.index):
        resize_picture(picture, FrameOutput(64, 64, "bicubic"))
