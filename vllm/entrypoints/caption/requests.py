# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The third stage: a clip's chat request, and the reading of its reply."""

import asyncio
import json
import math
import os
import stat
import sys
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pybase64

from vllm import envs

from .files import open_file
from .job import CaptionError, Clip, Job, is_unicode, local_file
from .media import UPLOAD_TYPES, media_of
from .time_ranges import fragment

_CHUNK_BYTES = 3 << 18  # A multiple of 3, so the chunks' base64 can be joined.
_ROUNDING = 0.002


class ClipError(Exception):
    """This clip fails, and the run goes on."""


def file_size(file: Path) -> int:
    """The size of a file that a server could be given."""
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ClipError("Cannot read the file: it is not a regular file")
        file.open("rb").close()
    except OSError as error:
        raise ClipError(f"Cannot read the file: {error.strerror}") from None
    except ValueError as error:
        raise ClipError(f"The file's name cannot be used here: {error}") from None
    return status.st_size


def check_upload(size: int) -> None:
    """Refuse what a server would take whole into its memory, only to refuse it."""
    if 0 < (limit := envs.VLLM_MAX_VIDEO_FILESIZE_MB) << 20 < size:
        raise ClipError(
            f"The file is larger than VLLM_MAX_VIDEO_FILESIZE_MB={limit}. "
            "With --send-paths it need not be uploaded"
        )


def _sampling(job: Job) -> dict[str, Any]:
    """Some models' rules take `num_frames`. Qwen's takes only a least and a most."""
    options: dict[str, Any] = {"fps": job.fps} if job.fps else {}
    if job.num_frames:
        options |= {"num_frames": job.num_frames, "max_frames": job.num_frames}
        options["min_frames"] = min(4, job.num_frames) if job.fps else job.num_frames
    return options


def _body(job: Job, clip: Clip, served_name: str, url: str | None) -> bytes:
    job = job.asking(clip.question)
    fields: dict[str, Any] = {
        "max_tokens": job.max_tokens,
        "temperature": job.temperature,
        "return_video_info": True,
        **job.extra_body,
        "model": served_name,
    }
    if sampling := _sampling(job):
        media = fields.get("media_io_kwargs") or {}
        fields["media_io_kwargs"] = media | {"video": sampling | media.get("video", {})}
    if job.json_schema is not None:
        schema = {"name": "labels", "schema": job.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    content: list[dict[str, Any]] = [{"type": "text", "text": job.prompt_for(clip)}]
    if url is not None:
        # The clip comes first, so that all its questions share a cached prefix.
        part = f"{media_of(clip.path, job.media)}_url"
        url += fragment(clip).replace("#", "&") if "#" in url else fragment(clip)
        content.insert(0, {"type": part, part: {"url": url}})
    messages: list[dict[str, Any]] = [{"role": "user", "content": content}]
    if job.system_prompt is not None:
        messages.insert(0, {"role": "system", "content": job.system_prompt})
    return json.dumps({"messages": messages, **fields}).encode()


def _url(clip: Clip, send_path: bool) -> str | None:
    """Where the server can fetch the clip, unless it must be uploaded."""
    path, part = clip.path, ""
    if clip.stored_in is not None:
        path, offset, size = clip.stored_in
        part = f"#bytes={offset}-{offset + size - 1}"
    if (file := local_file(path)) is None:
        return path + part
    # A server cannot open a `file:` URL that is not UTF-8.
    return file.as_uri() + part if send_path and is_unicode(os.fspath(file)) else None


def _upload_start(job: Job, clip: Clip) -> str:
    return f"data:{UPLOAD_TYPES[media_of(clip.path, job.media)]};base64,"


def shown_request(job: Job, clip: Clip, send_path: bool) -> Any:
    """The request, with three dots for an upload's bytes."""
    url = _url(clip, send_path) or f"{_upload_start(job, clip)}..."
    return json.loads(_body(job, clip, job.model, url))


def request_body(
    job: Job, clip: Clip, served_name: str, send_path: bool
) -> bytes | AsyncIterator[bytes]:
    if url := _url(clip, send_path):
        return _body(job, clip, served_name, url)
    start = _upload_start(job, clip)
    # No text in JSON has a bare quote, so a prompt cannot hold this.
    marker = f'"url": "{start}'.encode()
    head, _, tail = _body(job, clip, served_name, start).partition(marker)
    return _upload(head + marker, clip, tail)


def request_without_clip(job: Job, clip: Clip, served_name: str) -> bytes:
    """The job's request with nothing of the clip's own, to see which is at fault."""
    return _body(job, replace(clip, prompt="Hello."), served_name, None)


async def _upload(head: bytes, clip: Clip, tail: bytes) -> AsyncIterator[bytes]:
    yield head
    path, offset, left = clip.stored_in or (clip.path, 0, sys.maxsize)
    with open_file(path) as source:
        source.seek(offset)
        while chunk := await asyncio.to_thread(source.read, min(left, _CHUNK_BYTES)):
            left -= len(chunk)
            yield pybase64.b64encode(chunk)
    yield tail


def error_message(status: int, reply: bytes) -> str:
    try:
        return str(json.loads(reply)["error"]["message"]) or f"HTTP {status}"
    except (ValueError, LookupError, TypeError):
        return f"The server answered HTTP {status}"


def check_range(clip: Clip, reply: bytes) -> None:
    """A server without time ranges would describe the whole file, and not say so."""
    if clip.start is None:
        return
    videos = json.loads(reply).get("video_info")
    times = [time for video in videos or () for time in video.get("timestamps") or ()]
    first, last = clip.start - _ROUNDING, (clip.end or math.inf) + _ROUNDING
    if videos is None or not all(first <= time <= last for time in times):
        raise CaptionError(
            f"The server ignored the time range {fragment(clip)}. It needs a newer vLLM"
        )


def read_reply(job: Job, reply: bytes) -> dict[str, Any]:
    """The fields that a completion gives to a `Record`."""
    try:
        completion = json.loads(reply)
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        video = (completion.get("video_info") or [{}])[0]
        text = (choice["message"]["content"] or "").strip()
        reason = choice.get("finish_reason")
        outcome = {
            "finish_reason": reason,
            **{key: video.get(key) for key in ("timestamps", "duration", "decoder")},
            **{key: usage.get(key) for key in ("prompt_tokens", "completion_tokens")},
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ConnectionError("its reply is not a chat completion") from None
    # A server that is shutting down returns what it has so far.
    if reason in ("abort", "error"):
        raise ConnectionError("it cut the caption short")
    # With `ignore_eos`, a benchmark asks for a number of tokens, whatever they say.
    if not text and not job.extra_body.get("ignore_eos"):
        advice = ". Raise --max-tokens" * (reason == "length")
        return outcome | {"error": f"The model's answer is empty{advice}"}
    if job.json_schema is None:
        return outcome | {"caption": text}
    if reason == "length":
        return outcome | {"error": "The labels were cut short. Raise --max-tokens"}
    try:
        return outcome | {"caption": text, "labels": json.loads(text)}
    except ValueError:
        return outcome | {"error": "The model's answer is not JSON"}
