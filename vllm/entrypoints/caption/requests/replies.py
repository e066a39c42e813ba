# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read what a server answers to a clip's request."""

import json
import math
from typing import Any

from ..job import CaptionError
from ..job.clip import Clip
from ..job.paths import tracks_in
from ..job.skips import DUPLICATE
from ..job.spec import CaptionJob
from ..job.time_ranges import fragment

_ROUNDING = 0.002


def error_message(status: int, reply: bytes) -> str:
    try:
        return str(json.loads(reply)["error"]["message"]) or f"HTTP {status}"
    except (ValueError, LookupError, TypeError):
        return f"The server answered HTTP {status}"


def check_range(clip: Clip, reply: bytes) -> None:
    """End the run if the server has described another part of the file."""
    tracks = tracks_in(clip.path)
    if clip.start is None and not tracks:
        return
    videos = json.loads(reply).get("video_info")
    if tracks and (videos is None or any(v.get("track") is None for v in videos)):
        raise CaptionError("The server ignored #track=. It needs a newer vLLM")
    times = [time for video in videos or () for time in video.get("timestamps") or ()]
    first, last = (clip.start or 0) - _ROUNDING, (clip.end or math.inf) + _ROUNDING
    if videos is None or not all(first <= time <= last for time in times):
        raise CaptionError(
            f"The server ignored the time range {fragment(clip)}. It needs a newer vLLM"
        )


def facts_of(video: dict[str, Any]) -> dict[str, Any]:
    """A line's `facts`, from an entry of `video_info`."""
    facts = (video.get("facts") or {}) | (video.get("measures") or {})
    return {name: value for name, value in facts.items() if name != "fingerprint"}


def read_videos(job: CaptionJob, videos: list[dict[str, Any]] | None) -> dict[str, Any]:
    """The fields that `video_info` gives to a `Record`. Most are the first camera's."""
    if job.measures and (videos is None or not all(v.get("measures") for v in videos)):
        raise CaptionError("The server cannot measure videos. It needs a newer vLLM")
    video = (videos or [{}])[0]
    fields = {
        **{key: video.get(key) for key in ("timestamps", "duration", "decoder")},
        **{key: video.get(key) or None for key in ("warnings", "other_tracks")},
        "facts": facts_of(video) or None,
    }
    if videos and job.skips and DUPLICATE in job.skips.thresholds:
        fields["fingerprint"] = " ".join(v["measures"]["fingerprint"] for v in videos)
    return fields


def read_reply(job: CaptionJob, reply: bytes) -> dict[str, Any]:
    """The fields that a completion gives to a `Record`."""
    try:
        completion = json.loads(reply)
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        text = (choice["message"]["content"] or "").strip()
        reason = choice.get("finish_reason")
        outcome = {
            "finish_reason": reason,
            **read_videos(job, completion.get("video_info")),
            **{key: usage.get(key) for key in ("prompt_tokens", "completion_tokens")},
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ConnectionError("its reply is not a chat completion") from None
    # A server that is shutting down returns what it has so far.
    if reason in ("abort", "error"):
        raise ConnectionError("it cut the caption short")
    # With `ignore_eos`, a benchmark asks for a number of tokens, whatever they say.
    if not text and not job.extra_body.get("ignore_eos"):
        advice = ". Raise --max-tokens" * (reason == "length")
        return outcome | {"error": f"The model's answer is empty{advice}"}
    if job.json_schema is None:
        return outcome | {"caption": text}
    if reason == "length":
        return outcome | {"error": "The labels were cut short. Raise --max-tokens"}
    try:
        return outcome | {"caption": text, "labels": json.loads(text)}
    except ValueError:
        return outcome | {"error": "The model's answer is not JSON"}
