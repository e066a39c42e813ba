# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Manifests that are not plain text: Parquet, and compressed files."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO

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


def parquet_blocks(
    name: str, file: IO[bytes], is_read: Callable[[str], bool]
) -> Iterator[Block]:
    """A Parquet file's rows. Unread columns, which may be huge, stay on the disk."""
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file)
        names = tuple(table.schema_arrow.names)
        wanted, first = list(filter(is_read, names)), 1
        for batch in table.iter_batches(BATCH, columns=wanted, use_threads=False):
            read = dict(zip(batch.schema.names, batch.columns))
            columns = [read[name].to_pylist() if name in read else () for name in names]
            yield Block(range(first, first + len(batch)), names, columns)
            first += len(batch)
    except pyarrow.ArrowException as error:
        raise CaptionError(f"{name} cannot be read as Parquet: {error}") from None
