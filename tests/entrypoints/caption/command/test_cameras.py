# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cameras that stream through a real server, and a model that names their frames."""

import json
import subprocess
import time
from contextlib import ExitStack, closing
from datetime import datetime
from itertools import islice, pairwise
from pathlib import Path

import psutil
import pytest

from tests.entrypoints.caption.live.footage import FPS, footage
from tests.entrypoints.caption.live.media_server import media_server  # noqa: F401
from tests.entrypoints.caption.live.watcher import frames_of
from tests.entrypoints.caption.live.web_folder import playlist, web_folder
from tests.entrypoints.launchers.harness import (
    alive,
    descendants,
    free_port,
    read_lines,
    running,
    until,
)
from vllm.entrypoints.caption import api
from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.live import camera, connection

from .harness import OUT, caption
from .live_harness import caption_during, having, model  # noqa: F401

# ruff: noqa: F811
SECRET = "hunter2"


def endless(codec="h264", **options):
    """The same 20 s again and again, so a frame's number is its time modulo that."""
    return [footage(codec, 20, **options)] * 10


def utc(line, which):
    return datetime.fromisoformat(line[f"{which}_utc"]).timestamp()


def assert_exact(windows):
    """Each has all the frames whose times it spans, and no others."""
    first, zero = frames_of(windows[0])[0], windows[0]["start"]
    for line in windows:
        steps = [round((line[key] - zero) * 1000) for key in ("start", "end")]
        inside = range(*(-(-step * FPS // 1000) for step in steps))
        assert frames_of(line) == [(first + n) % (20 * FPS) for n in inside]
        times = [zero + n / FPS for n in inside]
        assert line["timestamps"] == pytest.approx(times, abs=0.002)


def test_each_frame_of_many_cameras_is_in_the_windows_that_claim_it(
    media_server, model, capfd
):
    names = [(c, k) for c in ("h264", "hevc") for k in ("rtsp", "rtmp", "hls")]
    rows = [
        {"id": f"{c} {k}", "url": media_server.url(c, k), "place": c} for c, k in names
    ]
    Path("cameras.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def script(wait):
        for row in rows:
            wait(lambda lines, name=row["id"]: len(having(lines, camera=name)) >= 6)

    with ExitStack() as stack:
        for codec in ("h264", "hevc"):
            stack.enter_context(media_server.camera(codec, *endless(codec)))
        lines = caption_during(
            script,
            *("cameras.jsonl", "--window=1.5", "--stride=0.7", "--max-delay=200"),
            *("--server", model.url, "--keep-columns=*"),
            "--prompt-template={place} at {path}",
        )
    assert all("caption" in line for line in lines)
    for row in rows:
        windows = having(lines, camera=row["id"])
        assert_exact(windows)
        for line in windows:
            assert line["source_id"] == row["id"] and "file_version" not in line
            assert line["path"] == line["columns"]["url"]
            assert line["prompt"] == f"{row['place']} at {line['path']}"
            assert utc(line, "end") - utc(line, "start") == pytest.approx(
                1.5, abs=0.002
            )
        starts = sorted(line["start"] for line in windows)[:4]
        assert [round(b - a, 3) for a, b in pairwise(starts)] == [0.7] * 3
    told = capfd.readouterr().err
    assert "hevc rtmp  live; delay " in told
    assert SECRET not in OUT.read_text() + told + json.dumps(model.bodies)
    assert not list(Path("tmp").iterdir())


def test_a_camera_that_drops_stalls_or_changes_gets_gaps_and_disturbs_no_other(
    media_server, model, monkeypatch
):
    monkeypatch.setitem(connection.SILENT_SECONDS, "rtsp", 4)
    monkeypatch.setattr(camera, "_LONGEST_PAUSE_SECONDS", 0.5)
    urls = [media_server.url(name) for name in ("shaky", "steady")]
    shaky, steady = (f"rtsp://{url.rpartition('@')[2]}" for url in urls)

    def script(wait):
        def wait_for_gap(number):
            def is_over(lines):
                gaps = having(lines, "skipped", camera=shaky)
                windows = having(lines, camera=shaky)
                return (
                    len(gaps) >= number
                    and windows
                    and (not gaps or windows[-1]["start_utc"] >= gaps[-1]["end_utc"])
                )

            wait(is_over)

        wait_for_gap(0)
        first.close()
        with media_server.camera("shaky", *endless(group=25)) as paused:
            wait_for_gap(1)
            readers = media_server.count_in_log("is reading from path 'shaky'")
            paused.set()
            until(
                lambda: (
                    media_server.count_in_log("is reading from path 'shaky'") > readers
                )
            )
            paused.clear()
            wait_for_gap(2)
        sizes = [footage(seconds=3, group=25, side=side) for side in (64, 96)]
        with media_server.camera("shaky", *sizes * 20):
            wait_for_gap(4)

    with media_server.camera("steady", *endless()), ExitStack() as first:
        first.enter_context(media_server.camera("shaky", *endless(group=25)))
        options = "--window=1", "--max-delay=200", "--server", model.url
        lines = caption_during(script, *urls, *options)
    assert not having(lines, "error", camera=steady)
    assert_exact(windows := having(lines, camera=steady))
    assert abs(utc(windows[-1], "end") - time.time()) < 30
    gaps = having(lines, "skipped", camera=shaky, skipped="gap")
    causes = [gap["error"].partition(": ")[2] for gap in gaps]
    assert causes[:2] == ["its stream ended", "it sent no picture for 4 s"]
    assert causes[3].startswith("its pictures changed from")
    assert utc(gaps[1], "end") - utc(gaps[1], "start") >= 4
    ends, starts = (
        {x[key] for x in having(lines, "id", camera=shaky)}
        for key in ("end_utc", "start_utc")
    )
    assert all(g["start_utc"] in ends and g["end_utc"] in starts for g in gaps[:2])
    assert len({line["id"] for line in lines}) == len(lines)


@pytest.mark.parametrize(
    ("kind", "name", "password", "cause"),
    [
        ("rtsp", "there", "hunter2-not", "it refuses the user name or the password"),
        ("hls", "there", "hunter2-not", "it refuses the user name or the password"),
        ("rtmp", "there", "hunter2-not", "The path or the password may be wrong"),
        ("rtsp", "absent", "hunter2@x#y", "it has no stream at this path"),
        ("closed", "", "", "connection refused"),
    ],
)
def test_a_wrong_address_or_password_is_named(
    media_server, model, capfd, kind, name, password, cause
):
    url = f"rtsp://me:{SECRET}@127.0.0.1:{free_port()}/1"
    url = url if kind == "closed" else media_server.url(name, kind, password)
    assert caption(url, "--window=1", "--server", model.url) == 2
    told = capfd.readouterr().err
    assert cause in told and SECRET not in told and not read_lines()


def test_a_wrong_camera_fails_only_itself_and_a_restart_repeats_no_id(
    media_server, model, capfd
):
    Path("questions.json").write_text('{"a": "Who?", "b": "Where?"}')
    urls = [media_server.url(name) for name in ("good", "missing")]
    options = "--window=0.5", "--questions=questions.json", "--server", model.url
    with media_server.camera("good", *endless(group=10)):
        for _ in range(2):
            count = len(having(read_lines(), question="b"))
            lines = caption_during(
                lambda wait, n=count: wait(lambda x: len(having(x, question="b")) > n),
                *urls,
                *options,
            )
    assert len({line["id"] for line in lines}) == len(lines)
    gaps = having(lines, "skipped", skipped="gap")
    assert [gap["camera"].rpartition("/")[2] for gap in gaps] == ["missing"] * 2
    assert "missing: it has no stream at this path" in capfd.readouterr().err
    assert caption(urls[0], "--window=2", "--server", model.url) == 2
    assert "has captions of windows of 0.5 s" in capfd.readouterr().err


def test_a_model_that_hangs_gets_skips_and_few_files(media_server, model):
    most = []

    def script(wait):
        def has_skips(lines):
            most.append(len(list(Path("tmp").glob("*/*.mp4"))))
            return len(having(lines, "skipped")) >= 20

        wait(has_skips)
        model.is_awake.set()
        wait(lambda lines: len(having(lines)) >= 4)

    model.is_awake.clear()
    with media_server.camera("many", *endless(group=10)):
        options = "--window=0.2", "--max-delay=1", "--max-inflight=1"
        url = media_server.url("many")
        lines = caption_during(script, url, *options, "--server", model.url)
    assert {line.get("skipped") for line in lines} == {None, "overload"}
    starts = sorted(line["start"] for line in lines)[:20]
    assert {round(b - a, 3) for a, b in pairwise(starts)} == {0.2}
    assert min(most[len(most) // 2 :]) <= 6


def test_a_killed_job_leaves_nothing_and_never_showed_its_password(
    media_server, fake_engine, monkeypatch, tmp_path
):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    command = "caption", media_server.url("killed"), "--window=0.5", "-o", "-"
    with (
        media_server.camera("killed", *endless(group=10)),
        open("told", "w") as told,
        running(*command, stdout=subprocess.PIPE, stderr=told) as job,
    ):
        assert "caption" in json.loads(job.stdout.readline())
        assert list(folder.glob("vllm-caption-live-*"))
        family = descendants(job)
        for process in map(psutil.Process, [job.pid, *family]):
            assert SECRET not in str([process.cmdline(), process.environ()])
        job.kill()
        until(lambda: not (alive(family) or list(folder.glob("vllm-caption-live-*"))))
    written = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in written)


def test_python_yields_a_camera_s_windows_until_it_is_closed(media_server, model):
    before = psutil.Process().children()
    rows = [{"path": media_server.url("python"), "floor": 2}]
    with media_server.camera("python", *endless("hevc")):
        results = api.caption(rows, window=1, max_delay=200, server=model.url)
        with closing(results):
            records = list(islice(results, 3))
    assert SECRET not in repr(records) and records[0].columns["floor"] == 2
    assert_exact(having([json.loads(record.to_line()) for record in records]))
    assert psutil.Process().children() == before and not list(Path("tmp").iterdir())
    with pytest.raises(CaptionError, match="needs --window"):
        next(api.caption(rows, server=model.url))


def test_a_finished_playlist_is_a_recording_that_ends_and_resumes(model):
    with web_folder() as url:
        Path("web/0.ts").write_bytes(footage())
        playlist("0.ts", is_finished=True)
        command = f"{url}/index.m3u8", "--window=3", "--server", model.url
        assert caption(*command) == 0
        OUT.write_text("".join(OUT.read_text().splitlines(True)[:2]))
        assert caption(*command) == 0
    lines = having(read_lines())
    assert [x["id"].partition("#")[2] for x in lines] == ["t=0,3", "t=3,6", "t=6,8"]
    assert [n for line in lines for n in frames_of(line)] == list(range(200))


def test_a_playlist_that_stalls_gives_no_frame_twice(model, monkeypatch):
    monkeypatch.setitem(connection.SILENT_SECONDS, "hls", 3)

    def script(wait):
        wait(lambda lines: len(having(lines)) == 3)
        until(lambda: Path("asked").read_text().count("0.ts") >= 2)
        Path("web/1.ts").write_bytes(footage(first=200))
        playlist("0.ts", "1.ts")
        wait(lambda lines: len(having(lines)) >= 6)

    with web_folder() as url:
        Path("web/0.ts").write_bytes(footage())
        playlist("0.ts")
        options = "--window=3", "--max-delay=200", "--server", model.url
        lines = caption_during(script, f"{url}/index.m3u8", *options)
    seen = [n for line in having(lines) for n in frames_of(line)]
    assert len(seen) == len(set(seen))
    # FFmpeg keeps the last two packets of MPEG-TS until it sees the next begin.
    assert set(seen) >= {*range(196), *range(200, 396)}


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ([], "A camera needs --window"),
        (["--window=1", "--ray=auto"], "--ray does not go with cameras"),
        (["--window=1", "--export=a.csv"], "Give it in a run of its own"),
    ],
)
def test_what_does_not_go_with_a_camera(capfd, options, told):
    assert caption(f"rtsp://127.0.0.1:{free_port()}/1", *options) == 2
    assert told in capfd.readouterr().err and not OUT.exists()
