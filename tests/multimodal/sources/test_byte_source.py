# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file that is read by its byte ranges."""

import io
import os
import tarfile

import pytest

from vllm.multimodal.sources.byte_source import SourceChangedError
from vllm.multimodal.sources.file import FileSource
from vllm.multimodal.sources.file_faults import why_not_media, why_unopenable

from ..video_decoders.clips import encode


@pytest.mark.parametrize("change", ["rewritten", "shortened", "replaced", "cp -p"])
def test_a_file_that_changes_is_an_error(tmp_path, change):
    (path := tmp_path / "a.mp4").write_bytes(encode())
    os.utime(path, (0, 0))
    source, size = FileSource(path), path.stat().st_size
    assert source[4:8] == b"ftyp"
    if change == "replaced":
        source.release()
        path.unlink()
    path.write_bytes(bytes(size if change != "shortened" else 9))
    if change == "cp -p":
        os.utime(path, (0, 0))
    with pytest.raises(SourceChangedError):
        source[:100]


def test_an_open_file_outlives_its_name(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    source = FileSource(path)
    path.unlink()
    assert bytes(source) == b"old"
    source.release()
    with pytest.raises(SourceChangedError):
        bytes(source)


def test_a_member_of_a_tar_file(tmp_path):
    clips = [encode(g=12), encode(blank=True)]
    with tarfile.open(path := tmp_path / "a.tar", "w") as archive:
        for clip in clips:
            (member := tarfile.TarInfo("a.mp4")).size = len(clip)
            archive.addfile(member, io.BytesIO(clip))
    with tarfile.open(path) as archive:
        parts = [(m.offset_data, m.offset_data + m.size) for m in archive]
    first, second = (FileSource(path, part) for part in parts)
    assert [bytes(first), bytes(second)] == clips
    assert first.version != second.version
    with pytest.raises(ValueError, match="not all in the file"):
        FileSource(path, (512, 2**30))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf <!DOCTYPE html>", "web page"),
        (b"#EXTM3U\n", "playlist"),
        (b'<?xml version="1.0"?>\n<MPD>', "playlist"),
        (b"\0\0\0\x18ftypisom", "moov"),
        (b"<\1\2\3", "format is unknown"),
    ],
)
def test_bytes_that_are_no_media_get_a_cause(data, cause):
    assert cause in why_unopenable(data)
    assert (why_not_media(data) is None) == (cause in ("moov", "format is unknown"))
