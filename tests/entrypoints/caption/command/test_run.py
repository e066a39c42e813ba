# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whole runs, against fake servers."""

import functools
import hashlib
import http.server
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import (
    alive,
    engine_pids,
    events,
    free_port,
    make_clips,
    numbered,
    read_lines,
    running,
    until,
)
from vllm.entrypoints.caption.job.paths import local_file
from vllm.entrypoints.caption.runners import endpoint

from .harness import OUT, caption, captioned

MIB = 1 << 20


def test_a_line_and_its_request(server):
    make_clips("a")
    assert caption("clips", server, "--max_tokens=9", '--extra-body={"seed": 4}') == 0
    path = os.path.abspath("clips/000.mp4")
    sample = hashlib.sha256(b"a").hexdigest()[:16]
    assert read_lines() == [
        {
            "format_version": 1,
            "id": path,
            "path": path,
            "caption": "Describe this video. a",
            "labels": None,
            "finish_reason": "stop",
            "timestamps": [0, 1.5],
            "duration": 2,
            "decoder": "fake",
            "prompt_tokens": 7,
            "completion_tokens": 3,
            "model": "fake/model",
            "prompt": "Describe this video.",
            "prompt_source": "command",
            "schema_sha256": None,
            "settings": {"max_tokens": 9, "temperature": 0, "seed": 4},
            "file_version": f"1:{os.stat(path).st_mtime_ns}:{sample}:",
        }
    ]
    assert events("clip")[0]["body"] == {
        "model": "alias",
        "max_tokens": 9,
        "temperature": 0,
        "seed": 4,
        "return_video_info": True,
    }


@pytest.mark.parametrize("is_uploaded", [True, False])
def test_any_legal_name(server, is_uploaded):
    names = ["a b", "%41#?", "new\nline", "猫🐈", "-x", "a\\b", "x" * 251, "caf\udce9"]
    for number, name in enumerate(names):
        Path(f"{name}.mp4").write_text(str(number))
    flags = [] if is_uploaded else ["--send-paths"]
    assert caption(server, *flags, "--", *(f"{name}.mp4" for name in names)) == 0
    found = {local_file(r["path"]).stem: r["caption"][-1] for r in read_lines()}
    assert found == {name: str(number) for number, name in enumerate(names)}
    uploads = [event for event in events("clip") if event["scheme"] == "data"]
    assert len(uploads) == (len(names) if is_uploaded else 1)
    assert caption(".", server) == 0
    assert len(events("clip")) == len(read_lines()) == len(names)


def test_bad_clips_are_summed_up_and_passing_faults_are_retried(server, capsys):
    make_clips("good", "bad 10", "bad 2,000", "broken", "busy", "flaky", "aborted")
    os.symlink("gone", "clips/link.mp4")
    os.mkfifo("clips/pipe.mp4")
    assert caption("clips", server) == 1
    assert captioned() == ["aborted", "busy", "flaky", "good"]
    summary = capsys.readouterr().err
    assert "4 captioned, 5 failed" in summary
    for line in [
        "2  It needs … bytes.",
        "1  The server failed: Something broke.",
        "1  Cannot read the file: No such file",
        "1  Cannot read the file: it is not a regular file",
    ]:
        assert line in summary


def test_labels_and_labels_cut_short(server):
    make_clips("a", "a long one")
    schema = '--json-schema={"type": "object"}'
    assert caption("clips", server, schema, "--max-tokens=15") == 1
    assert "Raise --max-tokens" in OUT.read_text()
    assert caption("clips", server, schema, "--retry-failed") == 0
    assert [line["labels"] for line in read_lines()] == [
        {"clip": "a"},
        {"clip": "a long one"},
    ]


@pytest.fixture
def web_folder():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="clips")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}"
        web.shutdown()


