# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One clock for the pictures and the sound of a recording whose timestamps jump.

A recording is cut into pieces where its timestamps start again, and where pictures
and sound both stop for long. The pieces are then laid end to end, and both streams of
a piece move by the same amount. The pictures set the pace: a piece begins one frame
after the last, unless that would cover more of the sound than an encoder's padding.
"""

import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ..loading.waits import stop_if_cancelled
from .byte_source import Content, Range, as_file
from .demuxing import demux, format_name, opened
from .parts import FLV_MAGIC, find_parts, needs_search, part_of
from .programmes import is_transport_stream
from .tracks import choose_streams

Floats = npt.NDArray[np.float64]
Bools = npt.NDArray[np.bool_]
Rows = npt.NDArray[np.intp]

SPLICE_SECONDS = 10.0
"""In MPEG-TS and MPEG-PS, a longer step of both streams is no pause but a splice."""
RESTARTING_FORMATS = ("flv", "mpeg", "mpegts")
"""The timestamps of these may start again with no new header."""

_MOST_PADDING_SECONDS = 0.3
_RESTART_SECONDS = 1.0
_MAX_REORDERED = 17
# With more, the timestamps are no clock at all, and are left as they are.
_MAX_PIECES = 20_000
_FIRST_READ_BYTES = 1 << 20
# The decoders of other codecs, such as MPEG-4 part 2, make pictures of any packets.
_WAIT_FOR_KEYFRAME = ("av1", "h264", "hevc", "mpeg1video", "mpeg2video", "vp8", "vp9")


@dataclass(frozen=True)
class TimedPart:
    """The seconds to add to the timestamp of each packet that `demux` gives."""

    extent: Range
    video: Floats
    audio: Floats


@dataclass(frozen=True)
class Clock:
    """The first piece keeps the file's timestamps."""

    parts: list[TimedPart]
    start: float
    """The time of the first picture, or of the first sound if there is none."""
    end: float
    splices: list[float]
    """The times at which a long step was closed."""
    is_plain: bool
    """Whether it is one piece, so that nothing moves."""


class _Stream(NamedTuple):
    """The packets that have a timestamp, in the file's order."""

    stamps: Floats
    lengths: Floats
    places: Floats
    is_keyframe: Bools
    is_stamped: Bools
    """For every packet."""

    @classmethod
    def of(cls, fields: "array[float]") -> "_Stream":
        stamps, lengths, places, is_keyframe = np.reshape(fields, (-1, 4)).T
        rows = np.flatnonzero(is_stamped := ~np.isnan(stamps))
        # A packet with no timestamp follows the one before it.
        lengths = np.add.reduceat(lengths, rows) if rows.size else lengths[rows]
        places = np.maximum.accumulate(places)[rows]
        return cls(stamps[rows], lengths, places, is_keyframe[rows] != 0, is_stamped)

    def for_every_packet(self, values: Floats) -> Floats:
        if not values.size:
            return np.zeros(len(self.is_stamped))
        return values[np.maximum(np.cumsum(self.is_stamped) - 1, 0)]


class _Piece(NamedTuple):
    video: Rows
    audio: Rows
    is_behind_hole: bool
    is_under_sound: bool
    """Whether only its pictures started again, while the earlier sound goes on."""


def waits_for_keyframe(video: Any) -> bool:
    """Whether the packets before its first keyframe give no pictures."""
    context = video.codec_context
    return context is not None and context.codec.canonical_name in _WAIT_FOR_KEYFRAME


def restarts(stamps: Floats, is_keyframe: Bools) -> Rows:
    """The pictures, in decode order, at which the timestamps start again."""
    steps = np.diff(stamps, prepend=np.nan)
    # A keyframe is shown after all that precedes it, unless that stamp is damaged.
    before = np.roll(steps, 1)
    is_back = is_keyframe & (steps <= 0)
    is_back &= ~((before > SPLICE_SECONDS) & (before + steps > 0))
    # Any other must go further back than pictures are reordered, and stay there.
    rows = np.flatnonzero(steps < -_RESTART_SECONDS)
    rows = rows[(rows >= _MAX_REORDERED) & (rows < len(stamps) - 1)]
    earlier = stamps[rows[:, None] - 1 - np.arange(_MAX_REORDERED)].min(1)
    later = np.maximum(stamps[rows], stamps[rows + 1])
    is_back[rows] |= later < earlier - _RESTART_SECONDS
    return np.flatnonzero(is_back)


