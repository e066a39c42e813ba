# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What goes wrong is said, early, and can be put right."""

import os
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, make_clips, numbered, read_lines
from vllm import envs
from vllm.entrypoints.launchers.video_defaults import Machine
from vllm.platforms import current_platform

from .harness import OUT, caption, captioned


def test_an_earlier_output_is_a_manifest_for_a_new_prompt(server):
    assert caption(make_clips("a"), server, "--prompt=Old?") == 0
    OUT.rename("old.jsonl")
    assert caption("old.jsonl", server, "--prompt=New?") == 0
    assert caption("old.jsonl", server, "-o", "same.jsonl") == 0
    assert captioned() == ["New? a"]
    assert read_lines("same.jsonl")[0]["caption"] == "Old? a"


def test_captions_cut_short_are_counted_and_can_be_redone(server, capsys):
    make_clips("wordy", "a")
    for _ in range(2):
        assert caption("clips", server) == 0
        assert "2 captioned (1 cut short), 0 failed" in capsys.readouterr().err
    assert caption("clips", server, "--retry-truncated", "--max-tokens=500") == 0
    assert "cut short" not in capsys.readouterr().err
    assert (captioned(), len(events("clip"))) == (["a", "wordy"], 3)
    assert [line["settings"]["max_tokens"] for line in read_lines()] == [256, 500]


def test_an_empty_answer_is_a_failure_in_an_older_output_too(server, capsys):
    assert caption(make_clips("mute"), server) == 1
    error = '"error": "The model\'s answer is empty"'
    assert error in OUT.read_text()
    older = OUT.read_text().replace(error, '"caption": ""').partition(', "settings"')
    OUT.write_text(older[0] + "}\n")
    assert caption("clips", server) == 1
    assert capsys.readouterr().err.count("1  The model's answer is empty") == 2
    Path("mended").touch()
    assert caption("clips", server, "--retry-failed") == 0
    assert captioned() == ["mute"]


def test_a_refused_field_ends_the_run_and_blames_no_clip(server, capsys):
    make_clips(*numbered("clip", 50))
    assert (
        caption("clips", server, '--extra-body={"top_p": 7}', "--max-inflight=2") == 2
    )
    assert "every request of this job: top_p must be" in capsys.readouterr().err
    # One request without a clip, and the one or two that were sent before its answer.
    assert read_lines() == [] and len(events("refused")) in (2, 3)


def test_a_job_whose_clips_all_fail_stops_early_unless_it_is_run_again(server, capsys):
    make_clips(*numbered("bad", 80))
    assert caption("clips", server, "--max-inflight=2") == 2
    assert "The last error was: It needs" in capsys.readouterr().err
    assert 32 <= len(read_lines()) < 40
    assert caption("clips", server) == 1
    assert len(read_lines()) == 80


def test_a_job_that_only_begins_badly_goes_on(server):
    make_clips(*numbered("bad", 79), "good")
    assert caption("clips", server, "--max-inflight=2") == 1
    assert captioned() == ["good"]
    assert len(read_lines()) == len(events("clip")) == 80


def test_a_row_without_a_path_fails_alone_and_the_start_says_what_is_unused(
    server, capsys
):
    make_clips("a", "b")
    rows = "id,path,Notes,score\n1,clips/000.mp4,x\n2,{},y\n,,z\n1,./clips/000.mp4,x\n"
    Path("m.csv").write_text(rows.format(""))
    assert caption("m.csv", server) == 1
    said = capsys.readouterr().err
    assert "Columns ignored: Notes, score" in said and "the same clip: 1" in said
    place = f"{os.path.abspath('m.csv')}, line"
    assert {line["id"]: line.get("error") for line in read_lines()} == {
        "1": None,
        "2": f"{place} 3: it has no path",
        f"{place} 4": f"{place} 4: it has no path",
    }
    Path("m.csv").write_text(rows.format("clips/001.mp4"))
    assert caption("m.csv", server) == 1
    assert (captioned(), len(read_lines())) == (["a", "b"], 3)


def test_a_timeout_and_a_date_to_come_back_are_honoured(server):
    assert caption(make_clips("late", "dated"), server) == 0
    first, second = (e["time"] for e in events("clip") if e["clip"] == "dated")
    assert second >= int(first) + 2


@pytest.mark.parametrize("own_limit", [None, "5"])
def test_the_engine_takes_an_hour_of_4k_and_a_long_podcast(
    fake_engine, monkeypatch, own_limit
):
    if own_limit:
        monkeypatch.setenv("VLLM_MAX_VIDEO_PACKETS", own_limit)
    assert caption(make_clips("a")) == 0
    limits = events("limits")[0]["limits"]
    assert int(limits["VLLM_MAX_VIDEO_PACKETS"]) == int(own_limit or 10**7)
    hour, podcast = 3600 * 60 * 3840 * 2160, 3 * 3600 * 48000 * 2 * 4
    for name, needed in {
        "VIDEO_DECODE_PIXELS": hour,
        "VIDEO_FILESIZE_MB": 50_000,
        "MEDIA_DOWNLOAD_SIZE_MB": 50_000,
        "MEDIA_REQUEST_DOWNLOAD_SIZE_MB": 50_000,
        "AUDIO_CLIP_FILESIZE_MB": podcast >> 20,
        "AUDIO_DECODE_DURATION_S": 3 * 3600,
        "AUDIO_DECODE_BYTES": podcast,
        "MEDIA_REQUEST_DECODE_BYTES": podcast,
    }.items():
        assert needed < int(limits[f"VLLM_MAX_{name}"])
    media = events("options")[0]["options"]["media_io_kwargs"]
    assert media["image"]["max_filesize_mb"] > 50_000
    assert {name for name in limits if "VLLM" in name} <= set(dir(envs))


def test_rows_that_differ_stop_the_job_until_it_is_told_what_they_are(server, capsys):
    Path("m.csv").write_text("path,a,b\nclips/000.mp4,0,1\nclips/000.mp4,1,2")
    make_clips("a")
    assert caption("m.csv", server) == 2
    assert (
        "m.csv, line 3 name the same clip, but differ in a, b"
        in capsys.readouterr().err
    )
    assert caption("m.csv", server, "--ignore-columns=a,b", "-o", "merged") == 0
    assert caption("m.csv", server, "--start-column=a", "--duration-column=b") == 0
    assert len(read_lines("merged")) == 1
    assert sorted((x["start"], x["end"]) for x in read_lines()) == [(0, 1), (1, 3)]


def test_labels_in_an_earlier_output_fill_a_template(server):
    assert caption(make_clips("a"), server, '--json-schema={"type": "object"}') == 0
    old = OUT.rename("old.jsonl")
    assert caption(old, server, "--prompt-template=Is it {labels.clip}?") == 0
    assert captioned() == ["Is it a? a"]


def test_a_machine_that_cannot_run_an_engine_says_so_before_starting_one(
    fake_engine, monkeypatch, capsys
):
    def refuse(*_):
        raise RuntimeError("The driver is broken.")

    monkeypatch.setattr(Machine, "detect", lambda: Machine(cores=1))
    monkeypatch.setattr(type(current_platform), "prepare_engine", refuse)
    for is_cpu, words in ((True, "driver is broken"), (False, "No GPU is visible")):
        monkeypatch.setattr(type(current_platform), "is_cpu", lambda _, v=is_cpu: v)
        assert caption(make_clips("a")) != 0
        assert words in capsys.readouterr().err
    assert not events("options")
