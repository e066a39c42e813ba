# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An OpenCV capture whose frames come out at the model's size."""

from typing import Any

from vllm.multimodal.prepare.fit import FrameOutput


class FittedCapture:
    """Wraps `cv2.VideoCapture`, so every `read_frames` holds small frames only."""

    def __init__(self, capture: Any, output: FrameOutput) -> None:
        self._capture = capture
        self._output = output

    def __getattr__(self, name: str) -> Any:
        return getattr(self._capture, name)

    def get(self, name: int) -> float:
        import cv2

        if name == cv2.CAP_PROP_FRAME_HEIGHT:
            return self._output.height
        if name == cv2.CAP_PROP_FRAME_WIDTH:
            return self._output.width
        return self._capture.get(name)

    def retrieve(self) -> tuple[bool, Any]:
        return self._fit(*self._capture.retrieve())

    def read(self) -> tuple[bool, Any]:
        return self._fit(*self._capture.read())

    def _fit(self, ok: bool, frame: Any) -> tuple[bool, Any]:
        return ok, self._output.resize(frame) if ok and frame is not None else frame
