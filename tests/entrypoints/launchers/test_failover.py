# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One launch, with real nginx and eight fake GPUs, whose replicas fail in turn."""

import http.client
import os
import signal
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from vllm.entrypoints.launchers.clip_transport import WHERE_USEFUL

from .harness import (
    alive,
    ask,
    events,
    free_port,
    numbered,
    pretend_gpus,
    running,
    told_mps,
    until,
)

GPUS = [f"GPU-{number}" for number in range(8)]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("node"), free_port()
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.chdir(folder)
        patch.setenv("FAKE_FOLDER", str(folder))
        patch.setenv("FAKE_NO_IPC", GPUS[5])
        pretend_gpus(patch, len(GPUS))
        with running("replicas", "m", "--port", port, stdout=log) as process:
            yield folder, port
            process.terminate()
            process.wait(120)
        expected = [f"{word} {gpu}" for word in ("quit", "start") for gpu in GPUS]
        assert sorted(told_mps()) == expected


def replicas():
    """The latest start on each GPU."""
    return {e["env"]["CUDA_VISIBLE_DEVICES"]: e for e in events("options")}


def pids():
    return [start["pid"] for start in replicas().values()]


def all_are_ready():
    log = Path("log").read_text()
    starts = len(GPUS) + log.count("Restarting it")
    return log.count("is ready") == starts and len(alive(pids())) == len(GPUS)


@pytest.fixture
def port(node, in_own_folder, monkeypatch):
    """All replicas are serving, and one that fails stays away until the test ends."""
    monkeypatch.chdir(node[0])
    until(all_are_ready)
    Path("loading").touch()
    yield node[1]
    for name in ("loading", "go", "strike", *Path().glob("full-*")):
        Path(name).unlink(missing_ok=True)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(64) as threads:
        yield threads
        Path("go").touch()


def takers(clip):
    """The replicas that were given this clip, in order."""
    return [event["pid"] for event in events("clip") if event["clip"] == clip]


def status(port, text):
    with ask(port, text.encode()) as reply:
        assert reply.status != 200 or f"Hi {text}".encode() in reply.read()
        return reply.status


def test_each_gpu_has_its_own_mps_and_its_own_check_of_cuda_ipc(port):
    for gpu, start in replicas().items():
        pipes = Path(start["env"]["CUDA_MPS_PIPE_DIRECTORY"])
        assert (pipes / "daemon").read_text() == f"{gpu}\n"
        expected = None if gpu == GPUS[5] else WHERE_USEFUL
        assert start["options"].get("mm_tensor_ipc") == expected
    log = Path("log").read_text().splitlines()
    (warning,) = (line for line in log if "CUDA IPC" in line)
    assert GPUS[5] in warning and warning.endswith("invalid device context")


def test_no_request_fails_while_one_replica_is_healthy(port, pool):
    *doomed, _ = pids()
    for pid, number in zip(doomed, [signal.SIGUSR1, signal.SIGKILL] * 4):
        os.kill(pid, number)
    texts = numbered("slow", 200)
    assert Counter(pool.map(status, [port] * 200, texts)) == {200: 200}
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
    # Those whose engines alone died are replaced too.
    until(lambda: not alive(doomed))


def test_a_request_that_kills_engines_takes_three_and_no_other_request(port, pool):
    # Enough that some follow it to its second replica, and then need a last try.
    texts, before = numbered("held beside", 63), pids()
    replies = pool.map(status, [port] * len(texts), texts)
    until(lambda: sum("beside" in e["clip"] for e in events("clip")) == len(texts))
    Path("strike").touch()
    result = pool.submit(ask, port, b"fatal")
    until(lambda: len(takers("fatal")) >= 2 and not alive(takers("fatal")[:2]))
    Path("go").touch()
    assert Counter(replies) == {200: len(texts)}
    with result.result() as reply:
        assert (reply.status, reply.headers["X-Should-Retry"]) == (502, "false")
        assert b"3 replicas failed while they had this request" in reply.read()
    assert len(takers("fatal")) == 3
    until(lambda: set(alive(before)) == set(before) - set(takers("fatal")))


def test_requests_that_two_replicas_failed_take_turns(port, pool):
    """So if one of them stops a third, that fails none of the others."""
    first, second, last, *others = pids()
    for pid in others:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(psutil.pid_exists, others)))
    texts = numbered("held twice", 30)

    def given_to(*replicas):
        taken = [event for event in events("clip") if event["clip"] in texts]
        return {event["clip"] for event in taken if event["pid"] in replicas}

    replies = pool.map(status, [port] * len(texts), texts)
    until(lambda: given_to(first, second, last) == set(texts))
    # nginx may have spread them unevenly, and the first must have enough to pass on.
    last, second, first = sorted((first, second, last), key=lambda p: len(given_to(p)))
    os.kill(first, signal.SIGKILL)
    until(lambda: given_to(second, last) == set(texts))
    twice = given_to(first) & given_to(second)
    os.kill(second, signal.SIGKILL)
    until(lambda: given_to(last) > set(texts) - twice)
    time.sleep(0.5)
    assert len(given_to(last) & twice) == 1 < len(twice)
    Path("go").touch()
    assert Counter(replies) == {200: len(texts)}


def test_one_requests_error_is_passed_on_and_costs_no_replica(port, pool):
    before = pids()
    with ask(port, b"broken once") as reply:
        assert (reply.status, reply.headers["X-Should-Retry"]) == (500, "false")
        assert b"Something broke." in reply.read()
    assert len(set(takers("broken once"))) == 3
    assert (status(port, "bad 1"), len(takers("bad 1"))) == (400, 1)
    texts = [*numbered("broken", 16), *numbered("slow", 48)]
    assert Counter(pool.map(status, [port] * 64, texts)) == {500: 16, 200: 48}
    assert alive(before) == before


def test_a_full_replica_passes_requests_on_until_all_are_full(port, pool):
    for pid in pids()[:2]:
        Path(f"full-{pid}").touch()
    assert Counter(pool.map(status, [port] * 32, numbered("quick", 32))) == {200: 32}
    for pid in pids():
        Path(f"full-{pid}").touch()
    with ask(port, b"quick") as reply:
        assert (reply.status, reply.headers["X-Should-Retry"]) == (503, None)


def test_a_large_upload_and_a_stream_are_retried_whole(port, pool):
    result = pool.submit(ask, port, b"held large".ljust(30 << 20))
    os.kill(until(lambda: takers("held large"))[0], signal.SIGUSR1)
    until(lambda: len(takers("held large")) == 2)
    assert events("clip")[-1]["size"] == 30 << 20

    *doomed, last = sorted(pids(), key=takers("held large")[1].__eq__)
    for pid in alive(doomed):
        os.kill(pid, signal.SIGUSR1)
    with ask(port, b"streamed", stream=True) as stream:
        assert stream.readline() == b"data: first\n"
        Path("go").touch()
        assert stream.read() == b""
    assert b"Hi held large" in result.result().read()

    Path("go").unlink()
    with ask(port, b"cut short", stream=True) as stream:
        os.kill(last, signal.SIGUSR1)
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    with ask(port, b"quick") as reply:
        assert (reply.status, reply.headers["X-Should-Retry"]) == (502, None)
        assert b"No replica is serving" in reply.read()
