# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A local Ray cluster: two nodes that each claim to have a GPU."""

import os
import secrets
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import boto3
import psutil

from tests.entrypoints.launchers.harness import (
    alive,
    engine_pids,
    events,
    make_clips,
    numbered,
    pretend_gpus,
    read_lines,
    running,
    told_mps,
    until,
)
from tests.multimodal.sources.s3_server import environment, s3_server, storage_at  # noqa: F401
from vllm.entrypoints.launchers.clip_transport import WHERE_USEFUL
from vllm.entrypoints.launchers.utils.tethered import TetheredProcess
from vllm.multimodal.sources.storage import store_and_key

from .harness import OUT, captioned

CLUSTER = """
import json, pathlib, signal
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(num_gpus=1, include_dashboard=False, no_monitor=True)
raylet = cluster.add_node(num_gpus=1).all_processes["raylet"][0].process
pathlib.Path("cluster").write_text(json.dumps([cluster.address, raylet.pid]) + "\\n")
signal.pause()
"""


@contextmanager
def cluster(monkeypatch, tmp_path):
    """Yields its address, and the process id of the second node's raylet."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Despite its name, this keeps Ray on the loopback address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without this file Ray asks cloud metadata addresses, even with reports off.
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    pretend_gpus(monkeypatch, 1)
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("TMPDIR", folder)
        process = TetheredProcess([sys.executable, "-c", CLUSTER])
        try:
            until(lambda: read_lines("cluster") or not process.is_running())
            yield read_lines("cluster")[0]
        finally:
            process.stop()


def assert_an_outage_is_waited_out(address):
    """Clips of a host that is down hold up no others, and get a second round."""
    urls = [f"mock://{host}.test/{n}.mp4" for host in ("a", "b") for n in range(20)]
    Path("down-a").write_text("422")
    options = ("-o", "far", "--ray", address, "--max-inflight=1")
    with running("caption", *urls, *options) as driver:
        until(lambda: len(read_lines("far")) == 20)
        Path("down-a").unlink()
        assert driver.wait(240) == 0
    assert sorted(line["id"] for line in read_lines("far")) == sorted(urls)


def assert_engines_get_the_commands_keys(address, endpoint):
    """The cluster was started with wrong ones."""
    with storage_at(endpoint):
        boto3.Session().client("s3").create_bucket(Bucket="for-ray")
        store, key = store_and_key("s3://for-ray/a.mp4")
        store.put(key, b"quick")
        options = ("-o", "stored", "--ray", address)
        with running("caption", "s3://for-ray/a.mp4", *options) as driver:
            assert driver.wait(240) == 0
    assert read_lines("stored")[0]["caption"].endswith("quick")


def test_killed_drivers_workers_and_nodes_lose_no_clip_and_leave_nothing(
    monkeypatch,
    tmp_path,
    s3_server,  # noqa: F811
):
    texts = numbered("quick", 20) + numbered("held", 40)
    make_clips(*texts, "bad 1")

    def holding(starts):
        """The engines among `starts` that are in the middle of a clip."""
        pids = {e["pid"] for e in events("clip") if e["clip"].startswith("held")}
        return [start["pid"] for start in starts if start["pid"] in pids]

    def nothing_is_left():
        started, stopped = (told_mps().count(f"{w} GPU-0") for w in ("start", "quit"))
        return started == stopped >= 2 and not alive(engine_pids())

    for name, value in environment(s3_server).items():
        monkeypatch.setenv(name, "wrong" if name.endswith("ACCESS_KEY") else value)
    with cluster(monkeypatch, tmp_path) as (address, node):
        command = ("caption", "clips", "-o", OUT, "--ray", address, "--max-inflight=4")
        with running(*command):
            until(lambda: len(holding(events("options"))) == 2 and read_lines())
        until(nothing_is_left, 60)
        kept = OUT.read_bytes()

        with running(*command) as driver:
            engines = until(
                lambda: len(pids := holding(events("options")[2:])) == 2 and pids
            )
            on_node = psutil.Process(node).children(recursive=True)
            (on_head,) = set(engines) - {process.pid for process in on_node}
            psutil.Process(on_head).parent().kill()
            until(lambda: holding(events("options")[4:]))
            (on_second,) = set(engines) - {on_head}
            for pid in (node, psutil.Process(on_second).ppid()):
                os.kill(pid, signal.SIGKILL)
            until(lambda: not alive(engines), 60)
            Path("go").touch()
            assert driver.wait(240) == 1
        until(nothing_is_left, 60)
        assert_an_outage_is_waited_out(address)
        assert_engines_get_the_commands_keys(address, s3_server)

    assert {e["options"]["mm_tensor_ipc"] for e in events("options")} == {WHERE_USEFUL}
    assert OUT.read_bytes().startswith(kept)
    assert (captioned(), len(read_lines())) == (sorted(texts), 61)
    assert {line["model"] for line in read_lines()} == {"Qwen/Qwen3-VL-2B-Instruct"}
