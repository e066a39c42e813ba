# SPDX-License-Identifier: Apache-2.0
"""What the benchmarks that put a load on a server share."""

import sys
import uuid
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools"))

from servers import VLLM, Server, mps, set_affinity  # noqa: E402, F401

API_PROCESSES = 4
VIDEO = {"backend": "auto", "min_frames": 16, "max_frames": 16}
Row = dict[str, Any]


def request_for(clip: Path, tokens: int = 150) -> Row:
    content = [
        {"type": "video_url", "video_url": {"url": clip.as_uri()}},
        {"type": "text", "text": "Describe this video."},
    ]
    return {
        "messages": [{"role": "user", "content": content}],
        "max_tokens": tokens,
        "ignore_eos": True,
    }


def distinct_copy(clip: Path, folder: Path | str) -> Path:
    """A trailing `free` box defeats the caches and changes no frame."""
    copy = Path(folder, f"{uuid.uuid4()}{clip.suffix}")
    copy.write_bytes(clip.read_bytes() + b"\0\0\0\x18free" + uuid.uuid4().bytes)
    return copy


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def install_ready_made_plugin(folder: Path) -> None:
    (info := folder / "ready_made-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ready_made\nVersion: 0\n")
    entry = "[vllm.general_plugins]\nready_made = ready_made:register\n"
    (info / "entry_points.txt").write_text(entry)
