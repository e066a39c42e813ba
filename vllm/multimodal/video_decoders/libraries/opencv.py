# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""OpenCV's pictures, counted, timed and turned upright by the index."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from vllm.multimodal.loading.context import current_context
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.loading.stages import note_packets, stage
from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.prepare.cpu_fit import as_shown
from vllm.multimodal.sources.byte_source import ByteSource
from vllm.multimodal.sources.parts import find_parts

from ..base import VideoSourceMetadata, VideoTargetMetadata
from ..containers.describe import format_of
from ..containers.opening import open_video
from ..errors import BrokenPacketError
from ..fallback import decode_or_fall_back
from ..job import has_one_pace, make_sampler
from ..limits import check_decode_work
from ..outlines.shared_index import index_of
from ..planning.findings import Findings
from ..planning.index import VideoIndex
from ..report import make_report
from ..result import DecodedVideo
from .checks import check_library_can_show
from .fitted_capture import FittedCapture


class _UprightCapture(FittedCapture):
    """Turns pictures as the index says, and seeks only where OpenCV can."""

    def __init__(self, capture: Any, index: VideoIndex, output: Any) -> None:
        super().__init__(capture, output)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        self._index = index
        self._position = 0

    def grab(self) -> bool:
        stop_if_cancelled()
        self._position += 1
        return self._capture.grab()

    def read(self) -> tuple[bool, Any]:
        return self.retrieve() if self.grab() else (False, None)

    def set(self, name: int, value: float) -> bool:
        if name != cv2.CAP_PROP_POS_FRAMES:
            return self._capture.set(name, value)
        # OpenCV turns a frame number into a time at the mean rate, and seeks to that.
        index = self._index
        is_plain = index.format.container == "mov" and index.is_ordered
        is_plain &= index.timeline.is_even and len(index.flags) == len(
            index.timeline.times
        )
        if is_plain or value < self._position:
            self._position = int(value)
            return self._capture.set(name, value)
        return all(self.grab() for _ in range(int(value) - self._position))

    @stage("fit")
    def _fit(self, ok: bool, frame: Any) -> tuple[bool, Any]:
        format_ = self._index.format
        if not ok or frame is None:
            return ok, frame
        if frame.shape[:2] != (format_.height, format_.width):
            raise BackendRefusal("a picture of another size than its header's")
        return super()._fit(ok, as_shown(frame, format_))


def _is_left_to_opencv(data: bytes) -> bool:
    """Whether it needs nothing of the index, so that OpenCV may skip its damage."""
    context = current_context()
    if isinstance(data, ByteSource) or context.time_range or context.tracks:
        return False
    with open_video(data) as stream:
        format_ = format_of(stream, data)
        is_alone = len(stream.container.streams.video) == len(find_parts(data)) == 1
    sizes = (format_.upright_size, (format_.height, format_.width))
    return is_alone and sorted(sizes[0]) == sorted(sizes[1]) and not format_.is_hdr


def with_broken_packets(
    frames: Any, source: VideoSourceMetadata, sampled: list[int], valid: list[int]
) -> DecodedVideo:
    """The result for a file that `decode_opencv_indexed` left to OpenCV."""
    findings = Findings(damaged=np.array([[0, source.duration]]))
    report = make_report(findings, source.duration, None, len({*sampled} - {*valid}))
    return DecodedVideo(frames, source, sampled, valid, "opencv", report=report)


def decode_opencv_indexed(
    loader_cls: Any,
    data: bytes,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    frame_recovery: bool,
    open_capture: Callable[[bytes], Any],
) -> DecodedVideo | None:
    """Returns None for a file with broken packets, which OpenCV has a way to skip."""
    index = index_of(data)
    if isinstance(index, BrokenPacketError) and _is_left_to_opencv(data):
        return None
    sampler = make_sampler(loader_cls, target, sampling_kwargs)

    def decode(index: VideoIndex) -> DecodedVideo:
        format_ = index.format
        check_library_can_show(index)
        if not format_.is_first_video:
            raise BackendRefusal("a video stream other than the first")
        if not index.is_ordered and len(index.frame_packets) < len(index.flags):
            raise BackendRefusal("hidden frames in a stream without display times")
        sample = sampler(index.timeline, index.keyframes)
        if sample.is_held:
            raise BackendRefusal("a time range that shows one frame")
        wanted, total = set(sample.frames), sample.source.total_frames_num
        # OpenCV gives each frame once, which would change the pace.
        if has_one_pace(loader_cls) and len(wanted) < len(sample.frames):
            raise BackendRefusal("a frame that stays for several samples")
        work = int(np.max(index.frame_packets[list(wanted)])) + 1
        check_decode_work(work, format_.width, format_.height, len(data))
        output = sample.reserve(format_, len(wanted))
        try:
            capture = open_capture(data)
        except ValueError:
            raise BackendRefusal(f"codec {format_.codec}") from None
        frames, valid = loader_cls.read_frames(
            _UprightCapture(capture, index, output),
            sample.frames,
            total_frames_num=sample.first + total,
            frame_recovery=frame_recovery,
        )
        # After a lost frame, OpenCV's count of the later ones cannot be trusted.
        if not valid or (len(valid) < len(wanted) and not frame_recovery):
            raise BackendRefusal(f"some frames of codec {format_.codec}")
        note_packets(work, len(index.flags), sample.context)
        lost = wanted - set(valid)
        return sample.result(frames, "opencv", valid, lost, len(lost))

    return decode_or_fall_back("opencv", data, sampler, decode, index=index)
