# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Replace only the files that this command has written, and nobody has edited."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from ...job import CaptionError
from ...storage.bucket_paths import Target
from ...storage.buckets import Bucket
from ...storage.files import why_unreadable, writing


def _digest(file: IO[bytes]) -> str:
    return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


@contextmanager
def opened(target: Target) -> Iterator[IO[bytes] | None]:
    """What lies there now, or None if nothing would be lost with it."""
    try:
        if isinstance(target, Path):
            if not os.path.lexists(target) or (
                target.is_file() and not target.stat().st_size
            ):
                yield None
            elif not target.is_file():
                raise CaptionError(f"{target} exists, and is not a regular file")
            else:
                with target.open("rb") as file:
                    yield file
            return
        bucket = Bucket(target.url)
        if not ((meta := bucket.head()) and meta["size"]):
            yield None
            return
        with tempfile.TemporaryFile() as copy:

            def fetch() -> None:
                copy.seek(0)
                copy.truncate()
                copy.writelines(bucket.store_for(meta["size"]).get(bucket.key).stream())

            bucket.ask(fetch)
            copy.seek(0)
            yield copy
    except OSError as error:
        raise CaptionError(f"Cannot read {target}: {why_unreadable(error)}") from None


class WrittenFiles:
    """Knows an output's exports and reports by their digests, which `notes` lists."""

    def __init__(self, notes: Path) -> None:
        self._notes, self._digests = notes, set[str]()
        with suppress(OSError):
            self._digests = set(notes.read_text(errors="replace").split())

    def knows(self, file: IO[bytes]) -> bool:
        return _digest(file) in self._digests

    def note(self, file: IO[bytes]) -> None:
        """Let a file with these bytes be replaced, by later runs too."""
        file.seek(0)
        if (digest := _digest(file)) not in self._digests:
            self._digests.add(digest)
            # An output that can only be read may still be exported.
            with suppress(OSError):
                self._notes.parent.mkdir(parents=True, exist_ok=True)
                with self._notes.open("a") as notes:
                    notes.write(f"\n{digest}")

    def check(self, target: Target) -> None:
        """Raises `CaptionError` if `target` may not be replaced."""
        with opened(target) as file:
            if file and not self.knows(file):
                raise CaptionError(
                    f"{target} was not written from this output, or has been edited "
                    "since, so it is left as it is. Move it, or choose another name"
                )

    def writing(self, target: Target) -> AbstractContextManager[BinaryIO]:
        """Open a file that is to take the place of `target`, if it may be replaced."""

        def approve(copy: Path) -> None:
            self.check(target)
            with copy.open("rb") as file:
                self.note(file)

        return writing(target, approve)
