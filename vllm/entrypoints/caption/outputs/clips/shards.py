# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write samples as WebDataset shards, which a later run goes on from.

Each shard begins with a comment that lists its samples, so a run learns what is there
from a few bytes. Shards that are right stay. From the first that is not, they are
packed again with the clips that they hold, and the new samples follow.
"""

import io
import json
import math
import shutil
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import msgspec
import regex as re

from ...job import CaptionError
from ...job.file_version import short_digest
from ...storage.bucket_paths import Target
from ...storage.files import open_file, why_unreadable
from ..exports.written import WrittenFiles, opened
from .places import delete, sizes_in
from .samples import Made, Sample, Samples

if TYPE_CHECKING:
    from .workshop import Workshop

_MOST_BYTES = 1 << 30


class _Contents(msgspec.Struct):
    """A shard's comment."""

    vllm_caption_shard: int
    """The version of this format."""

    samples: dict[str, str]
    """For each key, a digest of the sample's texts."""

    size: int
    """The bytes of all members, with their headers."""


class _Shard(NamedTuple):
    contents: _Contents
    is_intact: bool

    def has_only(self, keys: Container[str], samples: Samples) -> bool:
        """Whether each of its samples has one of these keys, and is up to date."""
        listed = self.contents.samples.items()
        return all(key in keys and _digest(samples[key]) == was for key, was in listed)


def _texts(sample: Sample) -> dict[str, bytes]:
    fields = sample.fields
    texts = {"json": json.dumps(fields, ensure_ascii=False)}
    texts |= {"txt": fields["caption"]} if "caption" in fields else {}
    return {ending: text.encode(errors="replace") for ending, text in texts.items()}


def _digest(sample: Sample) -> str:
    return short_digest(*_texts(sample).values())


def _padded(size: int, unit: int = tarfile.BLOCKSIZE) -> int:
    return size + -size % unit


def _stored_size(size: int) -> int:
    return tarfile.BLOCKSIZE + _padded(size)


def _size(file: Path) -> int:
    return file.stat().st_size


def _read(place: Target, size: int) -> _Shard | None:
    """None for a file that this command has not written."""
    try:
        with open_file(str(place)) as file, tarfile.open(None, "r:", file) as tar:
            comment, start = tar.pax_headers["comment"], next(iter(tar)).offset_data
        contents = msgspec.json.decode(comment, type=_Contents)
    except (tarfile.TarError, KeyError, StopIteration, ValueError):
        return None
    except OSError as error:
        raise CaptionError(f"Cannot read {place}: {why_unreadable(error)}") from None
    # Two blocks of zeros end an archive, and `start` lies behind one member's header.
    end = _padded(start + contents.size + tarfile.BLOCKSIZE, tarfile.RECORDSIZE)
    return _Shard(contents, end == size)


def _is_as_listed(tar: tarfile.TarFile, contents: _Contents) -> bool:
    """False if someone has added a member, or edited a text."""
    texts = defaultdict(list)
    for member in tar:
        if not member.name.endswith(".mp4") and (file := tar.extractfile(member)):
            texts[member.name.partition(".")[0]].append(file.read())
    digests = {key: short_digest(*own) for key, own in texts.items()}
    size = sum(_stored_size(member.size) for member in tar)
    return (digests, size) == (contents.samples, contents.size)


class Shards:
    def __init__(
        self, folder: Target, pattern: str, most: int, written: WrittenFiles
    ) -> None:
        """`pattern` is like `shard-%05d.tar`. A shard has `most` samples at most."""
        self._folder, self._pattern = folder, pattern
        self._most, self._written = most, written

    def _place(self, number: int) -> Target:
        return self._folder / (self._pattern % number)

    def check(self, samples: Samples) -> dict[int, _Shard]:
        """The shards by number. Raises `CaptionError` if one is not the output's."""
        before, after = map(re.escape, re.split(r"%\d*d", self._pattern))
        shards = {}
        for name, size in sizes_in(self._folder).items():
            found = re.fullmatch(rf"{before}([0-9]+){after}", name)
            if not found or self._pattern % (number := int(found[1])) != name:
                continue
            shard = _read(place := self._place(number), size)
            # Another machine may have written it, and then it is on no list.
            if not (shard and shard.is_intact and shard.has_only(samples, samples)):
                self._written.check(place)
            if shard:
                shards[number] = shard
        return dict(sorted(shards.items()))

    def _unpack(self, number: int, shard: _Shard, clips: dict[str, Path]) -> None:
        """Copy these members out, after which it may be replaced."""
        with opened(place := self._place(number)) as file:
            assert file is not None
            try:
                with tarfile.open(None, "r:", file) as tar:
                    if _is_as_listed(tar, shard.contents):
                        self._written.note(file)
                    else:
                        self._written.check(place)
                    for name, path in clips.items():
                        with path.open("wb") as clip:
                            shutil.copyfileobj(cast(Any, tar.extractfile(name)), clip)
            except (tarfile.TarError, KeyError, OSError) as error:
                raise CaptionError(
                    f"Cannot read {place}: {why_unreadable(error)}"
                ) from None

    def _write(self, number: int, batch: list[Made]) -> None:
        members: dict[str, Path | bytes] = {
            f"{made.sample.key}.{ending}": data
            for made in batch
            for ending, data in (made.files | _texts(made.sample)).items()
        }
        sizes = [len(d) if isinstance(d, bytes) else _size(d) for d in members.values()]
        digests = {made.sample.key: _digest(made.sample) for made in batch}
        contents = _Contents(1, digests, sum(map(_stored_size, sizes)))
        comment = {"comment": msgspec.json.encode(contents).decode()}
        with (
            self._written.writing(self._place(number)) as file,
            tarfile.open(None, "w", file, pax_headers=comment) as tar,
        ):
            for (name, data), size in zip(members.items(), sizes):
                member = tarfile.TarInfo(name)
                member.size = size
                if isinstance(data, bytes):
                    tar.addfile(member, io.BytesIO(data))
                else:
                    with data.open("rb") as clip:
                        tar.addfile(member, clip)
                    data.unlink()

    def write(self, samples: Samples, keys: Sequence[str], workshop: "Workshop") -> int:
        """Returns how many samples the shards then have."""
        old, left, number = self.check(samples), dict.fromkeys(keys), 0
        while number in old and old[number].has_only(left, samples):
            for key in old.pop(number).contents.samples:
                del left[key]
            number += 1
        count, batch, size = len(keys) - len(left), list[Made](), 0

        def old_then_new(folder: Path) -> Iterator[tuple[float, Made]]:
            """Each sample that is left, after the number of the shard that had it."""
            for origin, shard in old.items():
                kept = [samples[key] for key in shard.contents.samples if key in left]
                found = [Made(sample, sample.files_in(folder)) for sample in kept]
                clips = {f.name: f for made in found for f in made.files.values()}
                self._unpack(origin, shard, clips)
                for made in found:
                    del left[made.sample.key]
                    yield origin, made
            yield from ((math.inf, m) for m in workshop.make(samples, list(left)))

        with tempfile.TemporaryDirectory() as folder:
            for origin, made in old_then_new(Path(folder)):
                is_full = len(batch) >= self._most or size >= _MOST_BYTES
                # A shard is replaced only when its samples are all in it, or earlier.
                if is_full and origin > number:
                    self._write(number, batch)
                    number, batch, size = number + 1, [], 0
                batch.append(made)
                count, size = count + 1, size + sum(map(_size, made.files.values()))
            if batch:
                self._write(number, batch)
                number += 1
        for surplus in (n for n in old if n >= number and count):
            delete(self._place(surplus))
        return count
