# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which clips remain. It is kept on disk, so memory does not grow with the job."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from vllm.utils.url_secrets import without_secrets

from .identity import may_have_moved, without_credentials
from .job import CaptionError, Clip, Job
from .output import Output
from .record import Record, schema_digest

_SCHEMA = """
CREATE TABLE clips (
    id TEXT UNIQUE NOT NULL, path TEXT NOT NULL, prompt TEXT,
    done INTEGER NOT NULL DEFAULT 0, cause TEXT
)
"""
_URL_OR_NUMBER = re.compile(r"\w+://\S+|(?<!HTTP )(?<![\w=.-])\d+([.,x]\d+)*\b")


@dataclass(frozen=True)
class Cause:
    text: str
    clips: int
    example: str


def _cause(record: Record) -> str | None:
    """An error without what differs from clip to clip."""
    if record.error is None:
        return None
    return _URL_OR_NUMBER.sub("…", record.error.partition("\n")[0])[:200]


class Ledger:
    def __init__(self, clips: Iterable[Clip]) -> None:
        # SQLite gives an empty name a temporary file, which it unlinks at once.
        self._db = sqlite3.connect("")
        self._db.execute(_SCHEMA)
        self._shared: set[str] = set()
        """The ids that several URLs would have, were it not for their tokens."""
        for clip in clips:
            self._add(replace(clip, id=self._id_for(clip.id)))

    def _id_for(self, given: str) -> str:
        id_ = without_credentials(given)
        apart = without_credentials(given, keep_apart=True)
        if id_ != apart and (other := self._get(id_)):
            its_own = without_credentials(other.path, keep_apart=True)
            if its_own != apart and id_ == without_credentials(other.path):
                self._shared.add(id_)
                self._db.execute("UPDATE clips SET id = ? WHERE id = ?", (its_own, id_))
        return apart if id_ in self._shared else id_

    def _add(self, clip: Clip) -> None:
        added = self._db.execute(
            "INSERT OR IGNORE INTO clips (id, path, prompt) VALUES (?, ?, ?)",
            (clip.id, clip.path, clip.prompt),
        )
        if added.rowcount or (other := self._get(clip.id)) is None:
            return
        paths = [without_credentials(c.path, keep_apart=True) for c in (other, clip)]
        if paths[0] != paths[1]:
            raise CaptionError(
                f"{paths[0]} and {paths[1]} both have the id {clip.id!r}"
            )
        if other.prompt != clip.prompt:
            raise CaptionError(
                f"{paths[0]} is listed with two prompts. Give each row its own id"
            )

    def close(self) -> None:
        self._db.close()

    def _get(self, id_: str) -> Clip | None:
        query = "SELECT id, path, prompt FROM clips WHERE id = ?"
        row = self._db.execute(query, (id_,)).fetchone()
        return Clip(*row) if row else None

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

    def locate(self, record: Record) -> str:
        """Where the record's clip can be read now."""
        return (self._get(record.id) or record).path

    def _conflict(self, job: Job, record: Record) -> str | None:
        """Why `job` could not have written `record`."""
        clip = self._get(record.id)
        if record.model != job.model:
            return f"the model {record.model}, not {job.model}"
        if record.schema_sha256 != schema_digest(job.json_schema):
            return "another --json-schema"
        path = without_credentials(clip.path) if clip else record.path
        if path != record.path and not may_have_moved(record.path, path):
            return f"{record.path} under the id {record.id!r}, not {path}"
        prompt = job.prompt_for(clip) if clip else job.prompt
        if record.prompt != prompt and (clip or record.prompt_source == "command"):
            return f"the prompt {record.prompt!r}, not {prompt!r}"
        return None

    def resume(self, job: Job, output: Output, retry_failed: bool) -> None:
        """Tick off what `output` holds, and clear the failures to be tried again.

        A failure under other settings says nothing about these, so it always is.
        """

        def is_retried(record: Record) -> bool:
            if record.error is None or self._get(record.id) is None:
                return False
            return retry_failed or self._conflict(job, record) is not None

        has_retries = False
        for record in map(self.as_current, output.records()):
            if record.error is None and (conflict := self._conflict(job, record)):
                raise CaptionError(
                    f"{output.path} holds results of {conflict}. Use another output"
                )
            if is_retried(record):
                has_retries = True
            else:
                self.tick(record)
        output.mend()
        if has_retries:
            output.remove(lambda record: is_retried(self.as_current(record)))

    def tick(self, record: Record) -> None:
        query = "UPDATE clips SET done = 1, cause = ? WHERE id = ?"
        self._db.execute(query, (_cause(record), record.id))

    def is_pending(self, id_: str) -> bool:
        query = "SELECT 1 FROM clips WHERE id = ? AND NOT done"
        return self._db.execute(query, (id_,)).fetchone() is not None

    def pending(self) -> Iterator[Clip]:
        query = (
            "SELECT rowid, id, path, prompt FROM clips "
            "WHERE rowid > ? AND NOT done ORDER BY rowid LIMIT 256"
        )
        last = 0
        while rows := self._db.execute(query, (last,)).fetchall():
            last = rows[-1][0]
            yield from (Clip(*row[1:]) for row in rows)

    def counts(self) -> tuple[int, int, int]:
        """How many clips are captioned, failed and pending."""
        query = "SELECT count(*), total(done), count(cause) FROM clips"
        clips, done, failed = map(int, self._db.execute(query).fetchone())
        return done - failed, failed, clips - done

    def causes(self) -> Iterator[Cause]:
        """The commonest first."""
        query = (
            "SELECT cause, count(*), min(path) FROM clips WHERE cause IS NOT NULL "
            "GROUP BY cause ORDER BY count(*) DESC, cause"
        )
        return (
            Cause(text, clips, without_credentials(path))
            for text, clips, path in self._db.execute(query)
        )
