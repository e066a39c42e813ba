# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output in object storage, which a run writes through a local copy.

Lines that never reached the output, because their run was killed or overtaken, are
kept beside the copy or as stray parts. The next run takes those that it lacks.
"""

import os
import tempfile
import threading
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, cast

from ..job import CaptionError
from ..job.progress import say
from ..job.record import Record
from ..storage.bucket_paths import BucketPath
from ..storage.buckets import Bucket, BucketDown
from ..storage.files import why_unreadable
from .briefs import Brief
from .bucket_parts import Overtaken, StoredOutput
from .jsonl import Output, OutputReader
from .leftovers import Leftovers

_SECONDS_BETWEEN_PARTS = 10.0
_MOST_PART_BYTES = 256 << 20


class _Fetched:
    """An output as it was fetched, with its stray parts in a temporary folder."""

    def __init__(self, bucket: Bucket) -> None:
        self.stored = StoredOutput(bucket)
        self.folder = tempfile.TemporaryDirectory()

    def into(self, descriptor: int) -> bool:
        """Copy it to a file that is open for appending. False if there is none."""
        with open(descriptor, "ab", closefd=False) as file:
            return self.stored.fetch(file, self._keep)

    def _keep(self, name: str, lines: bytes) -> None:
        self._file(name).write_bytes(lines)

    def _file(self, name: str) -> Path:
        return Path(self.folder.name, name)

    def strays(self) -> list[Path]:
        return list(map(self._file, self.stored.strays))


@contextmanager
def reading(place: BucketPath) -> Iterator[OutputReader]:
    """The output with its parts, while a run may still be writing it."""
    fetched = _Fetched(Bucket(place.url))
    with fetched.folder, tempfile.TemporaryFile("a+b") as file:
        output = OutputReader(place.url, cast(Any, file))
        try:
            if not fetched.into(file.fileno()):
                raise CaptionError(f"Cannot read {place}: there is no such object")
            if strays := fetched.strays():
                leftovers = Leftovers(output, lambda _: True)
                file.writelines(chain.from_iterable(map(leftovers.pick, strays)))
                file.flush()
        except OSError as error:
            cause = why_unreadable(error)
            raise CaptionError(f"Cannot copy {place}: {cause}") from None
        yield output


class BucketOutput(Output):
    """Sends its new lines every few seconds, and joins them to OUT when it closes."""

    def __init__(self, place: BucketPath) -> None:
        super().__init__(place.local, place.url)
        try:
            with self._explaining():
                self._bucket = Bucket(place.url, "write")
                self._fetched = _Fetched(self._bucket)
                self._stored = self._fetched.stored
                self._fetch()
        except BaseException:
            self._file.close()
            raise
        self._whole = self._stored.size
        """Up to here, the copy is known to end in a whole line."""
        self._taken: list[Path] = []
        """The leftovers that may be deleted once OUT holds the copy."""
        self._was_cut = False
        """Whether OUT ends in a torn line, which the copy no longer has."""
        self._is_ours = False
        """Whether the job has accepted what the output holds."""
        self._failure: CaptionError | None = None
        self._sending, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def _earlier_copies(self) -> list[Path]:
        return sorted(self._real.parent.glob("earlier-*"))

    def _fetch(self) -> None:
        if self._size():
            self._real.rename(self._real.with_name(f"earlier-{uuid.uuid4().hex}"))
            with self._file:
                new = self._lock(self._real)
            self._file = new
        while not self._fetched.into(self._file.fileno()):
            # To delete OUT is to start afresh.
            for copy in self._earlier_copies():
                copy.unlink()
            self._stored.create()

    def has_leftovers(self) -> bool:
        return any(chain(self._fetched.strays(), self._earlier_copies()))

    def recover(self, fits: Callable[[Brief], bool]) -> set[int]:
        strays = self._fetched.strays()
        if not (files := [*strays, *self._earlier_copies()]):
            return set()
        with self._explaining():
            self._mend_copy()
            leftovers = Leftovers(self, fits)
            for line in chain.from_iterable(map(leftovers.pick, files)):
                self._write(line)
        self._taken = [file for file in files if file not in leftovers.unfit]
        for file in sorted(leftovers.unfit):
            where = f"{self.path}.parts/{file.name}" if file in strays else file
            say(f"{where} has lines of another job, and is left as it is")
        return leftovers.outdone

    def _keep_sending(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_PARTS):
            try:
                self.send()
            except CaptionError as error:
                self._failure = error
                return

    def send(self) -> None:
        """Store the lines that are new, as a part."""
        with self._sending:
            if not self._closed.is_set():
                self._send_part()

    def _send_part(self) -> None:
        while (size := self._whole - self._stored.size) > 0:
            with self._explaining():
                wanted = min(size, _MOST_PART_BYTES)
                lines = os.pread(self._file.fileno(), wanted, self._stored.size)
            self._stored.append(lines[: lines.rfind(b"\n") + 1] or lines)

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _join(self) -> None:
        """Make OUT equal to the copy, and delete what it has made needless."""
        # As a part first, so that the lines are safe whoever replaces OUT.
        self._whole = self._size()
        self._send_part()
        if self._stored.parts:
            self._stored.replace(self._real)
        strays = self._fetched.strays()
        self._stored.drop([file.name for file in self._taken if file in strays])
        while self._taken:
            self._taken.pop().unlink(missing_ok=True)

    def _mend_copy(self) -> None:
        super().mend()
        self._was_cut |= self._size() < self._stored.size

    def mend(self) -> None:
        with self._sending:
            self._mend_copy()
            if self._was_cut:
                self._stored.replace(self._real)
            self._whole, self._is_ours, self._was_cut = self._size(), True, False

    def remove(self, unwanted: Container[int]) -> None:
        with self._sending:
            # Or after a crash, the lines would come back from the parts.
            self._join()
            self._is_ours = False
            super().remove(unwanted)
            self._whole = 0
            self._stored.replace(self._real)
            self._whole, self._is_ours = self._size(), True

    def append(self, record: Record) -> None:
        super().append(record)
        self._whole = self._size()
        if self._failure:
            raise self._failure

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After a signal, or one wait in vain, the bucket is not waited for.
        if kind is not None and issubclass(
            kind, BucketDown | KeyboardInterrupt | SystemExit
        ):
            self._bucket.hurry()
        self.close()

    def close(self) -> None:
        self._closed.set()
        try:
            with self._sending:
                if isinstance(self._failure, Overtaken):
                    raise self._failure
                if self._is_ours:
                    self._join()
                self._real.unlink()
        except CaptionError as error:
            raise CaptionError(
                f"{error}\nThis run's lines are in {self._real}, and the next run "
                "on this machine sends them"
            ) from None
        finally:
            self._fetched.folder.cleanup()
            super().close()
