# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The planned NVDEC path on torchcodec's packet decoder, for `device: cuda`."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu.decoder_memory import (
    TORCHCODEC_COPIES,
    slot_bytes,
    torchcodec_decoders,
)
from vllm.multimodal.gpu.device import decode_device
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..job import Job, Sampler
from ..nvdec.checks import LABELLED_CODECS, check_format
from ..nvdec.clip import NvdecClip
from ..nvdec.colours import with_picture_colours
from ..nvdec.pool import DecoderPool
from ..planning.index import VideoIndex
from ..result import DecodedVideo

# Frames that stay on the GPU may take this share of the pool. Decoding has the
# rest, so a request's first video can never block its second.
_RESIDENT_SHARE = 0.5

_pools: dict[torch.device, DecoderPool] = {}
_pools_lock = threading.Lock()


class TorchcodecDecoder:
    """A `PacketDecoder`. It takes YUV, as torchcodec's RGB is not the CPU's."""

    copies = TORCHCODEC_COPIES

    def __init__(self, format_: StreamFormat, stream: torch.cuda.Stream) -> None:
        from torchcodec.decoders import VideoCodecParameters, VideoPacketDecoder

        self._format = format_
        self._has_labels = format_.codec in LABELLED_CODECS
        parameters = VideoCodecParameters(
            format_.codec,
            time_base=Fraction(1, 25),
            r_frame_rate=Fraction(25),
            width=format_.width,
            height=format_.height,
            pixel_format=format_.pix_fmt,
        )
        self._decoder = self._call(VideoPacketDecoder, parameters, stream.device)

    @staticmethod
    def _call(function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            pass
        # Outside the handler, so that no traceback keeps the decoder alive.
        raise BackendRefusal("a decoding error")

    def pictures(
        self, payloads: Iterable[tuple[int, bytes]], places: list[int] | None = None
    ) -> Iterator[tuple[int | None, Any]]:
        from torchcodec.decoders import Packet

        for label, payload in payloads:
            packet = Packet.from_bytes(payload, pts=label)
            yield from self._labelled(self._call(self._decoder.decode, packet))
        yield from self._labelled(self._call(self._decoder.drain))
        self._call(self._decoder.reset)

    def _labelled(self, pictures: list[Any]) -> Iterator[tuple[int | None, Any]]:
        return ((p.pts if self._has_labels else None, p) for p in pictures)

    def surface(self, picture: Any) -> torch.Tensor:
        height, width = self._format.height, self._format.width
        if picture.pixel_format not in ("nv12", "p010le", "p016le"):
            raise BackendRefusal(f"pixel format {picture.pixel_format}")
        dtype = torch.uint8 if picture.pixel_format == "nv12" else torch.int16
        y, u, v = (plane.view(dtype) for plane in picture.planes)
        if y.shape != (height, width):
            raise BackendRefusal("a picture of another size than its header's")
        surface = y.new_empty((height * 3 // 2, width))
        surface[:height], surface[height:, ::2], surface[height:, 1::2] = y, u, v
        return surface


def _get_pool(device: torch.device) -> DecoderPool:
    from torchcodec.decoders import set_nvdec_cache_capacity

    with _pools_lock:
        if device not in _pools:
            # Its own cache would keep decoders for which nothing is reserved.
            set_nvdec_cache_capacity(0)
            _pools[device] = DecoderPool(
                torchcodec_decoders(gpu_ipc_memory.get_api_process_count()),
                slot_bytes(),
            )
        return _pools[device]


def _resident_frames(
    shape: tuple[int, ...], device: torch.device
) -> torch.Tensor | None:
    """Room on the GPU, leased for as long as any view of it lives."""
    lease = None
    if memory := gpu_ipc_memory.get_mm_gpu_ipc_pool():
        keep_free = int(memory.total_bytes * (1 - _RESIDENT_SHARE))
        lease = memory.try_acquire(torch.Size(shape).numel(), keep_free)
        if lease is None:
            return None
    try:
        frames = torch.empty(shape, dtype=torch.uint8, device=device)
    except BaseException:
        if lease:
            lease.release()
        raise
    if lease:
        weakref.finalize(frames.untyped_storage(), lease.release)
    # Other streams will write to it: wait for its last user on this one.
    torch.cuda.current_stream(device).synchronize()
    return frames


def _with_index(device: torch.device) -> torch.device:
    return decode_device() if device.index is None else device


def to_processor_device(frames: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Put frames that the CPU decoded where NVDEC's would have been."""
    stays = gpu_ipc_memory.frames_stay_on_gpu()
    resident = _resident_frames(frames.shape, _with_index(device)) if stays else None
    return frames if resident is None else resident.copy_(frames)


def decode_torchcodec_cuda(
    index: VideoIndex, sampler: Sampler, device: torch.device
) -> DecodedVideo:
    check_format(index)
    job = Job(with_picture_colours(index), sampler, on_gpu=True)
    device = _with_index(device)
    stays = gpu_ipc_memory.frames_stay_on_gpu()
    room = _resident_frames(job.shape, device) if stays else None
    share = 1 - _RESIDENT_SHARE if stays else 1.0
    clip = NvdecClip(job, _get_pool(device), TorchcodecDecoder, device, room, share)
    frames = clip.decode()
    is_array = isinstance(frames, np.ndarray)
    return job.result(torch.from_numpy(frames) if is_array else frames, "torchcodec")
