# SPDX-License-Identifier: Apache-2.0
"""The CPU time that `vllm caption` takes to start and to resume a long manifest.

Each figure is a whole process's, imports included. To start is to list the clips and
find that no server listens. To resume is to find every clip in the output, and to
check that each local file, which is an empty one here, has not changed.
"""

import argparse
import csv
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
from serving import VLLM

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.credentials import token_of
from vllm.entrypoints.caption.job.file_version import FileVersion
from vllm.entrypoints.caption.job.paths import local_file
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.job.spec import CaptionJob

JOB = CaptionJob("m", "Describe this video.", 256)
ANSWER = {
    "caption": "A person walks a dog along a street, and a bus goes by. " * 6,
    "finish_reason": "stop",
    "timestamps": [round(n * 0.667, 3) for n in range(16)],
    "duration": 10.0,
    "decoder": "nvdec",
    "prompt_tokens": 4700,
    "completion_tokens": 84,
}
OWN_FIELDS = ("id", "path", "source_id", "start", "end")
SIGNATURE = (
    "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=KEY%2F20260101%2Fus-east-1%2Fs3"
    "%2Faws4_request&X-Amz-Date=20260101T000000Z&X-Amz-Expires=604800"
    "&X-Amz-SignedHeaders=host&X-Amz-Signature={:064x}"
)
Row = dict[str, object]


def file_row(number: int, name: str, folder: Path) -> tuple[Row, Clip]:
    row: Row = {"id": f"v{number}", "path": name, "duration": 10}
    return row, Clip(f"v{number}", f"{folder}/{name}")


def url_row(number: int, name: str, folder: Path) -> tuple[Row, Clip]:
    url = f"https://example.invalid/{name}"
    return {"url": url, "name": f"Clip {number}"}, Clip(url, url)


def signed_row(number: int, name: str, folder: Path) -> tuple[Row, Clip]:
    row, clip = url_row(number, name, folder)
    return row | {"url": f"{clip.path}?{SIGNATURE.format(number)}"}, clip


def token_row(number: int, name: str, folder: Path) -> tuple[Row, Clip]:
    row, clip = url_row(number, name, folder)
    return row | {"url": f"{clip.path}?token={number:032x}&expires=1"}, clip


def range_row(number: int, name: str, folder: Path) -> tuple[Row, Clip]:
    start, path = number * 7 % 36000 / 10, f"{folder}/{name}"
    end = round(start + 8.25, 2)
    id_ = f"{path}#t={start:g},{end:g}"
    clip = Clip(id_, path, source_id=path, start=start, end=end)
    return {"path": name, "start": start, "end": end}, clip


MANIFESTS = {
    "files.csv": file_row,
    "files.jsonl": file_row,
    "urls.parquet": url_row,
    "ranges.csv": range_row,
    "signed.csv": signed_row,
    "tokens.csv": token_row,
}


def version_of(clip: Clip, row: Row) -> FileVersion:
    """What a run would have recorded. A local clip's file is made for that."""
    if (file := local_file(clip.path)) is None:
        return FileVersion(1 << 20, "0" * 16, token=token_of(str(row["url"])))
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    return FileVersion.of_status(file.stat())._replace(sample="0" * 16)


def write_files(manifest: Path, output: Path, count: int) -> None:
    """A manifest, and the output of a job that has finished it."""
    chance, rows = random.Random(0), []
    model_line = json.loads(Record.of(JOB, Clip("", ""), **ANSWER).to_line())
    shared = {key: value for key, value in model_line.items() if key not in OWN_FIELDS}
    start = json.dumps(shared)[:-1]
    with output.open("w") as done:
        for number in range(count):
            name = f"clips/{number % 977}/{chance.getrandbits(64):016x}.mp4"
            row, clip = MANIFESTS[manifest.name](number, name, manifest.parent)
            rows.append(row)
            own = {key: getattr(clip, key) for key in OWN_FIELDS}
            own = {key: value for key, value in own.items() if value is not None}
            own["file_version"] = str(version_of(clip, row))
            done.write(f"{start}, {json.dumps(own)[1:]}\n")
    if manifest.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), manifest)
        return
    with manifest.open("w", newline="") as file:
        if manifest.suffix == ".jsonl":
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
        else:
            csv.writer(file).writerows([rows[0], *map(dict.values, rows)])


def measure(status: int, *arguments: object) -> dict[str, float]:
    start = time.perf_counter()
    process = subprocess.Popen([*VLLM, "caption", *map(str, arguments)], stdout=2)
    _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        sys.exit(f"error: vllm caption {arguments} ended in an unexpected way")
    cpu = usage.ru_utime + usage.ru_stime
    wall = time.perf_counter() - start
    return {"cpu_s": round(cpu, 1), "wall_s": round(wall, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--manifests", nargs="+", choices=MANIFESTS, default=MANIFESTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, socket.socket() as unused:
        new, done = Path(name, "new.jsonl"), Path(name, "done.jsonl")
        unused.bind(("127.0.0.1", 0))
        nowhere = f"--server=127.0.0.1:{unused.getsockname()[1]}"
        print(json.dumps({"imports_alone": measure(2, "-o", new)}), flush=True)
        for kind in args.manifests:
            write_files(manifest := Path(name, kind), done, args.rows)
            result = {
                "manifest": kind,
                "rows": args.rows,
                "start": measure(2, manifest, "-o", new, nowhere),
                "resume": measure(0, manifest, "-o", done, "--model=m"),
            }
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
