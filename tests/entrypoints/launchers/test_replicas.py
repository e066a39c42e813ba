# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The launcher with real nginx, and fake replicas."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from vllm.entrypoints.launchers import replica_health, replicas
from vllm.entrypoints.launchers.replica_plan import by_locality, plan_replicas
from vllm.entrypoints.launchers.replicas import Replica
from vllm.entrypoints.launchers.video_defaults import Machine

from .harness import (
    alive,
    ask,
    descendants,
    engine_pids,
    events,
    free_port,
    is_listening,
    make_clips,
    numbered,
    pretend_gpus,
    running,
    told_mps,
    until,
)
from .test_presets import model

pytestmark = pytest.mark.usefixtures("fake_engine")


@contextmanager
def two_replicas(*options):
    port = free_port()
    options = ("--replicas=2", "--port", port, *options)
    with (
        open("log", "w") as log,
        running("replicas", "m", *options, stdout=log) as process,
    ):
        until(lambda: "All replicas are serving" in Path("log").read_text())
        yield process, port


def stop_and_check(process, port, number):
    pids = descendants(process) + engine_pids()
    process.send_signal(number)
    process.wait(60)
    until(lambda: not alive(pids), 30)
    assert not is_listening(port)


def test_nginx_streams_and_retries_and_dies_with_the_launcher(monkeypatch):
    make_clips("held")
    pretend_gpus(monkeypatch, 1)
    shared = two_replicas("--kv-cache-memory-bytes=1G")
    with shared as (process, port), ThreadPoolExecutor() as pool:
        with ask(port, "clips/000.mp4", stream=True) as stream:
            assert stream.readline() == b"data: first\n"
        reply = pool.submit(ask, port, "clips/000.mp4")
        until(lambda: len(events("clip")) == 2)
        os.kill(events("clip")[1]["pid"], signal.SIGKILL)
        Path("go").touch()
        assert b"Hi held" in reply.result().read()
        stop_and_check(process, port, signal.SIGKILL)
    # Two daemons on one GPU would take turns at it.
    assert told_mps() == ["start GPU-0", "quit GPU-0"]


def test_a_frozen_replica_is_replaced(monkeypatch):
    (share,) = plan_replicas(Machine(1), list(os.sched_getaffinity(0)), 1, None)
    replica = Replica(0, {"model": "m"}, share, {})
    with closing(replica.server) as server:
        server.start()
        until(lambda: replica.tend() and replica.has_served)
        frozen = events("options")[0]["pid"]
        monkeypatch.setattr(replica_health, "_FROZEN_SECONDS", 0.5)
        monkeypatch.setattr(replicas, "_STOP_SECONDS", 0.5)
        os.kill(frozen, signal.SIGSTOP)
        until(lambda: replica.tend() and len(events("options")) == 2)
        assert not alive([frozen])


def scrape(port, name):
    page = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    (family,) = (f for f in text_string_to_metric_families(page) if f.name == name)
    return family


def test_the_metrics_are_those_of_all_replicas():
    with two_replicas() as (_, port):
        for text in numbered("clip", 5):
            ask(port, text.encode())
        done = scrape(port, "vllm:request_success")
        assert done.type == "counter"
        labels = [{"model_name": 'a "b', "replica": number} for number in "01"]
        assert [sample.labels for sample in done.samples] == labels
        assert sum(sample.value for sample in done.samples) == 5
        Path("loading").touch()
        os.kill(events("options")[0]["pid"], signal.SIGKILL)
        up = scrape(port, "vllm:replica_up").samples
        assert sorted(sample.value for sample in up) == [0, 1]
        assert len(scrape(port, "vllm:request_success").samples) == 1


