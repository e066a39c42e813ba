# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write an output in another format, which the file's name chooses."""

from ...job import CaptionError
from ...storage.bucket_paths import Target
from .subtitles import track_files, tracks
from .tables import Records, write_csv, write_parquet
from .written import WrittenFiles


def export(target: Target, records: Records, written: WrittenFiles) -> Target:
    """Write one export. Returns its file, or its folder if it has several."""
    if (suffix := target.suffix.lower()) != ".vtt":
        with written.writing(target) as file:
            (write_csv if suffix == ".csv" else write_parquet)(file, records)
        return target
    if not (files := track_files(target, tracks(records()))):
        raise CaptionError(f"{target}: no caption has a start and an end")
    # All or none, so that a folder of the user's gains no strange files.
    for place in files:
        written.check(place)
    for place, track in files.items():
        with written.writing(place) as file:
            file.write(track)
    return target if len(files) == 1 else target.with_suffix("")
