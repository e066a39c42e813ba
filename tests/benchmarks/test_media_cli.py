# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import argparse
import json
from dataclasses import replace

import pytest

from vllm.benchmarks import media, media_clips, media_fleet
from vllm.multimodal.video_decoders.planning.index import build_index


def run(*arguments):
    parser = argparse.ArgumentParser()
    media.add_cli_args(parser)
    media.main(parser.parse_args([str(argument) for argument in arguments]))


def test_each_backend_and_file_gets_a_row(tmp_path, monkeypatch, capsys):
    recipe = media_clips.Recipe((128, 96), "libx264", "g=60", repeats=2)
    monkeypatch.setitem(media_clips.RECIPES, "1080p", recipe)
    clip = media_clips.generate_clip("1080p", tmp_path)
    assert build_index(clip.read_bytes()).timeline.source == (600, 30, 20)
    (empty := tmp_path / "empty.mp4").touch()

    output = tmp_path / "results.json"
    with pytest.raises(SystemExit, match="1"):
        run(
            *(clip, empty, "--backends", "opencv", '{"backend": "pyav"}'),
            *(
                "--size=64x48",
                "--seconds=0",
                "--concurrency=2",
                "--output-json",
                output,
            ),
        )
    rows = json.loads(output.read_text())["results"]
    assert [row.get("decoder") for row in rows] == ["opencv", None, "pyav", None]
    assert rows[0]["shape"] == rows[2]["shape"] == [16, 48, 64, 3]
    assert rows[0]["clips_per_s"] > 0 and rows[0]["cpu_ms"] > 0
    assert "it is empty" in rows[3]["error"]
    assert media.format_table(rows) in capsys.readouterr().out


def test_the_default_is_the_fleet_and_files_can_be_mixed(tmp_path, monkeypatch):
    names = ("phone_10_bit", "web_vp9", "cctv")
    kinds = [
        replace(kind, width=64 + 16 * number, height=64, fps=2)
        for number, kind in enumerate(k for k in media_fleet.KINDS if k.name in names)
    ]
    monkeypatch.setattr(media_fleet, "KINDS", kinds)
    monkeypatch.setattr(media_fleet, "sample_footage", lambda: None)
    monkeypatch.setattr(media_fleet, "_FOOTAGE_FPS", 1)
    clips = media_fleet.generate_fleet(tmp_path)
    formats = [build_index(clip.read_bytes()).format for clip in clips]
    assert [(f.codec, f.pix_fmt, f.width) for f in formats] == [
        ("hevc", "yuv420p10le", 64),
        ("h264", "yuv420p", 80),
        ("vp9", "yuv420p", 96),
    ]

    def workloads(*arguments):
        parser = argparse.ArgumentParser()
        media.add_cli_args(parser)
        args = parser.parse_args([*map(str, arguments), f"--clip-dir={tmp_path}"])
        return media._workloads(args, media._DEFAULTS["video"][0]), args

    assert workloads()[0] == [("fleet", clips)]
    mixed, args = workloads(*clips[:2], "--mix", "--seconds=0", "--size=32x32")
    assert mixed == [("mix", clips[:2])]
    row = media._measure("pyav", clips, args)
    assert (row["decoder"], row["files"]) == ("pyav", 3)
    order = media_fleet.shuffled(clips, 30)
    assert all(order.count(clip) == 10 for clip in clips) and order != clips * 10


def test_the_still_fleet_is_still_but_for_its_crossings(tmp_path, monkeypatch):
    gate = next(kind for kind in media_fleet.STILL_KINDS if kind.name == "gate")
    small = replace(gate, width=320, height=240, fps=4)
    kinds = {small: (0, 0), replace(small, name="busy"): (0, 10)}
    monkeypatch.setattr(media_fleet, "STILL_KINDS", kinds)
    monkeypatch.setattr(media_fleet, "sample_footage", lambda: None)
    monkeypatch.setattr(media_fleet, "_FOOTAGE_FPS", 2)
    parser = argparse.ArgumentParser()
    media.add_cli_args(parser)
    options = ["--generate=still", "--seconds=0", "--size=160x128"]
    args = parser.parse_args([*options, f"--clip-dir={tmp_path}"])
    ((name, clips),) = media._workloads(args, media.FLEET)
    backend = '{"backend": "pyav", "drop_unchanged": true}'
    kept = [media._measure(backend, [clip], args)["frames_per_clip"] for clip in clips]
    assert (name, kept) == ("still", [2, 16])


def test_audio_is_decoded_and_resampled(tmp_path):
    output = tmp_path / "results.json"
    run(
        *("--modality=audio", "--backends=auto", "--clip-dir", tmp_path),
        *("--seconds=0", "--concurrency=1", "--output-json", output),
    )
    (row,) = json.loads(output.read_text())["results"]
    assert row["file"] == "aac_5min.m4a"
    assert row["shape"] == [pytest.approx(300 * 16000, abs=1000)]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SystemExit, match="No such file: .*absent.mp4"):
        run(tmp_path / "absent.mp4")
