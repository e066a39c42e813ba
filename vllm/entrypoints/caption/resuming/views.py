# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whether a stored line still describes all the cameras of its clip."""

import os
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from ..job.clip import Clip
from ..job.views import stored_views, views_of
from ..outputs.briefs import Brief
from ..storage.versions import is_local
from .freshness import Freshness, Verdict

_WORST_FIRST = (Verdict.CHANGED, Verdict.OTHER, Verdict.UNKNOWN, Verdict.SAME)


def _in_words(views: dict[str, str] | None, offsets: dict[str, float] | None) -> str:
    """The cameras as far as they stay the same when their folder is moved."""
    parts = []
    for name, path in (views or {}).items():
        offset = f", {offsets[name]:+.3f} s" if offsets and name in offsets else ""
        parts.append(f"{name} ({os.path.basename(path)}{offset})")
    return f"the cameras {', '.join(parts)}" if parts else "one camera"


def other_cameras(line: Brief, clip: Clip) -> str | None:
    """How a line's cameras differ from those of the clip that has its id."""
    if line.views is None and clip.views is None:
        return None
    now = stored_views(clip)
    old = _in_words(line.views, line.view_offsets)
    new = _in_words(now.get("views"), now.get("view_offsets"))
    return None if old == new else f"{old} under the id {line.id!r}, not {new}"


def _pairs(line: Brief, clip: Clip) -> Iterator[tuple[Brief, Clip]]:
    """A line and a clip for each camera that both have, the first one first."""
    yield line, clip
    paths, versions = line.views or {}, line.view_versions or {}
    for name, view in list(views_of(clip).items())[1:]:
        if name in paths:
            yield replace(line, path=paths[name], file_version=versions.get(name)), view


def _is_untold(line: Brief, view: Clip, clip: Clip) -> bool:
    """Whether a view's host must be asked, as splitting asks only the first one's."""
    is_known = view.version or is_local(view)
    return bool(clip.version and line.file_version and not is_known)


def _worst(verdicts: Collection[Verdict | None]) -> Verdict:
    return next(verdict for verdict in _WORST_FIRST if verdict in verdicts)


class ViewsFreshness(Freshness):
    """A line holds only if it does for each of its cameras."""

    def at_a_glance(self, line: Brief, clip: Clip) -> Verdict | None:
        glance = super().at_a_glance
        if line.views is None:
            return glance(line, clip)
        verdicts = [
            None if _is_untold(one, view, clip) else glance(one, view)
            for one, view in _pairs(line, clip)
        ]
        return None if None in verdicts else _worst(verdicts)

    def look(self, line: Brief, clip: Clip) -> Verdict:
        if line.views is None:
            return super().look(line, clip)
        return _worst([self._look_at(*pair, clip) for pair in _pairs(line, clip)])

    def _look_at(self, line: Brief, view: Clip, clip: Clip) -> Verdict:
        if _is_untold(line, view, clip):
            view = self._versions.told(view)
            if view.version is None:
                return Verdict.UNKNOWN
        return super().at_a_glance(line, view) or super().look(line, view)
