# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Put a model's fit in force while a video is decoded.

A request's `MediaContext` offers a `FrameFit`, `VideoMediaIO` puts it in force with
`load_fitted`, and the decoder asks `reserve_frames` which size to produce.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

import torch

from ..loading.context import MediaContext, current_context, using
from ..loading.frame_fit import GPU_FILTERS, DeviceFrames, FrameFit, FrameLoad, Size
from ..prepare.fit import FrameOutput
from ..prepare.packed_frames import PackedFrames
from .base import charge_sampled_frames, discard_sampled_frames
from .built_in import is_built_in

_Video = TypeVar("_Video", bound=tuple[Any, dict[str, Any]])


def offered_frame_fit(loader: object) -> FrameFit | None:
    """The fit on offer, unless `loader` has code that may expect full-size frames."""
    return current_context().get_frame_fit() if is_built_in(loader) else None


def load_fitted(
    fit: FrameFit | None, load: Callable[[], _Video], is_repeatable: bool = False
) -> _Video:
    """Call `load` with `fit` in force.

    The size can depend on the frame count. If frames were lost or added after
    the size was chosen, and the size is now wrong, load again at full size.

    `is_repeatable` says that `load` always gives the same frames. Only then may a
    clip have no copy on the host, because a late reader can have it decoded again.
    """
    if fit is None:
        return load()
    context, state = current_context(), FrameLoad(fit)
    if is_repeatable:
        state.kept_bytes = 0 if context.repeats is None else context.repeats.max_bytes
    with using(replace(context, frame_load=state)):
        frames, metadata = load()

    is_sampled = not metadata["do_sample_frames"]
    if state.source is not None and not (
        is_sampled and fit.target(len(frames), state.source) == tuple(frames.shape[1:3])
    ):
        frames = None
        discard_sampled_frames()
        return load()

    if not isinstance(frames, PackedFrames):
        if fit.packer is not None and is_sampled:
            frames = fit.packer.attach(frames, None)
    elif not is_sampled:
        frames = frames.numpy()
    elif frames.host is None:
        on_host = replace(fit, packer=None)
        frames.decode = lambda: load_fitted(on_host, load)[0]
    return cast(_Video, (frames, metadata))


def device_frames(
    shape: tuple[int, ...], device: torch.device, context: MediaContext | None = None
) -> DeviceFrames | None:
    """Where a GPU decoder writes its pictures, so that they can stay there."""
    state = (context or current_context()).frame_load
    packer = state.fit.packer if state else None
    return packer.on_device(shape, device) if packer else None


def reserve_frames(
    num_frames: int,
    total_frames: int,
    source: Size,
    context: MediaContext | None = None,
    *,
    on_gpu: bool = False,
) -> FrameOutput:
    """Choose the size of the sampled frames, and charge them to the request.

    `on_gpu` says that the GPU's kernels will resize them.
    """
    output = FrameOutput(*source)
    if (state := (context or current_context()).frame_load) is not None:
        state.source = None
        has_filter = not on_gpu or state.fit.filter in GPU_FILTERS
        # A processor that is given every frame samples them itself.
        if has_filter and num_frames != total_frames:
            size = state.fit.target(num_frames, source)
            if size != source:
                state.source, output = source, FrameOutput(*size, state.fit.filter)
    charge_sampled_frames(num_frames, output.width, output.height)
    return output
