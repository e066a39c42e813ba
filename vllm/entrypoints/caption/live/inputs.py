# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which jobs are live, and what each of their inputs is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from ..job import CaptionError
from ..job.clip import Clip
from ..job.credentials import known_without_credentials, without_credentials
from ..job.paths import local_file
from ..job.skips import DUPLICATE
from ..job.spec import CaptionJob
from .addresses import kind_of_stream, shown, without_passwords

MOST_INPUTS = 1024
"""Of a live job. Each takes a thread, and a camera a process too."""


def _is_camera(clip: Clip) -> bool:
    path = clip.path
    might_be = path[:2] in ("rt", "RT") or ".m3u8" in path or ".M3U8" in path
    return might_be and kind_of_stream(path) is not None


def _as_shown(camera: Clip) -> Clip:
    path = shown(camera.path)
    is_named = camera.id not in (camera.path, without_credentials(camera.path))
    return replace(
        camera,
        id=without_passwords(camera.id) if is_named else path,
        path=path,
        source_id=None,
        views=None,
        columns=without_passwords(camera.columns),
    )


def _failed(camera: Clip, has_window: bool) -> Clip:
    fault = "A stream needs --window"
    if has_window:
        fault = f"A stream must be one of at most {MOST_INPUTS} inputs that are listed"
    return replace(_as_shown(camera), fault=camera.fault or fault)


def sort_out(
    clips: Iterable[Clip], has_window: bool, follows: bool, is_listed: bool = True
) -> list[Clip] | Iterator[Clip]:
    """A list if the job is live. Else the clips, of which any camera has a fault.

    Unless they are `is_listed` already, no more than the first is waited for.
    """
    clips = iter(clips)
    first = list(islice(clips, 1 if has_window or is_listed else 0))
    if follows or is_listed or any(map(_is_camera, first)):
        first += islice(clips, MOST_INPUTS + 1 - len(first))
    kinds = {kind_of_stream(clip.path) for clip in filter(_is_camera, first)}
    if len(first) > MOST_INPUTS:
        if follows or (kinds - {"hls"} and all(map(_is_camera, first))):
            raise CaptionError(
                f"A live job takes at most {MOST_INPUTS} inputs. Follow their folder, "
                "or share cameras out with --shard"
            )
    elif kinds - {"hls"} and not has_window:
        raise CaptionError("A camera needs --window, such as --window 10")
    elif follows or (kinds and has_window):
        return first
    rest = chain(first, clips)
    return (
        _failed(c, has_window) if "://" in c.path and _is_camera(c) else c for c in rest
    )


def check_job(job: CaptionJob, has_cameras: bool) -> None:
    """Refuse what needs a recording's sound, its end, or a list of all pieces."""
    wanted = {
        "--transcribe": job.speech_model,
        "--summarize": job.summary_prompt,
        "--skip duplicate": job.skips and DUPLICATE in job.skips.thresholds,
    }
    if option := next(filter(wanted.get, wanted), None):
        raise CaptionError(f"{option} does not go with cameras or --follow")
    if has_cameras and job.media != ("video",):
        raise CaptionError("Only a camera's video can be captioned")


@dataclass
class Inputs:
    """A live job's inputs, by what is done with them."""

    cameras: list[tuple[str, Clip]] = field(default_factory=list)
    """Each one's address, and its row without any password."""
    followed: list[Clip] = field(default_factory=list)
    others: list[Clip] = field(default_factory=list)
    """These are captioned once, or have a fault."""

    @classmethod
    def of(cls, clips: Iterable[Clip], follows: bool) -> "Inputs":
        inputs, paths = cls(), dict[str, str]()
        for given in clips:
            is_camera = _is_camera(given)
            clip = _as_shown(given) if is_camera else known_without_credentials(given)
            if clip.id in paths:
                if paths[clip.id] == given.path:
                    continue
                raise CaptionError(f"Two inputs are called {clip.id}. Give each an id")
            paths[clip.id] = given.path
            if is_camera and clip.start is not None:
                clip.fault = clip.fault or "A stream has no time range"
            if given.views and (is_camera or follows):
                clip.fault = (
                    clip.fault or "A live input must be the only one of its row"
                )
            if clip.fault:
                inputs.others.append(clip)
            elif is_camera:
                inputs.cameras.append((given.path, clip))
            elif follows and not clip.stored_in and local_file(clip.path):
                inputs.followed.append(clip)
            elif follows:
                raise CaptionError(f"{clip.path}: only local files can be followed")
            else:
                inputs.others.append(clip)
        return inputs
