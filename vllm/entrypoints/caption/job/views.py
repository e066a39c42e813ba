# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip that has several cameras, each of which is a view."""

from typing import Any

from msgspec.structs import replace

from .clip import Clip, View
from .credentials import without_credentials


def _through(clip: Clip, view: View) -> Clip:
    start, end = (
        None if time is None else max(0.0, round(time + view.offset, 3))
        for time in (clip.start, clip.end)
    )
    return replace(
        clip,
        path=view.path,
        stored_in=view.stored_in,
        version=view.version,
        start=start,
        end=end,
        views=None,
    )


def views_of(clip: Clip) -> dict[str, Clip]:
    """By name, a plain clip for each view, with the stretch on that file's clock.

    A clip with one camera is its own view, and has no name.
    """
    if clip.views is None:
        return {"": clip}
    first, *others = clip.views
    own = {first.name: replace(clip, views=None)}
    return own | {view.name: _through(clip, view) for view in others}


def stored_views(clip: Clip) -> dict[str, Any]:
    """The fields in which a line of the output names the clip's views."""
    if clip.views is None:
        return {}
    paths = {name: without_credentials(v.path) for name, v in views_of(clip).items()}
    offsets = {view.name: view.offset for view in clip.views if view.offset}
    return {"views": paths, "view_offsets": offsets or None}
