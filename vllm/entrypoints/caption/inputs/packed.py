# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Manifests that are not plain text: Parquet, and compressed files."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from typing import IO, Any

from ..job import CaptionError
from ..job.clip import BATCH
from .tables import Block


def _from_zstd(data: bytes) -> bytes:
    import pyarrow

    return pyarrow.input_stream(pyarrow.py_buffer(data), "zstd").read()


DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".bz2": bz2.decompress,
    ".gz": gzip.decompress,
    ".xz": lzma.decompress,
    ".zst": _from_zstd,
}


def decompressed(name: str, suffix: str, data: bytes) -> bytes:
    try:
        return DECOMPRESSORS[suffix](data)
    except (EOFError, OSError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise CaptionError(f"{name} cannot be decompressed: {error}") from None


def _in_microseconds(kind: Any) -> Any:
    """The Arrow type with no nanoseconds in it, which Python's times do not have."""
    import pyarrow
    from pyarrow import types

    if getattr(kind, "unit", None) == "ns":
        if types.is_timestamp(kind):
            return pyarrow.timestamp("us", kind.tz)
        return (pyarrow.duration if types.is_duration(kind) else pyarrow.time64)("us")
    if types.is_struct(kind):
        return pyarrow.struct([(f.name, _in_microseconds(f.type)) for f in kind])
    if types.is_map(kind):
        return pyarrow.map_(*map(_in_microseconds, (kind.key_type, kind.item_type)))
    if (inner := getattr(kind, "value_type", None)) is None:
        return kind
    if (coarser := _in_microseconds(inner)) == inner:
        return kind
    return coarser if types.is_dictionary(kind) else pyarrow.large_list(coarser)


def _cells(column: Any) -> list[Any]:
    if (kind := _in_microseconds(column.type)) != column.type:
        column = column.cast(kind, safe=False)
    try:
        return column.to_pylist()
    except OverflowError:
        # Databases write "never" as a year that Python does not have.
        return column.cast("string").to_pylist()


def parquet_blocks(
    name: str,
    file: IO[bytes],
    is_read: Callable[[str], bool],
    only: Container[int] | None = None,
    is_read_as_list: Callable[[str], bool] = lambda _: False,
) -> Iterator[Block]:
    """A Parquet file's rows, or `only` those with these numbers.

    Unread columns, which may be huge, stay on the disk. One that `is_read_as_list` is
    read unless its type shows that it holds numbers or times.
    """
    import pyarrow
    import pyarrow.parquet

    try:
        # A thread of its own that still holds the file would abort Python at its exit.
        table = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        names = tuple(table.schema_arrow.names)
        wanted, first = [], 1
        for field in table.schema_arrow:
            may_list = not pyarrow.types.is_primitive(field.type)
            if is_read(field.name) or (may_list and is_read_as_list(field.name)):
                wanted.append(field.name)
        for batch in table.iter_batches(BATCH, columns=wanted, use_threads=False):
            numbers: Sequence[int] = range(first, first + len(batch))
            first += len(batch)
            if only is not None:
                batch = batch.filter([number in only for number in numbers])
                numbers = [number for number in numbers if number in only]
            read = dict(zip(batch.schema.names, batch.columns))
            columns = [_cells(read[name]) if name in read else () for name in names]
            if numbers:
                yield Block(numbers, names, columns)
    except pyarrow.ArrowException as error:
        raise CaptionError(f"{name} cannot be read as Parquet: {error}") from None
