# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a container's tables tell of a video, before any packet is read.

A group is the packets from one keyframe of the tables up to the next.
"""

from dataclasses import dataclass
from typing import Protocol

from vllm.multimodal.sources.byte_source import ByteSource, Range

from ..bitstreams.base import Ints
from ..errors import IndexMismatchError
from ..planning.display_order import Bools


class OutlineError(IndexMismatchError):
    """The packets do not bear the tables out, so the whole file must be scanned."""


@dataclass(frozen=True)
class Listing:
    """One group's packets, in decode order."""

    extents: Ints
    stamps: Ints
    is_keyframe: Bools
    is_damaged: bool = False
    """Whether damage hides the rest of the group."""


class Groups(Protocol):
    key_stamps: Ints
    """The timestamp of each group's first packet."""

    def bytes_to_list(self, group: int) -> Range:
        """What `list_packets` will read."""

    def list_packets(self, source: ByteSource, group: int) -> Listing: ...