@pytest.mark.parametrize("are_urls", [False, True])
def test_bytes_in_flight_are_bounded(server, web_folder, are_urls):
    sizes = [MIB] * 6 + [5 * MIB] + [MIB] * 3
    texts = numbered("slow", len(sizes))
    inputs = [make_clips(*map(str.ljust, texts, sizes))]
    if are_urls:
        inputs = [f"{web_folder}/{name}" for name in os.listdir("clips")]
    assert caption(*inputs, server, "--max-inflight-mb=3") == 0
    assert captioned() == texts
    seen = [event["in_flight"] for event in events("clip")]
    assert all(sum(held) <= 3 * MIB or held == [5 * MIB] for held in seen)
    assert max(map(len, seen)) > 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_engine_and_goes_on(fake_engine, number):
    texts = numbered("quick", 5) + numbered("held", 9)
    with running(
        *("caption", make_clips(*texts), "-o", OUT),
        stderr=subprocess.PIPE,
    ) as process:
        until(lambda: len(read_lines()) == 5)
        assert len(alive(engine_pids())) == 2
        process.send_signal(number)
        said = process.communicate(timeout=60)[1].decode()
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert "5 captioned, 0 failed, 9 to go" in said and "Traceback" not in said
    until(lambda: not alive(engine_pids()), 30)
    assert not Path(events("options")[0]["options"]["uds"]).parent.exists()

    Path("go").touch()
    assert caption("clips") == 0
    assert captioned() == sorted(texts)
    assert sum(event["clip"].startswith("quick") for event in events("clip")) == 5
    assert caption("clips") == 0
    assert len(events("options")) == 2, "a finished job needs no engine"


def test_a_low_limit_on_open_files_is_raised(server):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with running(
        *("caption", make_clips(*numbered("held", 64)), "-o", OUT, server),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, hard)),
    ) as process:
        until(lambda: len(events("clip")) == 64 or read_lines())
        Path("go").touch()
        assert process.wait(60) == 0


def test_a_clip_that_crashes_the_engine_fails_alone(fake_engine):
    texts = numbered("slow", 8)
    assert caption(make_clips(*texts[:2], "crash", *texts[2:])) == 1
    assert captioned() == texts
    (failure,) = (line for line in read_lines() if "error" in line)
    assert failure["path"].endswith("002.mp4") and "stopped each" in failure["error"]
    until(lambda: not alive(engine_pids()), 30)


def test_an_engine_that_always_crashes_ends_the_run(fake_engine, capsys):
    assert caption(make_clips(*numbered("crash", 20))) == 2
    assert "The engine keeps stopping" in capsys.readouterr().err


def test_an_engine_that_does_not_start_says_why(fake_engine, capsys):
    assert caption(make_clips("a"), "--model=missing") == 2
    assert "there is no such model" in capsys.readouterr().err
    assert read_lines() == []


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_server_that_goes_away_fails_no_clip(start_server, monkeypatch, comes_back):
    if not comes_back:
        monkeypatch.setattr(endpoint, "_REMOTE_PATIENCE_SECONDS", 0.5)
    process, url = start_server()
    texts = numbered("held", 5)
    with ThreadPoolExecutor() as pool:
        status = pool.submit(caption, make_clips(*texts), "--server", url)
        until(lambda: len(events("clip")) == 5)
        process.stop()
        Path("go").touch()
        if comes_back:
            start_server()
        assert status.result() == (0 if comes_back else 2)
    assert captioned() == texts * comes_back
    assert len(read_lines()) == 5 * comes_back


def test_a_server_is_checked_first(start_server, capsys):
    url = start_server(FAKE_KEY="secret")[1]
    make_clips("a")
    for arguments, message in [
        ([f"127.0.0.1:{free_port()}"], "Cannot reach"),
        ([url], "needs the right --api-key"),
        ([f"{url}/wrong"], "lists no models (HTTP 404)"),
        ([url, "--api-key=secret", "--model=other"], "serves alias, not other"),
        ([url, "--enforce-eager"], "--enforce-eager is an engine's option"),
    ]:
        assert caption("clips", "--server", *arguments) == 2
        assert message in capsys.readouterr().err
    assert caption("clips", "--server", f"{url}/v1/", "--api-key=secret") == 0


def test_the_command_starts_without_the_engines_modules(server):
    command = [sys.executable, "-P", "-X", "importtime", "-m"]
    command += ["vllm.entrypoints.cli.main", "caption", make_clips("a"), "-o", OUT]
    imports = subprocess.run([*command, server], capture_output=True, check=True).stderr
    assert b"vllm.entrypoints.caption.runners.client" in imports
    assert b"vllm.engine.arg_utils" not in imports
    assert b"vllm.multimodal" not in imports
