# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Wait for a host of media that is down, and stop asking one that stays down."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..job.clip import Clip
from ..job.paths import host_of
from ..job.views import views_of
from ..requests.chat import ClipError

# So many different files must fail, with no success between them, to blame their host.
_WITNESSES = 16
_RECHECK_SECONDS = 30.0


class HostDown(Exception):
    """The server cannot fetch a clip for now. It is worth trying for `patience`."""

    def __init__(self, message: str, pause: float, patience: float) -> None:
        super().__init__(message)
        self.pause, self.patience = pause, patience

    def __reduce__(self) -> tuple[type, tuple[str, float, float]]:
        return HostDown, (str(self), self.pause, self.patience)


@dataclass
class _Outage:
    """A host's failures since its last answer."""

    latest: HostDown
    seen_at: float = 0
    files: set[str] = field(default_factory=set)
    dead_at: float = math.inf
    is_probed: bool = False


class MediaHosts:
    """Tells which hosts are dead. Each of their clips would cost the server seconds."""

    def __init__(self) -> None:
        self._outages: dict[str, _Outage] = {}

    @contextmanager
    def trying(self, clip: Clip) -> Iterator[None]:
        """Surrounds a clip's request, and learns from its outcome.

        A dead host's clips raise `ClipError` at once, apart from one now and then
        that looks whether it is back. The others wait for that one's outcome.
        """
        host = "".join(sorted({host_of(v.path) for v in views_of(clip).values()}))
        outage = self._outages.get(host)
        dead = outage if outage and time.monotonic() >= outage.dead_at else None
        if dead:
            last = dead.latest
            if time.monotonic() - dead.seen_at < _RECHECK_SECONDS:
                raise ClipError(f"It was not tried, as its host stays down: {last}")
            if dead.is_probed:
                raise HostDown(str(last), last.pause, last.patience)
            dead.is_probed = True
        try:
            yield
        except HostDown as down:
            self._note(host, clip, down)
            if dead:
                raise ClipError(str(down)) from None
            raise
        except ClipError:
            self._outages.pop(host, None)
            raise
        else:
            self._outages.pop(host, None)
        finally:
            if dead:
                dead.is_probed = False

    def _note(self, host: str, clip: Clip, down: HostDown) -> None:
        outage = self._outages.setdefault(host, _Outage(down))
        outage.latest, outage.seen_at = down, time.monotonic()
        if outage.dead_at == math.inf:
            outage.files.add(clip.path)
            if len(outage.files) >= _WITNESSES:
                outage.dead_at = outage.seen_at + down.patience
