# SPDX-License-Identifier: Apache-2.0
"""The benchmark of five jobs: its loads, its recordings and its table."""

import argparse
import json
import threading
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import av
import pytest

from tests.multimodal.video_decoders.clips import encode


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/media")


@pytest.fixture
def server():
    """It refuses files that begin with `bad`, and lists all that it is sent."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            url = body["messages"][0]["content"][0]["video_url"]["url"]
            sent.append(data := Path(url.removeprefix("file://")).read_bytes())
            reply = {"usage": {"prompt_tokens": 7}}
            if data.startswith(b"bad"):
                reply = {"error": {"message": "It is bad."}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.05]).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{http.server_port}",
            processes=lambda: ([], []),
            sent=sent,
        )
        http.shutdown()


def test_each_request_has_its_own_bytes_and_refusals_are_shown(server, tmp_path):
    import job_inputs
    import job_load
    import jobs_report

    files = [tmp_path / f"{name}.mp4" for name in ("good", "bad")]
    for file in files:
        file.write_text(file.stem)
    job = replace(job_inputs.JOBS["labels"], requests=6, in_flight=2)
    copies = job_load.Copies(files, job.in_flight, tmp_path)
    row = job_load.measure(server, job, copies, seconds=600)
    assert len(set(server.sent)) == 6
    assert (row["failed"], row["error"], row["prompt_tokens"]) == (3, "It is bad.", 7)
    assert job_load.measure(server, job, copies, seconds=0)["requests"] == 0

    rows = [
        row | {"job": "labels", "setup": "ours", "in_flight": 2, "per_s": 20.5},
        {"job": "one-recording", "setup": "nvdec", "in_flight": 1, "median_s": 1.5},
    ]
    assert jobs_report.table({"device": "A card", "results": rows}).splitlines() == [
        "| A card | Ours, no options | NVDEC alone |",
        "| --- | --- | --- |",
        "| Labels (a second) | 20.5; 3 of 6 failed |  |",
        "| One recording (s) |  | 1.5 |",
    ]


def test_no_cache_knows_a_copys_ready_made_frames(tmp_path):
    import ready_made
    from serving import distinct_copy

    from vllm.multimodal.video import VIDEO_LOADER_REGISTRY

    ready_made.register()
    loader = VIDEO_LOADER_REGISTRY.name2class.pop("ready_made")
    (clip := tmp_path / "a.mp4").write_bytes(encode(frames=2))
    copies = [distinct_copy(clip, tmp_path).read_bytes() for _ in range(4)]
    # Two of them are alike by chance once in 25,000 times.
    assert len({loader.load_bytes(copy)[0].tobytes() for copy in copies}) >= 3


def test_a_recording_repeats_its_clip_at_an_even_rate(tmp_path):
    import job_inputs

    (clip := tmp_path / "a.mp4").write_bytes(encode(frames=20, size=(64, 48)))
    (folder := tmp_path / "long").mkdir()
    with av.open(job_inputs._recording(clip, folder)) as recording:
        times = [frame.pts for frame in recording.decode(video=0)]
    assert len(times) == 600 and len({b - a for a, b in zip(times, times[1:])}) == 1


@pytest.mark.parametrize(("one_at_a_time", "together"), [(False, 2), (True, 1)])
def test_no_server_is_timed_while_one_starts(monkeypatch, one_at_a_time, together):
    import jobs

    running, ready, timed = set(), set(), []

    @contextmanager
    def start(name, *_):
        running.add(name)
        yield SimpleNamespace(wait_until_ready=lambda _: ready.add(name))
        running.remove(name)
        ready.remove(name)

    monkeypatch.setattr(jobs, "start", start)
    monkeypatch.setattr(jobs, "mps", nullcontext)
    args = argparse.Namespace(setups=list(jobs.SETUPS), one_at_a_time=one_at_a_time)
    with closing(jobs.ready_servers(args, Path())) as servers:
        for name, _ in servers:
            assert running == ready and len(running) <= together
            timed.append(name)
    assert (timed, running) == (args.setups, set())
