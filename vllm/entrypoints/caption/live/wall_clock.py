# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which time of day a time on a camera's clock stands for."""

import math

_MEMORY_SECONDS = 60
_DRIFT_SECONDS = 0.25


class WallClock:
    """Goes by the picture that arrived soonest after its time, of the last minutes.

    Cameras' own dates are often wrong, and most streams carry none.
    """

    def __init__(self) -> None:
        self._least = self._least_before = self._offset = math.inf
        self._since = -math.inf

    def note(self, time: float, arrival: float) -> None:
        """A picture with this time has come."""
        if not 0 <= arrival - self._since < _MEMORY_SECONDS:
            self._least, self._least_before = math.inf, self._least
            self._since = arrival
        self._least = min(self._least, arrival - time)

    def offset(self) -> float:
        """What to add to a time. It ignores small drifts, so that windows adjoin."""
        least = min(self._least, self._least_before)
        if abs(least - self._offset) > _DRIFT_SECONDS:
            self._offset = least
        return self._offset
