# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
from pathlib import Path

import pytest
from hypothesis import example, given, strategies

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.storage.files import open_clip, writing
from vllm.entrypoints.caption.storage.text import Text

CP1252 = bytes(range(32, 256)).decode("cp1252", "ignore")


@given(strategies.text(min_size=1).filter(lambda text: text[0] not in "\ufeff\0"))
@example("Ã©")
@example("+/v8 <meta charset=koi8-r> é")
def test_unicode_is_read_however_short(text):
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    files = [text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")]
    for data in (*files, f"\ufeff{text}".encode("utf-16-be")):
        assert "".join(Text(data)) == lines


@given(strategies.text(CP1252))
@example("…")
def test_what_is_not_unicode_is_windows_1252(text):
    assert "".join(Text(f"é {text}".encode("cp1252"))) == f"é {text}"


def test_any_bytes_are_text():
    assert list(Text(b"\x81\xe9\n")) == ["\x81é\n"]
    assert list(Text(b"")) == []


def test_a_file_appears_whole_or_not_at_all():
    with writing(Path("a/b.csv")) as file:
        file.write(b"one")
    with pytest.raises(KeyError), writing(Path("a/b.csv")) as file:
        file.write(b"two")
        raise KeyError
    assert [(f.name, f.read_text()) for f in Path("a").iterdir()] == [("b.csv", "one")]


def test_a_member_is_read_in_place():
    Path("s.tar").write_bytes(b"0123456789")
    with open_clip(Clip("a", "s.tar/a", stored_in=("s.tar", 2, 3))) as source:
        assert bytes(source) == b"234"
