# SPDX-License-Identifier: Apache-2.0
"""Measure what tone mapping costs: load HEVC clips as they are, and tagged as HLG.

The tag changes no packet, so the decoding work is the same.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import av
from serving import HERE, VLLM

from vllm.benchmarks.media_fleet import KINDS, generate_fleet

TAGS = "transfer_characteristics=18:colour_primaries=9:matrix_coefficients=9"


def tagged_as_hlg(clip: Path, folder: Path) -> Path:
    copy = folder / f"hlg_{clip.name}"
    with av.open(clip) as source, av.open(copy, "w") as output:
        old: Any = source.streams.video[0]
        new: Any = output.add_stream_from_template(old, opaque=True)
        change = av.BitStreamFilterContext(f"hevc_metadata={TAGS}", old, new)
        for packet in source.demux(old):
            for changed in change.filter(packet if packet.size else None):
                changed.stream = new
                output.mux(changed)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to vllm bench media."
    )
    parser.add_argument("--output", type=Path, required=True, help="JSON")
    parser.add_argument("--clips", nargs="+", type=Path, help="default: the fleet's")
    parser.add_argument(
        "--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips"
    )
    args, options = parser.parse_known_args()
    clips = args.clips or [
        clip
        for kind, clip in zip(KINDS, generate_fleet(args.clip_dir))
        if kind.encoder == "libx265"
    ]
    with tempfile.TemporaryDirectory() as folder:
        files = [str(f) for c in clips for f in (c, tagged_as_hlg(c, Path(folder)))]
        command = [*VLLM, "bench", "media", *files, f"--output-json={args.output}"]
        subprocess.run([*command, *options], check=True)
    rows = json.loads(args.output.read_text())["results"]
    for sdr, hdr in zip(rows[::2], rows[1::2]):
        cpu = hdr["cpu_ms"] / sdr["cpu_ms"]
        time = sdr["clips_per_s"] / hdr["clips_per_s"]
        print(
            f"{sdr['backend']} {sdr['file']}: {cpu:.2f}x the CPU, {time:.2f}x the time"
        )


if __name__ == "__main__":
    main()
