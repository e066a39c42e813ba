# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which clips remain, and whether an output may be continued with them."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from vllm.utils.url_secrets import without_secrets

from .clip_list import ClipList, Rows
from .identity import (
    is_same_but_for_tokens,
    may_have_moved,
    may_hold_credentials,
    without_credentials,
)
from .job import BATCH, CaptionError, Clip, Job
from .outputs.jsonl import Output
from .record import Brief, Record, schema_digest
from .time_ranges import fragment, piece_id

_PENDING, _FAULTY, _CAPTIONED, _CUT_SHORT, _FAILED, _DROPPED = range(6)
_URL_OR_NUMBER = re.compile(r"\w+://\S+|(?<!HTTP )(?<![\w=.-])\d+([.,x]\d+)*\b")


@dataclass(frozen=True)
class Cause:
    text: str
    clips: int
    example: str


def _marks(clips: list[Clip], paths: list[str]) -> list[int]:
    """A number for what is asked of each clip, given the paths as they are stored."""
    return [hash((path, c.prompt, c.start, c.end)) for c, path in zip(clips, paths)]


def _marks_of_lines(lines: list[Brief]) -> list[int]:
    return [
        hash(
            (x.path, None if x.prompt_source == "command" else x.prompt, x.start, x.end)
        )
        for x in lines
    ]


def _other_job(job: Job, record: Record | Brief) -> str | None:
    """Why `job` could not have written `record`, whatever its clips."""
    if record.model != job.model:
        return f"the model {record.model}, not {job.model}"
    if (media := record.media or "video") not in job.media:
        return f"--media {media}"
    if record.split != job.split:
        return f"{record.split or 'whole clips'}, not {job.split or 'whole clips'}"
    if not job.asks(record.question):
        return None
    job = job.asking(record.question)
    if record.schema_sha256 != schema_digest(job.json_schema):
        name = record.question
        return f"another schema for {name}" if name else "another --json-schema"
    if record.system_prompt != job.system_prompt:
        return "another system prompt"
    return None


def _conflict(job: Job, record: Record, clip: Clip | None) -> str | None:
    """Why `job` could not have written `record`. `clip` is the one with its id."""
    if conflict := _other_job(job, record):
        return conflict
    path = without_credentials(clip.path) if clip else record.path
    if path != record.path and not may_have_moved(record.path, path):
        return f"{record.path} under the id {record.id!r}, not {path or 'nothing'}"
    if clip and (clip.start, clip.end) != (record.start, record.end):
        old = fragment(replace(clip, start=record.start, end=record.end))
        new = fragment(clip) or "the whole file"
        return f"{old or 'the whole file'} under the id {record.id!r}, not {new}"
    prompt = job.prompt_for(clip) if clip else job.asking(record.question).prompt
    is_jobs = record.prompt_source == "command" and job.asks(record.question)
    if (clip or is_jobs) and not is_same_but_for_tokens(record.prompt, prompt):
        return f"the prompt {record.prompt!r}, not {prompt!r}"
    return None