def _stretches(count: int, starts: Rows) -> list[Rows]:
    starts = starts if len(starts) < _MAX_PIECES else starts[:0]
    return np.split(np.arange(count), starts) if count else []


def _paired(video: _Stream, audio: _Stream) -> Iterator[_Piece]:
    """Each stretch of pictures, with the sound that lies beside it in the file."""
    none = np.arange(0)
    shown = _stretches(len(video.stamps), restarts(video.stamps, video.is_keyframe))
    steps = np.diff(audio.stamps, prepend=np.nan)
    is_step = (steps < 0) | (steps > np.roll(audio.lengths, 1) + _RESTART_SECONDS)
    heard = _stretches(len(steps), np.flatnonzero(is_step if shown else steps < 0))
    if not shown:
        yield from (_Piece(none, rows, False, False) for rows in heard)
        return
    firsts, lasts = (video.places[[rows[n] for rows in shown]] for n in (0, -1))
    beside, is_under = [[none] for _ in shown], np.zeros(len(shown), bool)
    for rows in heard:
        first, last = audio.places[rows[[0, -1]]]
        near = np.arange(*np.searchsorted(firsts, [first, last], "right") - [1, 0])
        near = near.clip(0)
        shared = np.minimum(lasts[near], last) - np.maximum(firsts[near], first)
        shares = shared / (np.minimum((lasts - firsts)[near], last - first) + 1)
        covered = near[shares >= 0.5]
        beside[covered[0] if covered.size else near[shares.argmax()]].append(rows)
        is_under[covered[1:]] = True
    for rows, sounds, under in zip(shown, beside, is_under):
        yield _Piece(rows, np.concatenate(sounds), False, under)


def _between_holes(piece: _Piece, video: _Stream, audio: _Stream) -> Iterator[_Piece]:
    both = (video, piece.video), (audio, piece.audio)
    starts = np.concatenate([stream.stamps[rows] for stream, rows in both])
    lengths = np.concatenate([stream.lengths[rows] for stream, rows in both])
    order = np.argsort(starts)
    starts, reach = starts[order], np.maximum.accumulate((starts + lengths)[order])
    behind = np.flatnonzero(starts[1:] - reach[:-1] > SPLICE_SECONDS) + 1
    if len(behind) >= _MAX_PIECES:
        behind = behind[:0]
    count = len(piece.video)
    for number, (a, b) in enumerate(pairwise([0, *behind, len(order)])):
        rows = np.sort(order[a:b])
        shown, heard = rows[rows < count], rows[rows >= count] - count
        yield _Piece(
            piece.video[shown], piece.audio[heard], number > 0, piece.is_under_sound
        )


def _frame_seconds(video: _Stream) -> float:
    steps = np.diff(np.unique(video.stamps[: 4 * _MAX_REORDERED]))
    steps = steps[steps <= SPLICE_SECONDS]
    return float(np.median(steps)) if steps.size else 0.0


class _Layout:
    """Lays pieces end to end."""

    def __init__(self) -> None:
        self.video_end = self.audio_end = -math.inf
        self.splices: list[float] = []
        self.pieces = 0

    def _shift(self, piece: _Piece, shown: Floats, heard: Floats) -> float:
        if not self.pieces:
            return 0.0
        by_pictures = self.video_end - (shown if shown.size else heard).min()
        by_sound = self.audio_end - (heard if heard.size else shown).min()
        is_covered = by_sound - by_pictures > _MOST_PADDING_SECONDS
        waits = is_covered and not piece.is_under_sound
        return float(by_sound if waits else by_pictures)

    def add(
        self, video: _Stream, audio: _Stream, closes_holes: bool
    ) -> tuple[Floats, Floats]:
        """The shift of each of one part's packets."""
        of_video, of_audio = np.zeros(len(video.stamps)), np.zeros(len(audio.stamps))
        pieces: Iterator[_Piece] = _paired(video, audio)
        if closes_holes:
            pieces = (
                p for whole in pieces for p in _between_holes(whole, video, audio)
            )
        is_sparse = not video.is_stamped.all() and closes_holes
        step = 0.0 if is_sparse else _frame_seconds(video)
        for piece in pieces:
            shown, heard = video.stamps[piece.video], audio.stamps[piece.audio]
            shift = self._shift(piece, shown, heard)
            of_video[piece.video] = of_audio[piece.audio] = shift
            self.pieces += 1
            if piece.is_behind_hole:
                self.splices.append(max(self.video_end, self.audio_end))
            lengths = video.lengths[piece.video]
            if shown.size and is_sparse:
                self.video_end = shift + shown.min() + lengths.sum()
            elif shown.size:
                self.video_end = shift + shown.max() + (lengths[shown.argmax()] or step)
            if heard.size:
                self.audio_end = shift + (heard + audio.lengths[piece.audio]).max()
        return video.for_every_packet(of_video), audio.for_every_packet(of_audio)


