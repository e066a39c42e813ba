# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A source that tells what was read of it."""

import numpy as np

from vllm.multimodal.sources.byte_source import ByteSource, SourceChangedError


class Recorded(ByteSource):
    def __init__(self, data, version=None, fails_after=None):
        self.data, self.size, self.version = data, len(data), version
        self.was_read = np.zeros(len(data), bool)
        self.largest_read = self.reads = 0
        self._fails_after = fails_after

    def prefetch(self, ranges):
        for start, stop in ranges:
            self.was_read[start:stop] = True

    def _read(self, start, stop):
        if self.reads == self._fails_after:
            raise SourceChangedError
        self.reads += 1
        self.was_read[start:stop] = True
        self.largest_read = max(self.largest_read, stop - start)
        return self.data[start:stop]
