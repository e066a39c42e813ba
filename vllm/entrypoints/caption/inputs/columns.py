# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command says about its manifests' columns, and their usual names."""

from dataclasses import dataclass

from .ranges import DURATIONS, ENDS, RANGES_KEYS, STARTS
from .tables import column_key

_PATH_COLUMNS = (
    *("path", "filepath", "videopath", "url", "videourl"),
    *("file", "filename", "video", "clip", "contenturl"),
)
# These count only in a table that has none of the above, and only as lists.
_CAMERAS_COLUMNS = ("views", "cameras", "paths", "urls")
_OTHER_COLUMNS = frozenset(
    ("id", "prompt", "question", "viewoffsets", *STARTS, *ENDS, *DURATIONS)
)


@dataclass(frozen=True)
class ColumnChoices:
    """What the command says about its manifests."""

    media: tuple[str, ...] = ("video",)
    has_prompt: bool = False
    """Whether it gives a prompt, which then replaces those of an earlier output."""

    has_questions: bool = False
    """Whether it gives a template or questions, which replace every row's prompt."""

    path: str | None = None
    """With commas, a column for each of several cameras."""

    id: str | None = None
    start: str | None = None
    end: str | None = None
    duration: str | None = None
    ranges: str | None = None
    keep: tuple[str, ...] = ()
    """The columns to copy into each clip. `*` stands for all."""

    quoted: tuple[str, ...] = ()
    """More such columns, for the prompts alone."""

    ignore: tuple[str, ...] = ()
    """Columns whose names do not have their usual meaning."""

    @property
    def named(self) -> list[str]:
        """The columns that every manifest must have."""
        times = (self.start, self.end, self.duration, self.ranges)
        return list(filter(None, (*self.path_names, self.id, *times, *self.copied)))

    @property
    def copied(self) -> list[str]:
        return [name for name in (*self.keep, *self.quoted) if name != "*"]

    @property
    def path_names(self) -> list[str]:
        return list(filter(None, map(str.strip, (self.path or "").split(","))))

    @property
    def cameras_keys(self) -> tuple[str, ...]:
        return () if self.path else (*_CAMERAS_COLUMNS, *(f"{k}s" for k in self.media))

    @property
    def path_keys(self) -> tuple[str, ...]:
        if self.path:
            return tuple(dict.fromkeys(map(column_key, (self.path, *self.path_names))))
        others = (kind for kind in self.media if kind != "video")
        own = tuple(kind + end for kind in others for end in ("path", "url", ""))
        # Beside a photo's own column, `url` is often the page that it came from.
        return (
            (*_PATH_COLUMNS, *own)
            if "video" in self.media
            else ("path", *own, *_PATH_COLUMNS[1:])
        )

    def reads(self, column: str) -> bool:
        """Whether the cells of such a column may be needed."""
        keys = (*self.path_keys, *_OTHER_COLUMNS, *map(column_key, self.named))
        key = column_key(column)
        holds_a_field = any(each.startswith(f"{key}.") for each in keys)
        return "*" in self.keep or key in keys or holds_a_field

    def reads_lists(self, column: str) -> bool:
        """Whether it may be needed if it holds lists, or text."""
        return column_key(column) in (*RANGES_KEYS, *self.cameras_keys)

    def holds_paths(self, column: str) -> bool:
        return column_key(column) in (*self.path_keys, *self.cameras_keys[1:])
