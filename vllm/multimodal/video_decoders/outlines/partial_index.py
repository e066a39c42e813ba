# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Index only the groups that a sample needs, by reading their packets.

The tables choose the groups, and the packets' own headers then decide as in a whole
index. A false keyframe, a leading picture or a doubtful order widens the read. A
frame that lies behind damage gives way to the nearest sound one.
"""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.sources.byte_source import ByteSource

from ..bitstreams.base import (
    CLOSED_ENTRY,
    ENTRY,
    NO_PICTURE,
    SECOND_FIELD,
    Bitstream,
    Ints,
)
from ..planning.damage import flags_if_sound, nearest_sound
from ..planning.display_order import Bools, in_doubtful_groups
from ..planning.index import VideoIndex
from ..planning.packets import Packets
from ..planning.plan import reaches
from .groups import Listing, OutlineError
from .outline import Outline

# A B-picture that is stamped as if it were none shows within so many more packets.
_LOOK_AHEAD = 4
# Each round may widen the read twice as far as the last.
_MAX_ROUNDS = 10


@dataclass
class _Stretch:
    """Packets that follow each other in the file, from a group's start."""

    first_group: int
    last_group: int
    rows: range
    is_open: bool
    """Whether it holds all of its last group."""


def _packets_until(listing: Listing, stamp: float) -> int:
    """How many of a group's packets hold all its frames up to `stamp`."""
    reached = np.flatnonzero(listing.stamps <= stamp)
    return min(len(listing.stamps), int(reached.max(initial=0)) + 1 + _LOOK_AHEAD)


