# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep recordings' lengths and cuts for later runs, as finding them may take hours."""

import json
import threading
from contextlib import suppress
from pathlib import Path

Survey = tuple[float, list[float]]
"""A recording's duration and its cuts, in seconds."""


class SurveyCache:
    """The latest survey of each recording, in a file that only saves time.

    A line is a key and a survey. The key's last word is the version of the file, and
    the rest is its name.
    """

    def __init__(self, path: Path | None) -> None:
        """Without a `path` it keeps nothing, so that an endless job does not grow."""
        self._path, self._lock = path, threading.Lock()
        self._known: dict[str, tuple[str, Survey]] = {}
        if path is None:
            return
        with suppress(OSError), path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, AttributeError):
                    key, duration, cuts = json.loads(line)
                    name, _, version = key.rpartition(" ")
                    self._known[name] = version, (duration, cuts)

    def latest(self, name: str) -> tuple[str, Survey] | None:
        """The version that was surveyed last, which may be unknown, and its survey."""
        return self._known.get(name)

    def note(self, name: str, version: str, survey: Survey) -> None:
        if self._path is None:
            return
        self._known[name] = version, survey
        with self._lock, suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                # The break comes first, to end a line that a crash has torn.
                file.write(f"\n{json.dumps([f'{name} {version}', *survey])}")