def test_only_an_engine_without_progress_is_restarted(monkeypatch):
    monkeypatch.setenv("VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "1")
    with two_replicas() as (_, port), ThreadPoolExecutor() as pool:
        # One is idle. The other is busy, and then paused with its request.
        reply = pool.submit(ask, port, b"held")
        time.sleep(2.5)
        Path("asleep").touch()
        time.sleep(2.5)
        Path("go").touch()
        assert reply.result().status == 200 and len(events("options")) == 2
        Path("asleep").unlink()
        for starts, kind in enumerate(["hangs", "spins"], 3):
            Path("hung").unlink(missing_ok=True)
            assert f"Hi {kind}" in ask(port, kind.encode()).read().decode()
            until(lambda n=starts: Path("log").read_text().count("is ready") == n)
    assert Path("log").read_text().count("makes no progress") == 2


@pytest.mark.parametrize(
    ("model", "is_taken", "message"),
    [("m", True, b"nginx cannot serve"), ("missing", False, b"did not start")],
)
def test_a_failed_launch_says_why(model, is_taken, message):
    port = free_port()
    with (
        socket.create_server(("127.0.0.1", port if is_taken else 0)),
        running("replicas", model, "--port", port, stderr=subprocess.PIPE) as process,
    ):
        assert message in process.communicate(timeout=120)[1]
        assert process.returncode == 1
    assert not is_listening(port)


def gpu_machine(count):
    return Machine(50, tuple("abcdefgh"[:count]), 80, is_cpu=False)


@pytest.mark.parametrize("count", range(1, 9))
def test_each_gpu_gets_a_replica_and_a_fair_share_of_the_cores(count):
    shares = plan_replicas(gpu_machine(count), range(50), 1, None)
    assert [s.machine.gpus for s in shares] == [(gpu,) for gpu in "abcdefgh"[:count]]
    assert [core for share in shares for core in share.cores] == list(range(50))
    assert min(len(share.cores) for share in shares) == 50 // count


def test_a_replica_sees_only_its_own_gpus():
    share = plan_replicas(gpu_machine(4), list(os.sched_getaffinity(0)), 2, None)[1]
    mps = {"CUDA_VISIBLE_DEVICES": "a,b,c,d", "CUDA_MPS_PIPE_DIRECTORY": "pipes"}
    with closing(Replica(1, {"model": "m"}, share, mps).server) as server:
        server.start()
        (start,) = until(lambda: events("options"))
    assert start["env"].items() >= (mps | {"CUDA_VISIBLE_DEVICES": "c,d"}).items()
    assert start["cores"] == sorted(share.cores)


def test_replicas_may_span_or_share_gpus():
    pairs = plan_replicas(gpu_machine(5), range(50), 2, None)
    assert [share.machine.gpus for share in pairs] == [("a", "b"), ("c", "d")]
    shared = plan_replicas(gpu_machine(1), [7], 1, 2)
    found = [(s.machine.gpus, s.machine.gpu_bytes, s.cores) for s in shared]
    assert found == [(("a",), 40, [7])] * 2
    with pytest.raises(ValueError, match="needs 2 GPUs"):
        plan_replicas(gpu_machine(1), [0], 2, None)


def test_a_share_of_cores_keeps_to_one_socket(tmp_path):
    for cpu in range(8):
        (folder := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (folder / "physical_package_id").write_text(str(cpu // 2 % 2))
        (folder / "core_id").write_text(str(cpu % 2))
    assert by_locality(range(8), tmp_path) == [0, 4, 1, 5, 2, 6, 3, 7]


def test_every_replica_gets_the_preset_and_the_python_front_end(monkeypatch):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "auto")
    pretend_gpus(monkeypatch, 2)
    options = (model(), "--preset=fast", "--port", free_port())
    with open("log", "w") as log, running("replicas", *options, stdout=log):
        until(lambda: "All replicas are serving" in Path("log").read_text())
    assert Path("log").read_text().count("--preset fast sets --quantization") == 1
    assert [e["options"]["kv_cache_dtype"] for e in events("options")] == ["fp8"] * 2
    assert [event["rust"] for event in events("options")] == ["0"] * 2


def test_a_storages_outage_is_no_replicas_failure():
    """Or else, of two replicas, each would take such requests one at a time."""
    texts = [text.encode() for text in numbered("stored", 6)]
    with two_replicas() as (_, port), ThreadPoolExecutor(6) as pool:
        replies = pool.map(ask, [port] * 6, texts)
        try:
            until(lambda: len(events("clip")) == 12, 30)
        finally:
            Path("go").touch()
        for reply in replies:
            assert (reply.status, reply.headers["X-Should-Retry"]) == (502, None)
