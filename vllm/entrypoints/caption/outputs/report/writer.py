# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A page for checking an output: counts, timelines, and captions beside frames.

It needs no other file.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import count
from typing import BinaryIO

import jinja2
import pybase64 as base64

from ...job.clip import Clip
from ...job.progress import progress_bar
from ...job.record import Record
from ...job.sampling import Reservoir
from ...job.time_ranges import with_range
from ...storage.bucket_paths import Target
from ...storage.files import writing
from ...storage.shards import Members
from .page import PAGE, SCRIPT
from .tallies import Label, LabelCounts, Recordings, end_of, labels_of
from .thumbnails import Thumbnails, thumbnails

_VALUES_SHOWN = 50


@dataclass(frozen=True)
class _Field:
    name: str
    values: list[tuple[str, int]]
    note: str = ""


def _field(name: str, counts: Counter[str]) -> _Field:
    if not counts:
        return _Field(name, [], "It has too many different values to count.")
    values = counts.most_common(_VALUES_SHOWN)
    if not (others := len(counts) - len(values)):
        return _Field(name, values)
    if values[0][1] == 1:
        return _Field(name, [], f"All its {len(counts)} values differ.")
    return _Field(name, values, f"{others} more values are no commoner than these.")


def _for_rare_labels(
    sample: list[Record], examples: dict[Label, Record], most: int
) -> list[Record]:
    """More captions, so that ticking a label that the sample lacks shows something."""
    covered, more = {x for record in sample for x in labels_of(record)}, list[Record]()
    for label, record in examples.items():
        if label not in covered and record.caption and len(more) < most:
            covered.update(labels_of(record))
            more.append(record)
    return more


def _clock(seconds: float, digits: int = 1) -> str:
    minutes, rest = divmod(round(seconds, digits), 60)
    hours, minutes = divmod(int(minutes), 60)
    start = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{start}:{rest:0{digits + 3}.{digits}f}".rstrip("0").rstrip(".")


def _text(record: Record) -> str:
    if record.labels is None:
        return record.caption or record.error or "The model's answer is empty"
    return json.dumps(record.labels, indent=2, ensure_ascii=False)


def _facts(record: Record) -> str:
    facts = (
        record.timestamps and f"{len(record.timestamps)} frames",
        record.decoder,
        record.prompt_tokens
        and f"{record.prompt_tokens} tokens in, {record.completion_tokens} out",
        record.finish_reason == "length" and "cut short by --max-tokens",
        *(warning.get("message") for warning in record.warnings or ()),
    )
    return " · ".join(str(fact) for fact in facts if fact)


def _clip_of(record: Record) -> Clip:
    """Its file as the line names it, which may be some bytes of another."""
    with suppress(ValueError):
        return with_range(Clip(record.id, record.path))
    return Clip(record.id, record.path)


def _pictures(
    records: list[Record], locate: Callable[[Record], Clip | None], most: int
) -> list[Thumbnails]:
    members = Members()
    clips = [members.locate(locate(r) or _clip_of(r)) for r in records]
    pool = ThreadPoolExecutor(4)
    try:
        made = pool.map(thumbnails, records, clips, [most] * len(records))
        return list(progress_bar("Making thumbnails", " clips", len(records), made))
    finally:
        pool.shutdown(cancel_futures=True)


def write_report(
    page: Target,
    title: str,
    records: Iterable[Record],
    size: int,
    locate: Callable[[Record], Clip | None] = lambda _: None,
    frames: int = 16,
    open_page: Callable[[Target], AbstractContextManager[BinaryIO]] = writing,
) -> None:
    """Show `size` random captions, and as many failures. `locate` finds their clips."""
    captioned, failed = Reservoir[Record](size), Reservoir[Record](size)
    counts, recordings, prompt = LabelCounts(_VALUES_SHOWN), Recordings(), None
    for record in records:
        (captioned if record.caption else failed).offer(record)
        counts.add(record)
        recordings.add(record)
        if record.caption and record.prompt_source == "command" and not record.question:
            prompt = record.prompt
    fields = [_field(*item) for item in counts.counts.items()]
    listed = [(field.name, value) for field in fields for value, _ in field.values]
    numbers = {label: str(number) for number, label in enumerate(listed)}
    examples = {x: counts.examples[x] for x in listed if x in counts.examples}
    shown = captioned.items + _for_rare_labels(captioned.items, examples, size)
    for sample in (shown, failed.items):
        sample.sort(key=lambda record: (record.path, record.start or 0, record.id))

    def marks(record: Record) -> str:
        return " ".join(filter(None, map(numbers.get, labels_of(record))))

    anchors = defaultdict[str, int](count().__next__)
    digest = hashlib.sha256(SCRIPT.encode()).digest()
    html = jinja2.Template(PAGE, autoescape=True, trim_blocks=True).render(
        title=title,
        prompt=prompt,
        captioned=captioned,
        failed=failed,
        rows=list(zip(shown, _pictures(shown, locate, frames))),
        fields=fields,
        has_more_fields=counts.has_more_fields,
        numbers=numbers,
        recordings=recordings.in_several_pieces(),
        has_all_recordings=recordings.are_all,
        script=SCRIPT,
        script_digest=base64.b64encode(digest).decode(),
        anchor=lambda record: f"line-{anchors[record.id]}",
        clock=_clock,
        end_of=end_of,
        facts=_facts,
        marks=marks,
        text=_text,
    )
    with open_page(page) as file:
        file.write(html.encode(errors="replace"))
