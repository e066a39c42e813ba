# SPDX-License-Identifier: Apache-2.0
"""The jobs of jobs.py: what each asks for, and the files that it asks about."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av

from vllm.benchmarks.media_fleet import generate_fleet

_RECORDED = ("web_1080", "web_720", "web_720_25", "short_hevc")
_REPEATS = 30
# From 1 to 12 megapixels.
_PHOTO_WIDTHS = (1200, 1600, 2048, 3000, 4000)


@dataclass(frozen=True)
class Job:
    files: str
    """`clips`, `recordings` or `photos`."""
    frames: int
    pixels: int
    """The most that the model takes, of all frames together."""
    tokens: int
    in_flight: int
    requests: int
    seconds: float
    """After these a load sends no more, even if requests are left."""
    drops_unchanged: bool = False

    def request(self, file: Path, is_ready_made: bool = False) -> dict[str, Any]:
        kind = "image_url" if self.files == "photos" else "video_url"
        content = [
            {"type": kind, kind: {"url": file.as_uri()}},
            {"type": "text", "text": "Describe this."},
        ]
        video: dict[str, Any] = {"min_frames": self.frames, "max_frames": self.frames}
        if self.drops_unchanged:
            video["drop_unchanged"] = True
        if is_ready_made:
            video |= {"video_backend": "ready_made", "pixels": self.pixels}
        size = {"shortest_edge": 65536, "longest_edge": self.pixels}
        return {
            "messages": [{"role": "user", "content": content}],
            "max_tokens": self.tokens,
            "ignore_eos": True,
            "media_io_kwargs": {"video": video} if self.frames else {},
            "mm_processor_kwargs": {"size": size},
        }


JOBS = {
    "captions": Job("clips", 16, 9_437_184, 150, 64, 312, 25),
    "labels": Job("clips", 16, 1_835_008, 8, 64, 520, 12),
    "recordings": Job("recordings", 32, 9_437_184, 150, 8, 96, 15),
    "one-recording": Job("recordings", 600, 25_165_824, 1, 1, 8, 8),
    "photos": Job("photos", 0, 1_048_576, 32, 64, 600, 6),
}


def _recording(clip: Path, folder: Path) -> Path:
    """The clip's packets, again and again."""
    if (path := folder / clip.name).exists():
        return path
    with av.open(unfinished := path.with_suffix(".partial"), "w", "mp4") as output:
        stream = None
        for repeat in range(_REPEATS):
            with av.open(clip) as source:
                video: Any = source.streams.video[0]
                stream = stream or output.add_stream_from_template(video)
                packets: list[Any] = [p for p in source.demux(video) if p.size]
                shift = repeat * sum(packet.duration for packet in packets)
                for packet in packets:
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    output.mux(packet)
    return unfinished.rename(path)


def _photo(clip: Path, width: int, folder: Path) -> Path:
    if not (path := folder / f"{clip.stem}-{width}.jpg").exists():
        with av.open(clip) as source:
            picture = next(source.decode(video=0)).to_image()
        picture.resize((width, width * 3 // 4)).save(path, quality=92)
    return path


def make_files(kind: str, folder: Path) -> list[Path]:
    """The files of one kind under `folder`, of which only missing ones are written."""
    fleet = {clip.stem: clip for clip in generate_fleet(folder)}
    if kind == "clips":
        # Stock's NVDEC passes 10 bits on as 16-bit numbers, of which its engine dies.
        return [clip for name, clip in fleet.items() if name != "phone_10_bit"]
    (folder := fleet["phone"].parent / kind).mkdir(exist_ok=True)
    if kind == "recordings":
        return [_recording(fleet[name], folder) for name in _RECORDED]
    sources = fleet["phone_4k"], fleet["phone"], fleet["web_1080"]
    return [_photo(clip, width, folder) for clip in sources for width in _PHOTO_WIDTHS]
