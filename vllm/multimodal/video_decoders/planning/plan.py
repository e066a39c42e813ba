# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turn wanted frames into the fewest packets that decode them. No I/O, no GPU."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..bitstreams.base import (
    CLOSED_ENTRY,
    DECODABLE_LEADING,
    DISPOSABLE,
    ENTRY,
    NO_PICTURE,
    SKIPPED_AFTER_ENTRY,
    Ints,
)
from ..errors import IndexMismatchError
from .index import VideoIndex

_Picture = TypeVar("_Picture")


@dataclass(frozen=True)
class Run:
    """Packets that a fresh decoder can decode on their own."""

    packets: list[int]
    """Packet numbers, in decode order."""

    labels: list[int]
    """The timestamp to give each packet: its rank within the run."""

    expected: list[int]
    """The labels of the pictures that must come out, in order."""

    wanted: dict[int, int]
    """The frame number of each label that was asked for."""

    is_labelled: bool
    """Whether pictures come out in label order. If not, they are only counted."""

    @property
    def places(self) -> list[int]:
        """After how many others a decoder can give a wanted picture, in order."""
        # It may or may not give the pictures that are not expected.
        leeway = range(len(self.labels) - len(self.expected) + 1)
        least = (n for n, label in enumerate(self.expected) if label in self.wanted)
        return sorted({place + more for place in least for more in leeway})

    def pick(
        self, pictures: Iterable[tuple[int | None, _Picture]]
    ) -> Iterator[tuple[int, _Picture]]:
        """Yield the wanted ones of a decoder's (label, picture) pairs, by frame.

        Trust nothing that this yields until it ends: it raises if the decoder
        gave other pictures than the plan foresaw.
        """
        expected = iter(self.expected)
        for label, picture in pictures:
            if self.is_labelled and label is not None and label < self.expected[0]:
                continue  # A leading picture, decoded without its references.
            due = next(expected, None)
            if due is None or (self.is_labelled and label not in (None, due)):
                raise IndexMismatchError("the decoder gave an unexpected picture")
            if due in self.wanted:
                yield self.wanted[due], picture
        if next(expected, None) is not None:
            raise IndexMismatchError("the decoder gave too few pictures")


def plan_runs(index: VideoIndex, frames: Iterable[int]) -> list[Run]:
    """One run for each entry that a wanted frame depends on, longest first.

    Left out are groups without a wanted frame, the packets after a group's last
    wanted frame, and unwanted pictures that nothing refers to.
    """
    flags, ranks = index.flags, index.ranks
    first = np.flatnonzero(flags & ENTRY)[:1]
    is_ordered = index.has_known_order
    usable = np.where(is_ordered, ENTRY, CLOSED_ENTRY)
    entries = np.union1d(first, np.flatnonzero(flags & usable))

    groups: dict[int, dict[int, int]] = defaultdict(dict)
    for frame in frames:
        packet = int(index.frame_packets[frame])
        group = int(np.searchsorted(entries, packet, "right")) - 1
        while group and not reaches(index, int(entries[group]), packet):
            group -= 1
        groups[group][packet] = frame

    runs = []
    for group, wanted in groups.items():
        start = int(entries[group])
        if is_ordered[start]:
            packets = np.arange(start, max(wanted) + 1)
            is_needed = flags[packets] & DISPOSABLE == 0
            is_needed[np.array(list(wanted)) - start] = True
            is_skipped = flags[packets] & SKIPPED_AFTER_ENTRY != 0
            packets = packets[
                is_needed & ~(is_skipped & (ranks[packets] < ranks[start]))
            ]
        else:
            end = entries[group + 1] if group + 1 < len(entries) else len(flags)
            packets = np.arange(start, end)
        runs.append(_run(index, packets, wanted, bool(is_ordered[start])))
    return sorted(runs, key=lambda run: -len(run.packets))


def reaches(index: VideoIndex, entry: int, packets: int | Ints) -> np.ndarray:
    """Whether decoding from `entry` gives the right picture for later packets."""
    return (
        (index.ranks[packets] >= index.ranks[entry])
        | (index.flags[packets] & DECODABLE_LEADING != 0)
        | (index.flags[entry] & CLOSED_ENTRY != 0)
    )


def _run(
    index: VideoIndex, packets: Ints, wanted: dict[int, int], is_labelled: bool
) -> Run:
    labels = np.argsort(np.argsort(index.ranks[packets]))
    is_expected = index.flags[packets] & NO_PICTURE == 0
    is_expected &= reaches(index, int(packets[0]), packets)
    label_of = dict(zip(packets.tolist(), labels.tolist()))
    return Run(
        packets=list(label_of),
        labels=list(label_of.values()),
        expected=np.sort(labels[is_expected]).tolist(),
        wanted={label_of[packet]: frame for packet, frame in wanted.items()},
        is_labelled=is_labelled,
    )
