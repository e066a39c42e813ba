# SPDX-License-Identifier: Apache-2.0
"""Caption on two replicas that share a GPU under MPS, and kill one mid-run.

It fails if a clip is lost or a process is left. It needs nginx on PATH.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import caption_setup as setup
import psutil

from vllm.platforms import current_platform

# Both fit an 80 GiB card.
SHARING = ["--replicas=2", "--api-server-count=2", "--kv-cache-memory-bytes=20G"]


def mps_clients(replica: psutil.Process) -> set[int]:
    def ask(question: str) -> list[int]:
        reply = subprocess.check_output(
            ["nvidia-cuda-mps-control"],
            input=f"{question}\n",
            env=replica.environ(),
            text=True,
        )
        return [int(word) for word in reply.split() if word.isdecimal()]

    return {p for s in ask("get_server_list") for p in ask(f"get_client_list {s}")}


def main(scratch: Path) -> None:
    args, engine = setup.parse(__doc__, clips=192)
    (model := scratch / "model").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    output, log = scratch / "out.jsonl", args.output.with_suffix(".log")
    launch = ["replicas", model, f"--port={port}", *SHARING, *engine]
    caption = ["caption", scratch / "clips", "-o", output, f"--server=127.0.0.1:{port}"]
    with (
        log.open("w") as file,
        setup.running(*launch, stdout=file, stderr=file) as launcher,
    ):
        setup.make_model(args.model, model)
        setup.make_copies(args.clip, args.clips, scratch / "clips")
        setup.wait_until(lambda: setup.count_in(log, "All replicas are"), launcher)
        replicas = list(filter(setup.is_server, launcher.children()))
        result = {"device": current_platform.get_device_name(), "model": args.model}
        with setup.running(*caption, *setup.REQUEST, "--max-inflight=32") as client:
            setup.wait_until(
                lambda: setup.count_in(output, "\n") >= args.clips // 3, client
            )
            under_mps = None
            if current_platform.is_cuda():
                pids = mps_clients(replicas[0])
                families = [[r, *r.children(recursive=True)] for r in replicas]
                under_mps = [sum(p.pid in pids for p in f) for f in families]
            result["lines_at_kill"] = setup.count_in(output, "\n")
            result["processes_under_mps"] = under_mps
            setup.report(result, args.output)
            os.killpg(replicas[0].pid, signal.SIGKILL)
            status = client.wait()
        result |= {"exit_status": status} | setup.describe(output)
        setup.report(result, args.output)

        started, start = launcher.children(recursive=True), time.perf_counter()
        launcher.terminate()
        launcher.wait()
        result["stop_seconds"] = round(time.perf_counter() - start)
        left = psutil.wait_procs(started, 5)[1]
        left = [p for p in left if p.status() != psutil.STATUS_ZOMBIE]
        setup.report(result | {"processes_left": len(left)}, args.output)
    is_whole = result["lines"] == result["captioned"] == args.clips
    sys.exit(bool(status or left or not is_whole or 0 in (under_mps or [])))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