def _read_streams(video: Any, audio: Any) -> tuple[_Stream, _Stream]:
    streams = [stream for stream in (video, audio) if stream is not None]
    fields = {"video": array("d"), "audio": array("d")}
    ways = {s.index: (fields[s.type], float(s.time_base or 0)) for s in streams}
    for number, packet in enumerate(demux(*streams) if streams else ()):
        if number % 4096 == 0:
            stop_if_cancelled()
        into, tick = ways[packet.stream_index]
        is_shown = not packet.is_discard
        stamp = packet.pts * tick if is_shown and packet.pts is not None else math.nan
        length = (packet.duration or 0) * tick * is_shown
        into.extend((stamp, length, packet.pos or 0, packet.is_keyframe))
    return _Stream.of(fields["video"]), _Stream.of(fields["audio"])


def _first_picture(video: _Stream, waits: bool) -> int:
    """A capture may begin between keyframes, with packets that cannot be decoded."""
    if waits and video.is_keyframe.any() and video.is_stamped[0]:
        return int(video.is_keyframe.argmax())
    return int(video.stamps[:_MAX_REORDERED].argmin())


def read_clock(data: Content, extents: list[Range], tracks: tuple[str, ...]) -> Clock:
    """Read every packet's timestamp in these parts of `data`. Nothing is decoded."""
    layout, parts, first_picture, first_sound = _Layout(), [], None, None
    for extent in extents:
        with opened(as_file(part := part_of(data, extent))) as container:
            chosen = (
                choose_streams(container, part, tracks) if container else [None] * 2
            )
            closes_holes = bool(container) and format_name(container).startswith("mpeg")
            waits = chosen[0] is not None and waits_for_keyframe(chosen[0])
            video, audio = _read_streams(*chosen)
        parts.append(
            timed := TimedPart(extent, *layout.add(video, audio, closes_holes))
        )
        if first_picture is None and video.stamps.size:
            times = video.stamps + timed.video[video.is_stamped]
            first_picture = times[_first_picture(video, waits)]
        if first_sound is None and audio.stamps.size:
            first_sound = audio.stamps[0] + timed.audio[0]
    start = next((t for t in (first_picture, first_sound) if t is not None), 0.0)
    end = max(layout.video_end, layout.audio_end, start)
    is_plain = len(parts) == 1 and layout.pieces <= 1
    return Clock(parts, float(start), float(end), layout.splices, is_plain)


def restamped(stream: Any, shifts: Floats) -> Iterator[Any]:
    """The packets of a part's stream, on the clock that gave `shifts`."""
    ticks = np.rint(shifts / float(stream.time_base)).clip(-(2.0**61), 2.0**61)
    for packet, shift in zip(demux(stream), map(int, ticks)):
        if shift and packet.pts is not None and abs(packet.pts) < 2**62:
            packet.pts += shift
        yield packet


def may_restart(data: Content) -> bool:
    """Whether it is in one of `RESTARTING_FORMATS`."""
    is_program_stream = data[:4] == b"\0\0\1\xba"
    return is_program_stream or data[:4] == FLV_MAGIC or is_transport_stream(data)


def clock_of(
    data: Content, tracks: tuple[str, ...], seconds: float = math.inf
) -> Clock | None:
    """The clock of at least the first `seconds`. None if timestamps cannot jump."""
    is_stream, size = may_restart(data), len(data)
    if seconds < math.inf and (is_stream or needs_search(data)):
        size = min(size, _FIRST_READ_BYTES)
    while True:
        extents = find_parts(head := part_of(data, (0, size)), tracks)
        if size == len(data) and len(extents) == 1 and not is_stream:
            return None
        clock = read_clock(head, extents, tracks)
        share = (clock.end - clock.start) / (seconds + SPLICE_SECONDS)
        if size == len(data) or share >= 1:
            return clock
        size = min(len(data), int(size * 1.2 / max(share, 0.1)))
