# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a bucket holds of an output, and the writes that never lose any of it.

Nothing can be appended to an object, so a run sends its new lines as small objects,
OUT.parts/OFFSET.GENERATION. The generation names the version of OUT that they follow.
The output is OUT, and then each part that begins where the text so far ends.

- A part is only ever created, so of two runs that go on from one text, one fails.
- OUT is only replaced if it is still the one that was read.
- A part is only deleted once OUT holds its lines.

A part may still arrive just as another run replaces OUT. Such a stray follows no text,
but it stays until a later run has taken its lines.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import regex as re
from obstore.exceptions import AlreadyExistsError, PreconditionError

from ..job import CaptionError
from ..job.file_version import short_digest
from ..job.progress import progress_bar
from ..storage.buckets import Bucket, BucketDown, Missing

if TYPE_CHECKING:
    from obstore import ObjectMeta

# Earlier releases wrote no generation.
_PART = re.compile(r"\d{15}(\.[0-9a-f]{16})?")
_CHUNK_BYTES = 16 << 20
# A write with a condition is one request, and S3 and Azure take 5 GB in one.
_MOST_CONDITIONAL_BYTES = 4 << 30


class Overtaken(CaptionError):
    """Another run has written to the output since this one read it."""


class StoredOutput:
    """The output in its bucket, as far as this process has seen."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self._key = bucket, bucket.key
        self._meta: ObjectMeta | None = None
        self.size = 0
        self.parts: list[str] = []
        """The names of those that follow OUT."""
        self.strays: list[str] = []

    def _path(self, part: str) -> str:
        return f"{self._key}.parts/{part}"

    def _next_part(self) -> str:
        meta = self._meta
        assert meta is not None
        # The time is there because S3's ETag comes back when the same text does.
        version = f"{meta['e_tag']} {meta['last_modified'].timestamp():.0f}"
        return f"{self.size:015}.{short_digest(version.encode())}"

    def _overtaken(self) -> Overtaken:
        return Overtaken(f"Another run is writing to {self._bucket.url}")

    def _part(self, name: str) -> bytes:
        return bytes(self._bucket.store.get(self._path(name)).bytes())

    def _chunks(self, meta: "ObjectMeta") -> Iterator[bytes]:
        """OUT in this version. Each request is short, and can be repeated."""

        def get(start: int) -> bytes:
            stop = min(start + _CHUNK_BYTES, meta["size"])
            options: Any = {"range": (start, stop), "if_match": meta["e_tag"]}
            try:
                return bytes(self._bucket.store.get(self._key, options=options).bytes())
            except PreconditionError:
                raise self._overtaken() from None

        with progress_bar("Fetching the output", "B", meta["size"]) as bar:
            for start in range(0, meta["size"], _CHUNK_BYTES):
                yield (chunk := self._bucket.ask(partial(get, start)))
                bar.update(len(chunk))

    def fetch(self, file: BinaryIO, keep_stray: Callable[[str, bytes], None]) -> bool:
        """Copy the output to `file`. Returns False if there is no OUT."""

        def listed() -> list[str]:
            items = self._bucket.store.list(f"{self._key}.parts").collect()
            names = (item["path"].removeprefix(self._path("")) for item in items)
            return sorted(filter(_PART.fullmatch, names))

        while True:
            # In this order, a part that is joined meanwhile is seen in one or both.
            names, self._meta = self._bucket.ask(listed), self._bucket.head()
            self.parts, self.strays = [], []
            file.truncate(0)
            if self._meta is None:
                self.strays = names
                return False
            with suppress(Missing, Overtaken):
                file.writelines(self._chunks(self._meta))
                self.size = self._meta["size"]
                for name in names:
                    lines = self._bucket.ask(partial(self._part, name))
                    if name in (self._next_part(), f"{self.size:015}"):
                        self.parts.append(name)
                        self.size += file.write(lines)
                    else:
                        self.strays.append(name)
                        keep_stray(name, lines)
                file.flush()
                return True

    def create(self) -> None:
        """Begin an output where `fetch` found none. Its user has deleted it, if any."""
        self.drop(self.strays)

        def put() -> None:
            # If another run was quicker, or a reply was lost, there is one now too.
            with suppress(AlreadyExistsError, PreconditionError):
                self._bucket.store.put(self._key, b"", mode="create")

        self._bucket.ask(put)

    def _check(self) -> None:
        assert self._meta is not None
        if self._bucket.store.head(self._key)["e_tag"] != self._meta["e_tag"]:
            raise self._overtaken()

    def _conflict(self) -> BucketDown:
        """S3 may refuse a write for the sake of another that then does not land."""
        return BucketDown(f"Cannot write {self._bucket.url}: the writes conflict")

    def append(self, lines: bytes) -> None:
        name, store = self._next_part(), self._bucket.store_for(len(lines))

        def put() -> None:
            self._check()
            try:
                store.put(self._path(name), lines, mode="create")
            except (AlreadyExistsError, PreconditionError):
                try:
                    # They are this run's own if only the reply was lost.
                    if self._part(name) != lines:
                        raise self._overtaken() from None
                except FileNotFoundError:
                    raise self._conflict() from None

        self._bucket.ask(put)
        self.parts.append(name)
        self.size += len(lines)

    def replace(self, content: Path) -> None:
        """Make that file the whole output, and then delete the parts."""
        assert self._meta is not None
        size = content.stat().st_size
        old: Any = {"e_tag": self._meta["e_tag"]}
        # Google's condition is on this.
        if version := self._meta["version"]:
            old["version"] = version

        def checked_chunks() -> Iterator[bytes]:
            with content.open("rb") as file:
                yield from iter(partial(file.read, _CHUNK_BYTES), b"")
            # obstore takes no request from a thread in which it waits for one.
            with ThreadPoolExecutor(1) as other:
                other.submit(self._check).result()

        def put() -> str | None:
            """Returns the new ETag, or None if OUT is no longer the old one."""
            try:
                # Some stores ignore the condition.
                self._check()
                if size > _MOST_CONDITIONAL_BYTES:
                    return self._bucket.store.put(self._key, checked_chunks())["e_tag"]
                store = self._bucket.store_for(size)
                return store.put(self._key, content, mode=old)["e_tag"]
            except Overtaken:
                return None
            except (AlreadyExistsError, PreconditionError):
                with suppress(Overtaken):
                    self._check()
                    raise self._conflict() from None
                return None

        tag, meta = self._bucket.ask(put), self._bucket.head()
        if meta is None or (tag is None and not self._holds(meta, content)):
            raise self._overtaken()
        meta["e_tag"] = tag or meta["e_tag"]
        self._meta, self.size = meta, size
        self.drop(self.parts)

    def _holds(self, meta: "ObjectMeta", content: Path) -> bool:
        """Whether OUT is this run's own write, whose reply was lost."""
        with content.open("rb") as file:
            return meta["size"] == content.stat().st_size and all(
                chunk == file.read(len(chunk)) for chunk in self._chunks(meta)
            )

    def drop(self, names: list[str]) -> None:
        """Delete these parts, and empty the list."""

        def delete(paths: list[str]) -> None:
            with suppress(FileNotFoundError):
                self._bucket.store.delete(paths)

        if names:
            self._bucket.ask(partial(delete, list(map(self._path, names))))
        names.clear()
