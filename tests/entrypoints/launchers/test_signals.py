# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from vllm.entrypoints.launchers.utils.signals import exit_on_signals

MODEL = "distilbert/distilgpt2"


def test_only_the_first_signal_raises():
    with exit_on_signals(signal.SIGTERM):
        with pytest.raises(SystemExit, match="143"):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_programs_own_handler_stays():
    seen = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: seen.append(number))
    try:
        with exit_on_signals(signal.SIGTERM):
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert seen == [signal.SIGTERM]


@pytest.mark.slow_test
def test_run_batch_takes_its_engine_with_it(tmp_path):
    def row(tokens):
        body = {"model": MODEL, "prompt": "A", "max_tokens": tokens, "ignore_eos": True}
        request = {"custom_id": "a", "method": "POST", "url": "/v1/completions"}
        return json.dumps(request | {"body": body}) + "\n"

    batch, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    batch.write_text(row(1) + row(1000) * 50)
    command = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "run-batch"]
    command += ["-i", batch, "-o", output, "--model", MODEL, "--enforce-eager"]
    command += ["--dtype=float32", "--kv-cache-memory-bytes=100000000"]
    # Or the quick row may reach the engine last, and wait for all the others.
    command += ["--max-inflight=1"]
    process, engines = psutil.Popen(command, stdin=subprocess.DEVNULL), []
    try:
        while not (output.exists() and output.stat().st_size):
            assert process.poll() is None
            time.sleep(0.2)
        engines = process.children(recursive=True)
        assert engines
        process.terminate()
        assert process.wait(60) == 143
        left = psutil.wait_procs(engines, 20)[1]
        assert [p for p in left if p.status() != psutil.STATUS_ZOMBIE] == []
    finally:
        for each in (process, *engines):
            with suppress(psutil.NoSuchProcess):
                each.kill()
    assert json.loads(output.read_text().splitlines()[0])["error"] is None
