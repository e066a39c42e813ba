# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output in object storage, where nothing can be appended to.

A run writes to a local copy, and sends its new lines as the objects OUT.parts/OFFSET.
The output is OUT, and then each part that begins where the text so far ends. At its
end a run replaces OUT with the whole, and only then deletes the parts. So a crash at
any moment leaves every line that was sent, once.
"""

import os
import tempfile
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from obstore.exceptions import AlreadyExistsError

from ..job import CaptionError
from ..job.progress import progress_bar
from ..job.record import Record
from ..storage.buckets import BucketPath, is_object, reaching
from ..storage.files import why_unreadable
from .jsonl import Output, OutputReader

_SECONDS_BETWEEN_PARTS = 10.0


def _part(key: str, offset: int) -> str:
    return f"{key}.parts/{offset:015}"


class _Overtaken(CaptionError):
    pass


class _Stored:
    """What the bucket holds, as far as this process has seen."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.size = 0
        self._version: str | None = None
        with reaching(url) as (store, key):
            names = (
                item["path"] for page in store.list(f"{key}.parts") for item in page
            )
            ends = (name.rpartition("/")[2] for name in names)
            self.parts = {
                int(end) for end in ends if len(end) == 15 and end.isdecimal()
            }
            """Their offsets."""

    def chunks(self) -> Iterator[bytes]:
        with reaching(self._url) as (store, key):
            whole = store.get(key)
            self._version = whole.meta["e_tag"]
            with progress_bar("Fetching the output", "B", whole.meta["size"]) as bar:
                for chunk in whole.stream():
                    self.size += len(chunk)
                    bar.update(len(chunk))
                    yield bytes(chunk)
            for offset in sorted(self.parts):
                if offset == self.size:
                    part = bytes(store.get(_part(key, offset)).bytes())
                    self.size += len(part)
                    yield part

    @contextmanager
    def _writing(self) -> Iterator[tuple[Any, str]]:
        """A bucket has no locks. Of two runs, the one that comes second stops."""
        with reaching(self._url, "write") as (store, key):
            with suppress(AlreadyExistsError):
                if self._version is None or store.head(key)["e_tag"] == self._version:
                    yield store, key
                    return
            raise _Overtaken(f"Another run is writing to {self._url}")

    def append(self, lines: bytes) -> None:
        with self._writing() as (store, key):
            store.put(_part(key, self.size), lines, mode="create")
        self.parts.add(self.size)
        self.size += len(lines)

    def replace(self, content: Any, size: int) -> None:
        """Parts that lie beyond `size` must be gone, or a crash would join them on."""
        with self._writing() as (store, key):
            self._version, self.size = store.put(key, content)["e_tag"], size
        self.drop_parts()

    def drop_parts(self) -> None:
        with reaching(self._url, "write") as (store, key):
            if self.parts:
                store.delete([_part(key, offset) for offset in self.parts])
        self.parts.clear()


@contextmanager
def reading(place: BucketPath) -> Iterator[OutputReader]:
    with tempfile.TemporaryFile() as file:
        try:
            file.writelines(_Stored(place.url).chunks())
            file.flush()
        except OSError as error:
            raise CaptionError(
                f"Cannot copy {place}: {why_unreadable(error)}"
            ) from None
        yield OutputReader(place.url, cast(Any, file))


class BucketOutput(Output):
    def __init__(self, place: BucketPath) -> None:
        super().__init__(place.local, place.url)
        try:
            self._stored = _Stored(place.url)
            with self._explaining():
                self._fetch(is_object(place.url))
        except BaseException:
            self._file.close()
            raise
        self._whole = self._stored.size
        """Up to here, the copy is known to end in a whole line."""
        self._is_ours = False
        """Whether the job has accepted what the output holds."""
        self._failure: CaptionError | None = None
        self._sending, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def _fetch(self, exists: bool) -> None:
        """Lines that a killed run did not send stay, if all before them is the same."""
        if not exists:
            self._file.truncate(0)
            self._stored.drop_parts()
            self._stored.replace(b"", 0)
            return
        offset = 0
        with open(self._file.fileno(), "ab", closefd=False) as copy:
            for chunk in self._stored.chunks():
                if os.pread(copy.fileno(), len(chunk), offset) != chunk:
                    copy.truncate(offset)
                    copy.write(chunk)
                    copy.flush()
                offset += len(chunk)

    def _keep_sending(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_PARTS):
            try:
                with self._sending, self._explaining():
                    start = self._stored.size
                    if self._whole > start and not self._closed.is_set():
                        size = self._whole - start
                        self._stored.append(os.pread(self._file.fileno(), size, start))
            except CaptionError as error:
                self._failure = error
                return

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _send_all(self) -> None:
        self._whole = self._size()
        self._stored.replace(self._real, self._whole)

    def mend(self) -> None:
        with self._sending:
            super().mend()
            self._whole = self._size()
            if self._whole < self._stored.size:
                self._send_all()
        self._is_ours = True

    def remove(self, numbers: Container[int]) -> None:
        with self._sending:
            if self._stored.parts:
                self._send_all()
            super().remove(numbers)
            self._send_all()

    def append(self, record: Record) -> None:
        super().append(record)
        self._whole = self._size()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closed.set()
        try:
            with self._sending:
                if isinstance(self._failure, _Overtaken):
                    raise self._failure
                is_sent = self._size() == self._stored.size
                if self._is_ours and (self._stored.parts or not is_sent):
                    self._send_all()
                if self._is_ours or is_sent:
                    self._real.unlink()
        except CaptionError as error:
            raise CaptionError(
                f"{error}\nThis run's lines are in {self._real}"
            ) from None
        finally:
            super().close()
