# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import hashlib
import random
from pathlib import Path

import pytest

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.storage.shards import Members
from vllm.entrypoints.caption.storage.versions import Versions

from .fake_s3 import s3  # noqa: F401
from .web import site, write_shard  # noqa: F401

# ruff: noqa: F811

DATA = random.Random(0).randbytes(100_000)


def test_a_sample_is_the_same_wherever_the_file_lies(site, s3):
    Path("a").write_bytes(DATA)
    s3.objects["a"] = DATA
    write_shard("s.tar", {"x": "x", "a": DATA})
    paths = ["a", f"{site.url}/a", "s3://b/a", "s.tar/a", f"{site.url}/s.tar/a"]
    versions = Versions()
    clips = [Members().locate(Clip(path, path)) for path in paths]
    assert {versions.of(clip).size for clip in clips} == {len(DATA)}
    # Stored outputs hold samples, so this value must never change.
    starts = [0, 13700, 27401, 41101, 54802, 68502, 82203, 95904]
    digest = hashlib.sha256(b"".join(DATA[at : at + 4096] for at in starts))
    assert {versions.sample(c, len(DATA)) for c in clips} == {digest.hexdigest()[:16]}


def test_files_with_one_etag_and_size_have_different_stamps(site):
    Path("a").write_text("one")
    Path("b").write_text("two")
    first, second = (Versions().of(Clip("", f"{site.url}/{name}")) for name in "ab")
    assert first.size == second.size and not first.is_like(second)


def test_a_host_that_is_down_is_told_from_a_missing_file_and_left_alone(site):
    versions, clip = Versions(), Clip("", f"{site.url}/a")
    with pytest.raises(OSError, match="404") as missing:
        versions.of(clip)
    assert not isinstance(missing.value, ConnectionError)
    site.failures = 100
    for _ in range(100):
        with pytest.raises(ConnectionError, match="503"):
            versions.of(clip)
    assert len(site.asked) == 9
