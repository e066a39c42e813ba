# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The process that reads a stream."""

from contextlib import closing
from pathlib import Path

import pytest

from vllm.entrypoints.caption.live.connection import Connection, Lost
from vllm.entrypoints.caption.live.pump import CONFIGURATION

from .footage import footage
from .web_folder import playlist, web_folder


def count_frames(url):
    with closing(Connection(url)) as connection:
        connection.track()
        return sum(packet.kind != CONFIGURATION for packet in connection.packets())


@pytest.mark.parametrize(
    "form", ["file:{}", "file://{}", "concat:{}", "crypto+file:{}"]
)
def test_a_remote_playlist_cannot_name_a_local_file(tmp_path, form):
    (private := tmp_path / "private.ts").write_bytes(footage())
    with web_folder() as url:
        Path("web/0.ts").write_bytes(footage())
        playlist("0.ts", is_finished=True)
        assert count_frames(f"{url}/index.m3u8") == 200
        playlist(form.format(private), is_finished=True)
        with pytest.raises(Lost):
            count_frames(f"{url}/index.m3u8")
