# SPDX-License-Identifier: Apache-2.0
"""Watch the memory of `vllm caption` and its engine over a run of tiny clips."""

import io
import sys
import tempfile
import time
from pathlib import Path

import av
import caption_setup as setup
import numpy as np


def write_tiny_clips(count: int, folder: Path) -> None:
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 2, width=64, height=64)
        for shade in range(0, 200, 50):
            picture = np.full((64, 64, 3), shade, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    (clip := folder.with_suffix(".mp4")).write_bytes(file.getvalue())
    setup.make_copies(clip, count, folder)


def main(scratch: Path) -> None:
    count, result = int(sys.argv[1]), Path(sys.argv[2])
    write_tiny_clips(count, scratch / "clips")
    model, output = scratch / "model", scratch / "out.jsonl"
    setup.make_model("tiny", model)
    command = ["caption", scratch / "clips", "-o", output, "--model", model]
    command += ["--load-format=dummy", "--max-model-len=512", "--max-tokens=1"]
    command += ['--extra-body={"ignore_eos": true}']
    rows = []
    with setup.running(*command, "--max-inflight=64") as process:
        # The last is taken just before the end, when the engine stops.
        for lines in (count // 10, count // 2, count - count // 100):
            while process.poll() is None and setup.count_in(output, "\n") < lines:
                time.sleep(0.5)
            family = [process, *process.children(recursive=True)]
            client, *engine = (p.memory_full_info().uss >> 20 for p in family)
            rows.append({"clips": lines, "own_mib": client, "engine_mib": sum(engine)})
        process.wait()
    setup.report({"private_memory": rows} | setup.describe(output), result)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: caption_memory.py CLIPS OUTPUT.json")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
