# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List and delete files, on a disk or in a bucket."""

import os
from pathlib import Path

from ...job import CaptionError
from ...storage.bucket_paths import Target
from ...storage.buckets import Bucket
from ...storage.files import why_unreadable


def sizes_in(folder: Target) -> dict[str, int]:
    """By name, the files that lie directly in it and are not empty."""
    if isinstance(folder, Path):
        try:
            with os.scandir(folder) as entries:
                sizes = {e.name: e.stat().st_size for e in entries if e.is_file()}
        except FileNotFoundError:
            return {}
        except OSError as error:
            cause = why_unreadable(error)
            raise CaptionError(f"Cannot list {folder}: {cause}") from None
    else:
        bucket = Bucket(folder.url, "list")
        found = bucket.ask(lambda: bucket.store.list_with_delimiter(bucket.key or None))
        sizes = {o["path"].rpartition("/")[2]: o["size"] for o in found["objects"]}
    return {name: size for name, size in sizes.items() if size}


def delete(file: Target) -> None:
    if isinstance(file, Path):
        try:
            file.unlink()
        except OSError as error:
            cause = why_unreadable(error)
            raise CaptionError(f"Cannot delete {file}: {cause}") from None
    else:
        bucket = Bucket(file.url, "delete")
        bucket.ask(lambda: bucket.store.delete(bucket.key))
