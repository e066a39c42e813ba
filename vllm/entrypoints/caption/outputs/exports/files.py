# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write an output in another format, which the file's name chooses."""

from ...job import CaptionError
from ...storage.buckets import Target
from ...storage.files import writing
from .subtitles import tracks
from .tables import Records, write_csv, write_parquet


def export(target: Target, records: Records) -> Target:
    """Write one export. Returns its file, or its folder if it has several."""
    if (suffix := target.suffix.lower()) != ".vtt":
        with writing(target) as file:
            (write_csv if suffix == ".csv" else write_parquet)(file, records)
        return target
    if not (named := tracks(records())):
        raise CaptionError(f"{target}: no caption has a start and an end")
    where = target if len(named) == 1 else target.with_suffix("")
    for name, track in named.items():
        with writing(where if len(named) == 1 else where / name) as file:
            file.write(track)
    return where
