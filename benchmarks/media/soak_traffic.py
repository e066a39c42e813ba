# SPDX-License-Identifier: Apache-2.0
"""The soak's requests, and the judgement of each reply."""

import asyncio
import base64
import math
import random
from collections import Counter
from pathlib import Path
from typing import Any

import aiohttp
import av
import numpy as np
from PIL import Image
from serving import distinct_copy

FRAMES, SAMPLED = 24, 8
MAX_FILE_MB = 64
KINDS = {
    "good": 8,
    "repeat": 2,
    "base64": 1,
    "two videos": 1,
    "image": 1,
    "refused, then good": 1,
    "damaged": 2,
    "corrupt": 1,
    "oversized": 1,
    "cancelled": 3,
}
ENCODER_OPTIONS = {
    "libx264": {"preset": "ultrafast", "x264-params": "ref=4:bframes=3:scenecut=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"},
}
Signature = dict[str, float]


def write_clip(path: Path, size: tuple[int, int], codec: str, seeds: list[int]) -> None:
    """Each seed gives a picture of large, coloured blocks."""
    name, _, pix_fmt = codec.partition(":")
    with av.open(path, "w") as container:
        stream: Any = container.add_stream(name, 25)
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt = size, pix_fmt or "yuv420p"
        context.options = {"g": "12", **ENCODER_OPTIONS.get(name, {})}
        for seed in seeds:
            blocks = np.random.default_rng(seed).integers(0, 256, (2, 2, 3), np.uint8)
            picture = Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode(None))


def distance(a: Signature, b: Signature) -> float:
    common = a.keys() & b.keys()
    if len(common) < len(a) // 2:
        return math.inf
    return sum(abs(a[token] - b[token]) for token in common) / len(common)


class Traffic:
    """A reply's first log-probabilities tell which frames the model was given."""

    def __init__(self, folder: Path, heights: list[int]) -> None:
        self.folder, self.url = folder, ""
        self.counts, self.faults = Counter[str](), Counter[str]()
        self.tolerance = self.worst = 0.0
        self._expected: dict[tuple[Path, ...], Signature] = {}
        self._random = random.Random(0)
        sizes = [(height * 16 // 9, height) for height in heights]
        formats = [(size, "libx264") for size in sizes * 2]
        formats += [(sizes[-1], "libx265:yuv420p10le"), (sizes[0], "mpeg4")]
        self.clips = [folder / f"{number}.mp4" for number in range(len(formats))]
        for number, (size, codec) in enumerate(formats):
            seeds = [100 * number + frame for frame in range(FRAMES)]
            write_clip(self.clips[number], size, codec, seeds)
        # The first clip with one wrong frame: the least that must be noticed.
        write_clip(folder / "control.mp4", *formats[0], [9999, *range(1, FRAMES)])
        Image.new("RGB", (640, 480), "teal").save(folder / "image.jpg")

        data = self.clips[0].read_bytes()
        damaged = {"empty": b"", "page": b"<html>Gone</html>", "cut": data[:400]}
        for name, content in damaged.items():
            (folder / f"{name}.mp4").write_bytes(content)
        self._damaged = [folder / f"{name}.mp4" for name in (*damaged, "missing")]
        with (folder / "large.mp4").open("wb") as file:
            file.truncate((MAX_FILE_MB + 1) << 20)

    async def _ask(self, *urls: str, **options: Any) -> tuple[int, Any]:
        kinds = ["image_url" if url.endswith(".jpg") else "video_url" for url in urls]
        content = [{"type": k, k: {"url": url}} for k, url in zip(kinds, urls)]
        body = {
            "messages": [{"role": "user", "content": content}],
            "max_tokens": 4,
            "ignore_eos": True,
            "logprobs": True,
            "top_logprobs": 20,
            "return_tokens_as_token_ids": True,
            **options,
        }
        # A connection for each request, so that they spread over the API processes.
        url = f"{self.url}/v1/chat/completions"
        async with aiohttp.request("POST", url, json=body) as reply:
            answer = await reply.json()
        if reply.status != 200:
            return reply.status, answer["error"]["message"]
        best = answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        return 200, {entry["token"]: entry["logprob"] for entry in best}

    async def learn(self) -> None:
        """Ask for each clip alone, while nothing else is going on."""
        control, image = self.folder / "control.mp4", self.folder / "image.jpg"
        cases = [(path,) for path in (*self.clips, control, image)]
        for case in (*cases, tuple(self.clips[:2])):
            status, signature = await self._ask(*(path.as_uri() for path in case))
            if status != 200:
                raise RuntimeError(f"{case} got {status}: {signature}")
            self._expected[case] = signature
        first = self._expected[self.clips[0],]
        self.tolerance = distance(first, self._expected[control,]) / 2
        if not 0 < self.tolerance < math.inf:
            raise RuntimeError("The model's output does not measure a wrong frame.")

    async def _good(self, case: tuple[Path, ...], *urls: str) -> str | None:
        status, answer = await self._ask(*urls)
        if status != 200:
            return f"{status}: {answer}"
        error = distance(answer, self._expected[case])
        self.worst = max(self.worst, error)
        return "wrong frames" if error > self.tolerance else None

    async def _bad(self, url: str, *allowed: int, **options: Any) -> str | None:
        status, answer = await self._ask(url, **options)
        return None if status in allowed else f"{status}: {str(answer)[:200]}"

    async def _send(self, kind: str, clip: Path, copy: Path) -> str | None:
        url, pick = copy.as_uri(), self._random
        if kind == "repeat":
            url = clip.as_uri()
        elif kind == "base64":
            data = base64.b64encode(copy.read_bytes()).decode()
            url = f"data:video/mp4;base64,{data}"
        elif kind == "two videos":
            return await self._good((clip, self.clips[1]), url, self.clips[1].as_uri())
        elif kind == "image":
            image = self.folder / "image.jpg"
            return await self._good((image,), image.as_uri())
        elif kind == "refused, then good":
            if fault := await self._bad(url, 400, logit_bias={"99999999": 1}):
                return fault
        elif kind == "damaged":
            return await self._bad(pick.choice(self._damaged).as_uri(), 400)
        elif kind == "corrupt":
            spoilt = bytearray(copy.read_bytes())
            for _ in range(20):
                spoilt[pick.randrange(len(spoilt))] = pick.randrange(256)
            copy.write_bytes(spoilt)
            return await self._bad(url, 200, 400)
        elif kind == "oversized":
            return await self._bad((self.folder / "large.mp4").as_uri(), 400)
        elif kind == "cancelled":
            ask = self._bad(url, 200, max_tokens=100)
            try:
                return await asyncio.wait_for(ask, 10 ** pick.uniform(-2, 0.5))
            except TimeoutError:
                pass  # The same clip must then be served as if nothing had happened.
        return await self._good((clip,), url)

    async def one(self) -> None:
        (kind,) = self._random.choices(list(KINDS), list(KINDS.values()))
        clip = self._random.choice(self.clips[: 1 if kind == "two videos" else None])
        copy = distinct_copy(clip, self.folder)
        try:
            fault = await self._send(kind, clip, copy)
        except (aiohttp.ClientError, TimeoutError) as error:
            fault = type(error).__name__
            await asyncio.sleep(1)
        copy.unlink()
        self.counts[kind] += 1
        if fault:
            self.faults[f"{kind}: {fault}"] += 1
