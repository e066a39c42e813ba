# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Learn each recording's length and cuts, once for a version."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..job.clip import Clip
from ..job.credentials import without_credentials
from ..job.file_version import FileVersion
from ..job.media import media_of
from ..job.paths import tracks_in
from ..storage.files import open_clip
from ..storage.versions import Versions, is_local
from .shot_finder import ShotFinder
from .survey_cache import Survey, SurveyCache


class Finding(NamedTuple):
    """What is known of a recording."""

    version: FileVersion | None
    duration: float
    cuts: list[float]
    has_all_cuts: bool = True


def measure(clip: Clip, kinds: tuple[str, ...]) -> Survey:
    """A recording's duration, with no cuts. Raises `OSError` or `ValueError`."""
    from .durations import duration_of

    with open_clip(clip) as source:
        return duration_of(source, media_of(clip.path, kinds), tracks_in(clip.path)), []


class Surveyor:
    """Gives a recording's survey, from the cache if that is of its present version."""

    def __init__(
        self, kinds: tuple[str, ...], notes: Path | None, finder: ShotFinder | None
    ) -> None:
        self._kinds, self._finder = kinds, finder
        self._cache, self._versions = SurveyCache(notes), Versions()

    def _name(self, clip: Clip) -> str:
        media = media_of(clip.path, self._kinds)
        what = "cuts" if self._finder else "duration"
        return f"{media} {what} {without_credentials(clip.path, keep_apart=True)}"

    def _take(
        self, clip: Clip, version: FileVersion, name: str, stamp: str
    ) -> Iterator[Finding]:
        if self._finder is None:
            self._cache.note(name, stamp, survey := measure(clip, self._kinds))
            yield Finding(version, *survey)
            return
        # Cuts that were given out stand, whatever another decoder or run would find.
        begun = self._cache.latest(f"begun {name}")
        cuts = begun[1][1] if begun and begun[0] == stamp else []
        for duration, found, are_all in self._finder.find(clip):
            more = [cut for cut in found if not cuts or cut > cuts[-1]]
            if are_all or more:
                cuts = cuts + more
                noted = name if are_all else f"begun {name}"
                self._cache.note(noted, stamp, (duration, cuts))
                yield Finding(version, duration, cuts, are_all)

    def _local(self, clip: Clip) -> Iterator[Finding]:
        file = Clip(clip.id, clip.stored_in[0]) if clip.stored_in else clip
        version = self._versions.of(file)
        known = self._cache.latest(name := f"{self._name(clip)} {version.size}")
        if clip.stored_in:
            version = version._replace(size=clip.stored_in[2])
        if known and known[0] == version.stamp:
            yield Finding(version, *known[1])
        else:
            yield from self._take(clip, version, name, version.stamp)

    def _remote(self, clip: Clip) -> Iterator[Finding]:
        version = FileVersion.parse(clip.version) or self._versions.of(clip)
        known = self._cache.latest(name := self._name(clip))
        if known and known[0] == str(version):
            yield Finding(version, *known[1])
            return
        try:
            # Cuts of no known version are trusted if the length is still the same.
            is_doubtful = known and not known[0] and self._finder
            if known and is_doubtful and measure(clip, self._kinds)[0] == known[1][0]:
                self._cache.note(name, str(version), known[1])
                yield Finding(version, *known[1])
            else:
                yield from self._take(clip, version, name, str(version))
        except (OSError, ValueError):
            self._versions.of(clip)  # It raises if the host has gone down meanwhile.
            raise

    def survey(self, clip: Clip) -> Iterator[Finding]:
        """Ever more of the recording's cuts, and at last all of them.

        Raises `ValueError` or `OSError`: a `ConnectionError` if a host is down.
        """
        return self._local(clip) if is_local(clip) else self._remote(clip)

    def last_known(self, clip: Clip) -> Finding | None:
        """For a URL that cannot be read now, and whose pieces may all be done."""
        known = None if is_local(clip) else self._cache.latest(self._name(clip))
        return known and Finding(FileVersion.parse(known[0]), *known[1])
