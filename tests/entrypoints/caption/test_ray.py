# SPDX-License-Identifier: Apache-2.0
"""A local Ray cluster: two nodes that each claim to have a GPU."""

import os
import secrets
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from vllm.entrypoints.launchers.utils.tethered import TetheredProcess

from .harness import (
    OUT,
    alive,
    captioned,
    engine_pids,
    events,
    free_port,
    make_clips,
    numbered,
    read_lines,
    running,
    until,
)

pytest.importorskip("ray")


@contextmanager
def cluster(monkeypatch, tmp_path):
    """Yields its address and its two nodes."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Despite its name, this keeps Ray from looking for the outward address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without this file Ray asks cloud metadata addresses, even with reports off.
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    port, nodes = free_port(), []

    def start(*options):
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
        command += ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--num-gpus=1"]
        command += ["--object-store-memory=100000000", "--disable-usage-stats"]
        command += ["--min-worker-port=0", "--max-worker-port=0", *options]
        with open(log := f"node{len(nodes)}.log", "wb") as output:
            nodes.append(TetheredProcess(command, output=output, grace=2))
        said = Path(log).read_text
        until(lambda: "Ray runtime started" in said() or not nodes[-1].is_running())
        assert nodes[-1].is_running(), said()

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("TMPDIR", folder)
        try:
            start("--head", f"--port={port}", "--include-dashboard=false")
            start(f"--address=127.0.0.1:{port}")
            yield f"127.0.0.1:{port}", nodes
        finally:
            for node in reversed(nodes):
                node.stop()


def test_killed_drivers_workers_and_nodes_lose_no_clip(
    fake_engine, monkeypatch, tmp_path
):
    texts = numbered("quick", 20) + numbered("held", 40)
    make_clips(*texts, "bad 1")

    def holding(starts):
        """The engines among `starts` that are in the middle of a clip."""
        pids = {e["pid"] for e in events("clip") if e["clip"].startswith("held")}
        return [start["pid"] for start in starts if start["pid"] in pids]

    with cluster(monkeypatch, tmp_path) as (address, (_, node)):
        command = ("caption", "clips", "-o", OUT, "--ray", address, "--max-inflight=4")
        with running(*command):
            until(lambda: len(holding(events("options"))) == 2 and read_lines())
        until(lambda: not alive(engine_pids()), 60)
        kept = OUT.read_bytes()

        with running(*command) as driver:
            engines = until(
                lambda: len(pids := holding(events("options")[2:])) == 2 and pids
            )
            on_node = psutil.Process(node.pid).children(recursive=True)
            (on_head,) = set(engines) - {process.pid for process in on_node}
            psutil.Process(on_head).parent().kill()
            until(lambda: holding(events("options")[4:]))
            os.killpg(node.pid, signal.SIGKILL)
            until(lambda: not alive(engines), 60)
            Path("go").touch()
            assert driver.wait(240) == 1
        until(lambda: not alive(engine_pids()), 60)

    assert OUT.read_bytes().startswith(kept)
    assert (captioned(), len(read_lines())) == (sorted(texts), 61)
    assert {line["model"] for line in read_lines()} == {"Qwen/Qwen3-VL-2B-Instruct"}