class _Reading:
    def __init__(self, outline: Outline, allowed: range) -> None:
        assert isinstance(outline.data, ByteSource)
        self._outline, self._source, self._allowed = outline, outline.data, allowed
        self._keys, self._stamps = outline.groups.key_stamps, outline.frame_stamps
        self._listing = cache(lambda n: outline.groups.list_packets(self._source, n))
        self._until: dict[int, float] = {}
        """The groups to read, and up to which timestamp."""
        self._was_read: dict[int, float] = {}
        self._damaged: set[int] = set()
        self._is_lost = np.zeros(len(self._stamps), bool)

    def _group_of(self, frame: int) -> int:
        return max(
            0, int(np.searchsorted(self._keys, self._stamps[frame], "right")) - 1
        )

    def _want(self, groups: Iterable[int], until: float = math.inf) -> None:
        for group in groups:
            if 0 <= group < len(self._keys):
                self._until[group] = max(self._until.get(group, -math.inf), until)

    def _frames_of(self, group: int) -> slice:
        bounds = np.append(self._keys[group : group + 2], np.inf)[:2]
        return slice(*np.searchsorted(self._stamps, bounds))

    def avoid_group_of(self, frame: int) -> None:
        self._is_lost[frame] = True
        self._is_lost[self._frames_of(self._group_of(frame))] = True

    def _scan(
        self, bitstream: Bitstream, row: int, group: int, count: int
    ) -> list[int]:
        """The flags of a group's first `count` packets, or of those before damage."""
        stop_if_cancelled()
        listing, flags = self._listing(group), list[int]()
        is_damaged = listing.is_damaged and count == len(listing.stamps)
        packets = self._source.read_each(listing.extents[:count].tolist())
        for packet, is_keyframe in zip(packets, listing.is_keyframe.tolist()):
            found = flags_if_sound(bitstream, row + len(flags), packet, is_keyframe)
            if found is None:
                is_damaged = True
                break
            flags.append(found)
            if flags[-1] & (NO_PICTURE | SECOND_FIELD):
                raise OutlineError("a packet is not one frame")
        if is_damaged:
            self._damaged.add(group)
            del flags[-1:]  # The damage may have begun in its tail.
        return flags

    def _read(self) -> tuple[VideoIndex, list[_Stretch]]:
        outline, groups = self._outline, sorted(self._until)
        self._source.prefetch(map(outline.groups.bytes_to_list, groups))
        counts = {n: _packets_until(self._listing(n), self._until[n]) for n in groups}
        needed = np.concatenate([self._listing(n).extents[: counts[n]] for n in groups])
        self._source.prefetch((at, at + size) for at, size in needed.tolist())

        bitstream = copy.deepcopy(outline.first_scan)
        # Only the file's first packet may be number 0, so a blank row stands for it.
        flags = [NO_PICTURE] if groups[0] else []
        stamps = [np.full(len(flags), np.iinfo(np.int64).min)]
        extents = [np.zeros((len(flags), 2), np.int64)]
        stretches: list[_Stretch] = []
        for group in groups:
            listing, first, row = self._listing(group), group, len(flags)
            scanned = self._scan(bitstream, row, group, counts[group])
            flags += scanned
            stamps.append(listing.stamps[: len(scanned)])
            extents.append(listing.extents[: len(scanned)])
            last = stretches[-1] if stretches else None
            if last and last.is_open and last.last_group == group - 1:
                first, row = last.first_group, stretches.pop().rows.start
            is_open = len(scanned) == len(listing.stamps) and not listing.is_damaged
            stretches.append(_Stretch(first, group, range(row, len(flags)), is_open))
        if len(bitstream.formats | outline.bitstream.formats) > 1:
            raise OutlineError("its format changes")
        arrays = np.array(flags, int), np.concatenate(stamps), np.concatenate(extents)
        return self._index(bitstream, stretches, *arrays), stretches

    def _has_order(self, bitstream: Bitstream, flags: Ints, stamps: Ints) -> Bools:
        format_ = self._outline.format
        is_delayed = format_.reorder_depth > 0 and bitstream.is_parsed
        if not (len(flags) and (bitstream.may_reorder or is_delayed)):
            return np.ones(len(flags), bool)
        unused = np.zeros(len(flags), bool)
        packets = Packets(flags, stamps.astype(float), stamps, unused, unused, None)
        return ~in_doubtful_groups(packets, format_.codec != "hevc")

    def _index(
        self,
        bitstream: Bitstream,
        stretches: list[_Stretch],
        flags: Ints,
        stamps: Ints,
        extents: Ints,
    ) -> VideoIndex:
        ordered = np.ones(len(flags), bool)
        for stretch in stretches:
            rows = slice(stretch.rows.start, stretch.rows.stop)
            ordered[rows] = self._has_order(bitstream, flags[rows], stamps[rows])
        if len(np.unique(stamps)) < len(stamps):
            raise OutlineError("two packets have one timestamp")
        frames = np.searchsorted(self._stamps, stamps).clip(max=len(self._stamps) - 1)
        is_shown = self._stamps[frames] == stamps
        frame_packets = np.full(len(self._stamps), -1)
        frame_packets[frames[is_shown]] = np.flatnonzero(is_shown)
        for group in self._damaged:
            hit = self._frames_of(group)
            self._is_lost[hit] |= frame_packets[hit] < 0
        return VideoIndex(
            data=self._source,
            format=self._outline.format,
            bitstream=bitstream,
            timeline=self._outline.timeline,
            flags=flags,
            ranks=np.argsort(np.argsort(stamps)),
            frame_packets=frame_packets,
            is_ordered=bool(ordered.all()),
            has_false_keyframes=False,
            extents=extents,
            header=self._outline.header,
            ordered_packets=ordered,
        )

    def _has_packet(self, index: VideoIndex, frame: int) -> bool:
        """A frame that its group lacks may be a leading picture of the next."""
        if index.frame_packets[frame] >= 0:
            return True
        group, stamp = self._group_of(frame), self._stamps[frame]
        is_unread = self._was_read.get(group + 1, -math.inf) < stamp
        if self._damaged & {group, group + 1}:
            self._is_lost[frame] = True
        elif is_unread and group + 1 < len(self._keys):
            self._want([group], math.inf)
            self._want([group + 1], stamp)
        else:
            raise OutlineError("a frame is not where the tables put it")
        return False

    def _has_run(
        self, index: VideoIndex, stretch: _Stretch, frame: int, step: int
    ) -> bool:
        """Whether the run that decodes `frame` begins and ends in `stretch`."""
        row, start = int(index.frame_packets[frame]), stretch.rows.start
        is_ordered, before = index.has_known_order, slice(start, row + 1)
        usable = np.where(is_ordered[before], ENTRY, CLOSED_ENTRY)
        entries = start + np.flatnonzero(index.flags[before] & usable)
        first, last = stretch.first_group, stretch.last_group
        if first and not any(reaches(index, entry, row) for entry in entries[::-1]):
            self._is_lost[frame] |= first - 1 in self._damaged
            self._want(range(first - step, first))
            return False
        # Pictures of unknown order are counted, up to the next closed entry.
        following = index.flags[row + 1 : stretch.rows.stop]
        is_last = stretch.is_open and last == len(self._keys) - 1
        if is_ordered[row] or is_last or (following & CLOSED_ENTRY).any():
            return True
        self._is_lost[frame] |= last in self._damaged
        self._want(range(last, last + step))
        self._want([last + step], -math.inf)
        return False

    def settle(self, wanted: list[int]) -> tuple[VideoIndex, list[int]]:
        for round_ in range(_MAX_ROUNDS):
            frames = [nearest_sound(n, self._is_lost, self._allowed) for n in wanted]
            for frame in frames:
                self._want([self._group_of(frame)], self._stamps[frame])
            self._was_read = dict(self._until)
            index, stretches = self._read()
            stops = [stretch.rows.stop for stretch in stretches]
            is_settled = True
            for frame in sorted(set(frames)):
                place = np.searchsorted(stops, index.frame_packets[frame], "right")
                is_settled &= self._has_packet(index, frame) and self._has_run(
                    index, stretches[place], frame, 2**round_
                )
            if is_settled:
                return index, frames
        raise OutlineError("its keyframes are marked wrongly")


def index_groups(
    outline: Outline, wanted: list[int], allowed: range, avoided: Iterable[int] = ()
) -> tuple[VideoIndex, list[int]]:
    """An index on which `wanted` can be planned, and the frames that stand for them.

    Frames keep their numbers, and packets are numbered anew. A damaged frame, or one
    in the group of an `avoided` frame, is replaced by the nearest that is `allowed`.

    Raises:
        OutlineError: If only a scan of the whole file can tell.

    """
    reading = _Reading(outline, allowed)
    for frame in avoided:
        reading.avoid_group_of(frame)
    return reading.settle(wanted)