class Ledger:
    """It holds about 40 bytes for each clip in memory, and the rest on disk."""

    def __init__(self, clips: Iterable[Clip], inputs: "Ledger | None" = None) -> None:
        """`inputs` lists the clips from which these were derived, if they were."""
        self._inputs = inputs
        self._clips, self._marks = ClipList(), array("q")
        self._causes, self._examples = Counter[str](), dict[str, str]()
        self._shared: set[str] = set()
        """The ids that several URLs would have, were it not for their tokens."""
        self.merged = 0
        """How many clips were left out for repeating another."""
        self._state = np.empty(0, np.uint8)
        try:
            self._add(iter(clips))
            while self._add(self._without_repeats()):
                pass
        except BaseException:
            self.close()
            raise

    def _add(self, clips: Iterator[Clip]) -> int:
        """Returns how many there were."""
        states = bytearray()
        while batch := list(islice(clips, BATCH)):
            paths = [clip.path for clip in batch]
            if may_hold_credentials("".join([*paths, *[clip.id for clip in batch]])):
                paths = list(map(without_credentials, paths))
                batch = list(map(known_without_credentials, batch, paths))
            self._clips.extend(batch)
            self._marks.fromlist(_marks(batch, paths))
            states.extend([_FAULTY if clip.fault else _PENDING for clip in batch])
        if states or self.merged:
            self._state = np.append(self._state, np.frombuffer(states, np.uint8))
            self._clips.index(np.flatnonzero(self._state != _DROPPED))
        return len(states)

    def _without_repeats(self) -> Iterator[Clip]:
        """Drop each repeat. Yield the clips that only share an id, under new ones."""
        for rows in self._clips.twins():
            sharing: dict[str, dict[str, tuple[int, Clip]]] = defaultdict(dict)
            for row in rows:
                clip = self._clips[row]
                kept = sharing[clip.id].setdefault(_own_id(clip), (row, clip))
                if kept[0] != row:
                    _check_same(kept[1], clip)
                    self._state[row] = _DROPPED
                    self.merged += 1
            for id_, different in sharing.items():
                if len(different) > 1:
                    self._shared.add(id_)
                    for own_id, (row, clip) in different.items():
                        self._state[row] = _DROPPED
                        yield replace(clip, id=own_id)

    def close(self) -> None:
        self._clips.close()

    def _get(self, id_: str) -> Clip | None:
        found = self._clips.find(id_)
        return found[1] if found else None

    def _input_of(self, record: Record) -> Clip | None:
        ids = filter(None, (record.id, record.source_id))
        return next(filter(None, map((self._inputs or self)._get, ids)), None)

    def as_current(self, record: Record) -> Record:
        """A stored record as it would be written now. Release 4 wrote credentials."""
        id_ = without_credentials(record.id)
        if id_ in self._shared:
            id_ = without_credentials(record.id, keep_apart=True)
        path, error = without_credentials(record.path), record.error
        if (id_, path, error) == (record.id, record.path, None):
            return record
        return replace(
            record, id=id_, path=path, error=error and without_secrets(error)
        )

    def locate(self, record: Record) -> Clip | None:
        """The input that tells where the record's clip can be read now."""
        return self._get(record.id) or self._input_of(record)

    def resume(
        self,
        job: Job,
        output: Output,
        retry_failed: bool,
        retry_truncated: bool = False,
    ) -> None:
        """Tick off what `output` holds, and clear the lines that are to be redone.

        A failure under other settings says nothing about these, so it always is.
        """

        def is_redone(record: Record) -> bool:
            record = self.as_current(record)
            clip = self._get(record.id)
            conflict = _conflict(job, record, clip)
            if record.error is None and conflict:
                raise CaptionError(
                    f"{output.path} holds results of {conflict}. Use another output"
                )
            if clip is None:
                # An input's failure is outdated once it has other pieces.
                is_failure = record.error is not None and self._inputs is not None
                return is_failure and self._input_of(record) is not None
            if record.error is not None:
                is_wanted = retry_failed or conflict is not None
            elif not record.caption:
                is_wanted = retry_failed
            else:
                is_wanted = retry_truncated and record.finish_reason == "length"
            if not is_wanted:
                self.tick(record)
            return is_wanted

        sift = partial(self._tick_the_plain, job, retry_truncated)
        redone = sum(map(is_redone, output.records(sift)))
        output.mend()
        if redone:
            output.remove(is_redone, sift)

    def _tick_the_plain(
        self, job: Job, retry_truncated: bool, block: bytes
    ) -> list[int] | None:
        """Tick off the captions that plainly are this job's. It is a `Sift`.

        Nearly all lines are such, and this is ten times as fast as reading each.
        """
        if not (lines := Brief.of_lines(block)):
            return None
        if any(_other_job(job, line) for line in Brief.one_of_each_job(lines)):
            return None
        prompts: dict[str | None, str] = {n: q.prompt for n, q in job.questions.items()}
        prompts = prompts or {None: job.prompt}
        for line in lines:
            is_other = line.prompt != prompts.get(line.question, line.prompt)
            if is_other and line.prompt_source == "command":
                return None
        rows = self._clips.likely_rows([line.id for line in lines])
        if_cut = _PENDING if retry_truncated else _CUT_SHORT
        states = np.array(
            [
                _PENDING
                if not line.caption
                else (if_cut if line.finish_reason == "length" else _CAPTIONED)
                for line in lines
            ]
        )
        is_ours = (states != _PENDING) & (rows >= 0)
        marks = np.array(_marks_of_lines(lines))[is_ours]
        is_ours[is_ours] = np.frombuffer(self._marks, np.int64)[rows[is_ours]] == marks
        self._state[rows[is_ours]] = states[is_ours]
        # Another input's caption needs no more, unless its id may be stored otherwise.
        return [
            place
            for place in np.flatnonzero(~is_ours).tolist()
            if rows[place] >= 0
            or states[place] == _PENDING
            or may_hold_credentials(lines[place].id)
        ]

    def tick(self, record: Record) -> None:
        found = self._clips.find(record.id)
        if found is None or self._state[found[0]] > _FAULTY:
            return
        if record.caption or (record.error is None and record.settings):
            is_cut = record.finish_reason == "length"
            self._state[found[0]] = _CUT_SHORT if is_cut else _CAPTIONED
            return
        self._state[found[0]] = _FAILED
        error = record.error or "The model's answer is empty"
        cause = _URL_OR_NUMBER.sub("…", error.partition("\n")[0])[:200]
        self._causes[cause] += 1
        example = record.path or record.id
        self._examples[cause] = min(example, self._examples.get(cause, example))

    def is_pending(self, id_: str) -> bool:
        found = self._clips.find(id_)
        return found is not None and self._state[found[0]] <= _FAULTY

    def _rows(self, state: int) -> Rows:
        return np.flatnonzero(self._state == state)

    def clips(self) -> Iterator[Clip]:
        return (self._clips[row] for row in np.flatnonzero(self._state != _DROPPED))

    def pending(self) -> Iterator[Clip]:
        """The clips that remain and can be asked about."""
        rows = self._rows(_PENDING)
        return (self._clips[row] for row in rows if self._state[row] == _PENDING)

    def faulty(self) -> Iterator[Clip]:
        """Those that remain, but whose rows are at fault."""
        return (self._clips[row] for row in self._rows(_FAULTY))

    def spread(self, count: int, after: Clip) -> list[Clip]:
        """Pending clips at even steps, from the one behind `after` to the last."""
        rows, found = self._rows(_PENDING), self._clips.find(after.id)
        assert found is not None
        rows = rows[rows > found[0]]
        places = np.linspace(len(rows) - 1, 0, min(count, len(rows)), dtype=int)
        return [self._clips[row] for row in rows[places]]

    def _count(self, *states: int) -> int:
        return sum(int(np.count_nonzero(self._state == state)) for state in states)

    def counts(self) -> tuple[int, int, int]:
        """How many clips are captioned, failed and pending."""
        captioned = self._count(_CAPTIONED, _CUT_SHORT)
        return captioned, self._count(_FAILED), self._count(_PENDING, _FAULTY)

    def cut_short(self) -> int:
        """How many of the captions ended at the limit on tokens."""
        return self._count(_CUT_SHORT)

    def causes(self) -> Iterator[Cause]:
        """The commonest first."""
        ranked = sorted(self._causes.items(), key=lambda item: (-item[1], item[0]))
        return (Cause(text, clips, self._examples[text]) for text, clips in ranked)


