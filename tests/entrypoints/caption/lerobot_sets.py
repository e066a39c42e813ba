# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Small data sets in LeRobot's layouts, whose "videos" are text."""

import json
from pathlib import Path

import pyarrow
import pyarrow.parquet

TOP, WRIST = CAMERAS = ("observation.images.top", "observation.images.wrist")
_PATHS = {
    "2": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    "3": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}


def _write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def make_set(root, version="v3.0", lengths=(10, 20, 31), fps=30, **info):
    """In version 3, the wrist camera begins a new file with its second episode."""
    root, template = Path(root), _PATHS[version[1]]
    features = {key: {"dtype": "video"} for key in CAMERAS}
    features["action"] = {"dtype": "float32"}
    features["depth"] = {"dtype": "video", "info": {"video.is_depth_map": True}}
    usual = {"codebase_version": version, "fps": fps, "chunks_size": 2}
    usual |= {"video_path": template, "features": features, "robot_type": "so100"}
    _write(root / "meta/info.json", json.dumps(usual | info, indent=4))
    _write(root / "data/chunk-000/file-000.parquet", "actions")
    rows, clocks = [], {}
    for index, length in enumerate(lengths):
        row = {"episode_index": index, "tasks": [f"Task {index}"], "length": length}
        for key in CAMERAS:
            file = int(key == WRIST and index > 0)
            place = {"chunk_index": 0, "file_index": file}
            name = template.format(
                video_key=key, episode_index=index, episode_chunk=index // 2, **place
            )
            _write(root / name, f"{key.rpartition('.')[2]}-{Path(name).stem}")
            place["from_timestamp"] = clocks.get(name, 0.0)
            place["to_timestamp"] = clocks[name] = clocks.get(name, 0.0) + length / fps
            if version[1] == "3":
                row |= {f"videos/{key}/{field}": x for field, x in place.items()}
        rows.append(row)
    if version[1] == "2":
        lines = "".join(f"{json.dumps(row)}\n" for row in rows)
        _write(root / "meta/episodes.jsonl", lines)
        return root
    for number, part in enumerate([rows[:1], rows[1:]]):
        _write(table := root / f"meta/episodes/chunk-000/file-{number:03}.parquet")
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(part), table)
    return root
