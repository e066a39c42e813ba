# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a request needs, and what its reply says, for a clip with several cameras."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..job.clip import Clip
from ..job.media import media_of
from ..job.spec import CaptionJob
from ..job.views import views_of
from .replies import check_range

# Qwen3-VL's bounds on the pixels of one video. Two of the largest have 24,576 tokens,
# and no more fit the context that its engine is given by default.
_LEAST_PIXELS, _MOST_PIXELS, _FITTING = 4096, 25165824, 2


def for_engine(job: CaptionJob, given: Mapping[str, Any]) -> CaptionJob:
    """The job for its own engine, which has the `given` options and the defaults."""
    is_tuned = given.keys() & {"max_model_len", "mm_processor_kwargs"}
    shares = "qwen3-vl" in given["model"].lower() and not is_tuned
    return replace(job, shares_pixels=shares)


def shared_pixels(job: CaptionJob, clip: Clip) -> dict[str, Any]:
    """The request's fields with which many cameras fit the engine's context."""
    count = len(clip.views or ())
    if not job.shares_pixels or count <= _FITTING or job.media != ("video",):
        return {}
    most = _MOST_PIXELS * _FITTING // count
    size = {"shortest_edge": _LEAST_PIXELS, "longest_edge": most}
    return {"mm_processor_kwargs": {"size": size}}


def outcome_of_views(job: CaptionJob, clip: Clip, reply: bytes) -> dict[str, Any]:
    """The fields of a `Record` that tell of all views, and not of the first alone.

    Raises `CaptionError` if the server has described another part of any of them.
    """
    videos, views = json.loads(reply).get("video_info"), views_of(clip)
    names = [name for name in views if media_of(views[name].path, job.media) == "video"]
    told: dict[str, Any] = dict(zip(names, videos or ()))
    for name, view in views.items():
        own = [told[name]] if name in told else None if name in names else videos and []
        check_range(view, json.dumps({"video_info": own}).encode())
    warnings = [
        warning | {"view": name}
        for name, video in told.items()
        for warning in video.get("warnings") or ()
    ]
    # The first file's other cameras may be among the views.
    file = clip.path.partition("#")[0]
    seen = {
        told[n].get("track") for n in told if views[n].path.partition("#")[0] == file
    }
    others = (told[names[0]].get("other_tracks") if told else None) or ()
    unseen = [track for track in others if track.get("number") not in seen]
    return {"warnings": warnings or None, "other_tracks": unseen or None}