def known_without_credentials(clip: Clip, stored_path: str | None = None) -> Clip:
    """Take them out of a new clip's ids, which are often its path."""
    is_path = clip.id == clip.path
    clip.id = stored_path if is_path and stored_path else without_credentials(clip.id)
    clip.source_id = clip.source_id and without_credentials(clip.source_id)
    return clip


def _own_id(clip: Clip) -> str:
    """Its id, with whatever may tell it from another clip that has the same."""
    if clip.fault:
        return f"{clip.id} ({clip.fault})"
    if clip.start is not None and clip.id == clip.source_id:
        return piece_id(clip)
    if clip.id == without_credentials(clip.path):
        return without_credentials(clip.path, keep_apart=True)
    return clip.id


def _check_same(clip: Clip, repeat: Clip) -> None:
    paths = [without_credentials(c.path, keep_apart=True) for c in (clip, repeat)]
    if paths[0] != paths[1]:
        raise CaptionError(f"{paths[0]} and {paths[1]} both have the id {clip.id!r}")
    if fragment(clip) != fragment(repeat):
        raise CaptionError(f"Two stretches of {paths[0]} have the id {clip.id!r}")
    if clip.prompt != repeat.prompt:
        raise CaptionError(
            f"{paths[0]} is listed with two prompts. Give each row its own id"
        )
