# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Make, from real footage, clips that `--skip` should drop and clips that it must keep.

    python benchmarks/media/skipping_clips.py FOLDER FILE...

Each clip is FOLDER/KIND/NAME.mkv. It needs the ffmpeg command.
"""

import argparse
import subprocess
from pathlib import Path

SECONDS = 3
H264 = "-c:v libx264 -preset veryfast -g 25 -crf"
HELD = "trim=end_frame=1,loop=-1:1,setpts=N/25/TB,fps=25"


def darkened(share: float) -> str:
    return (
        f"lutyuv=y=16+(val-16)*{share}:u=128+(val-128)*{share}:v=128+(val-128)*{share}"
        ",noise=c0s=6:c0f=t"
    )


def with_thing(part: int, x: str, y: str = "0.6") -> str:
    """A held frame, with a square that is 60 levels off and `1 / part` as high."""
    crop = f"crop=2*trunc(ih/{2 * part}+0.5):ow:x='iw*({x})':y='ih*{y}'"
    return (
        f"{HELD},split[a][b];[b]{crop},lutyuv=y='if(gt(val,128),val-60,val+60)'[c];"
        f"[a][c]overlay=x='W*({x})':y='H*{y}'"
    )


# The filter and the encoder of each kind.
KINDS = {
    "original": ("null", f"{H264} 18"),
    "night": (darkened(0.2), f"{H264} 23"),
    "deep-night": (darkened(0.08), f"{H264} 23"),
    "thing-30": (with_thing(30, "0.2+t/10"), f"{H264} 23"),
    "thing-30-back": (with_thing(30, "0.5-t/10"), f"{H264} 23"),
    "thing-30-lower": (with_thing(30, "0.2+t/10", "0.7"), f"{H264} 23"),
    "thing-30-parked": (with_thing(30, "0.3"), f"{H264} 23"),
    "thing-80": (with_thing(80, "0.2+t/10"), f"{H264} 23"),
    "thing-80-parked": (with_thing(80, "0.4"), f"{H264} 23"),
    "black": (darkened(0), f"{H264} 23"),
    "frozen": (HELD, f"{H264} 23"),
    "blurred": ("scale=iw/8:ih/8,scale=640:-2,gblur=6:steps=3", f"{H264} 23"),
}
# These are made from the original.
COPIES = {
    "copy-crf-28": ("null", f"{H264} 28"),
    "copy-crf-35": ("null", f"{H264} 35"),
    "copy-half-hevc": (
        "scale=2*trunc(iw/4):-2",
        "-c:v libx265 -preset ultrafast -crf 26 -x265-params log-level=none",
    ),
    "copy-mpeg4": ("null", "-c:v mpeg4 -q:v 6"),
    "copy-other-rate": ("fps=24", f"{H264} 23"),
}


def make(source: Path, target: Path, filter_: str, encoder: str) -> None:
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    even = "trim=start_frame=5,setpts=PTS-STARTPTS,crop=2*trunc(iw/2):2*trunc(ih/2),"
    graph = even * (source.parent.name != "original") + filter_
    command = ["ffmpeg", "-v", "fatal", "-i", str(source), "-an", "-t", str(SECONDS)]
    command += ["-filter_complex", graph, "-pix_fmt", "yuv420p", *encoder.split()]
    subprocess.run([*command, target], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    for file in args.files:
        name = f"{file.stem}.mkv"
        for kind, how in KINDS.items():
            make(file, args.folder / kind / name, *how)
        for kind, how in COPIES.items():
            make(args.folder / "original" / name, args.folder / kind / name, *how)


if __name__ == "__main__":
    main()
