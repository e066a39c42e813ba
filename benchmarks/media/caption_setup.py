# SPDX-License-Identifier: Apache-2.0
"""The model, clips and options, for the benchmarks of `vllm caption`."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from serving import HERE, VIDEO, VLLM, distinct_copy

from vllm.benchmarks.media_fleet import generate_fleet, shuffled

# The other options are what the commands choose for themselves.
ENGINE = """--load-format=dummy --dtype=bfloat16 --max-model-len=32768
--max-num-seqs=128 --max-num-batched-tokens=32768
--mm-processor-kwargs={"size":{"shortest_edge":65536,"longest_edge":9437184}}
""".split()  # noqa: SIM905
ENGINE += [f"--media-io-kwargs={json.dumps({'video': VIDEO})}"]
REQUEST = ["--max-tokens=150", '--extra-body={"ignore_eos": true}']


def parse(description: str | None, clips: int) -> tuple[argparse.Namespace, list[str]]:
    """The arguments, and the unknown ones, which go to the engine."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; logs are written beside it")
    add("--model", choices=["tiny", "2b", "8b"], default="2b")
    add("--clips", type=int, default=clips)
    add("--clip", type=Path, nargs="+", help="caption copies of it, not the fleet")
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    args, engine = parser.parse_known_args()
    args.clip = args.clip or generate_fleet(args.clip_dir)
    return args, [*ENGINE, *engine]


def make_model(shape: str, folder: Path) -> None:
    """It may overlap a command's start, unless `--preset` reads the model early."""
    subprocess.run([sys.executable, HERE / "make_model.py", shape, folder], check=True)


def model_folder(args: argparse.Namespace) -> Path:
    """Beside the clips. At the same path, vLLM finds again what it has compiled."""
    if not (folder := args.clip_dir.resolve() / f"model-{args.model}").exists():
        make_model(args.model, unfinished := folder.with_suffix(".partial"))
        unfinished.rename(folder)
    return folder


def make_copies(clips: Path | list[Path], count: int, folder: Path) -> list[Path]:
    folder.mkdir()
    order = shuffled(clips if isinstance(clips, list) else [clips], count)
    return [distinct_copy(clip, folder) for clip in order]


@contextmanager
def running(*arguments: object, **options: Any) -> Iterator[psutil.Popen]:
    """Run `vllm`. Killing it is enough, since what it starts ends with it."""
    process = psutil.Popen([*VLLM, *map(str, arguments)], **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.kill()


def is_server(child: psutil.Process) -> bool:
    # The check of CUDA IPC is a child too, and may end at any moment.
    with suppress(psutil.NoSuchProcess):
        return "pickle" in "".join(child.cmdline())
    return False


def wait_until(condition: Callable[[], object], process: psutil.Popen) -> None:
    while process.poll() is None and not condition():
        time.sleep(0.02)
    if not condition():
        sys.exit(f"error: vllm exited with {process.returncode}")


def count_in(file: Path, text: str) -> int:
    return file.read_bytes().count(text.encode()) if file.exists() else 0


def describe(output: Path) -> dict[str, Any]:
    lines = list(map(json.loads, output.read_bytes().splitlines()))
    good = [line for line in lines if "caption" in line]
    return {
        "lines": len(lines),
        "captioned": len({line["id"] for line in good}),
        "errors": sorted({line["error"] for line in lines if "error" in line})[:5],
        "frames": sorted({len(line["timestamps"]) for line in good}),
        **{
            key: sorted({line[key] for line in good})
            for key in ("decoder", "prompt_tokens", "completion_tokens")
        },
    }


def report(result: dict[str, Any], output: Path) -> None:
    output.write_text(json.dumps(result, indent=1) + "\n")
    print(json.dumps(result), flush=True)
