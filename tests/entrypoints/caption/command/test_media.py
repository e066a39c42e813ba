# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, read_lines

from .harness import caption, captioned


@pytest.fixture(autouse=True)
def files(in_own_folder):
    Path("all").mkdir()
    for name in ("a.mp4", "b.JPG", "c.heic", "d.flac", "e.txt"):
        Path("all", name).write_text(name)


def parts():
    return {event["about"]: event["part"] for event in events("part")}


def test_photos_are_found_and_sent_as_images(server, capsys):
    assert caption("all", server, "--media=image") == 0
    assert "not named like images: 3" in capsys.readouterr().err
    assert parts() == {"b.JPG": "image_url", "c.heic": "image_url"}
    assert captioned()[0] == "Describe this image. b.JPG"


def test_with_several_kinds_the_name_decides(server):
    marker = '--system-prompt="url": "data:video/mp4;base64,'
    assert caption("all", server, "--media=audio,video", marker) == 0
    assert parts() == {"a.mp4": "video_url", "d.flac": "audio_url"}
    assert {line.get("media") for line in read_lines()} == {None, "audio"}


def test_a_soundtrack_is_not_taken_for_its_video(server, capsys):
    Path("m.csv").write_text("url,audio\nhttps://videos.example/page,all/a.mp4")
    assert caption("m.csv", server, "--media=audio", "--prompt=What?") == 0
    assert parts() == {"a.mp4": "audio_url"}
    assert caption("all/a.mp4", server, "--prompt=What?") == 2
    assert "holds results of --media audio" in capsys.readouterr().err
    assert caption("all", "--media=audio") == 2
    assert "Name a --model that can" in capsys.readouterr().err
