# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip's chat request."""

import asyncio
import json
import os
import stat
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, cast

import pybase64
from msgspec.structs import replace

from vllm import envs
from vllm.utils.math_utils import cdiv
from vllm.utils.url_secrets import without_secrets

from ..job.clip import Clip
from ..job.media import UPLOAD_TYPES, media_of
from ..job.paths import is_unicode, local_file, split_part
from ..job.spec import CaptionJob
from ..job.time_ranges import fragment
from ..storage.files import open_file

_CHUNK_BYTES = 3 << 18  # A multiple of 3, so the chunks' base64 can be joined.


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


def _sampling(job: CaptionJob) -> dict[str, Any]:
    """The options for --fps and --num-frames.

    Some models' rules take `num_frames`. Qwen's takes only a least and a most.
    """
    options: dict[str, Any] = {"fps": job.fps} if job.fps else {}
    if job.num_frames:
        options |= {"num_frames": job.num_frames, "max_frames": job.num_frames}
        options["min_frames"] = min(4, job.num_frames) if job.fps else job.num_frames
    return options


def _body(job: CaptionJob, clip: Clip, served_name: str, url: str | None) -> bytes:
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
        for pair in [*split_part(clip.path)[1].split("&"), fragment(clip)[1:]]:
            # An upload is the member itself, and a member's URL has its bytes already.
            if pair and not pair.startswith("bytes="):
                url += f"{'&' if '#' in url else '#'}{pair}"
        content.insert(0, {"type": part, part: {"url": url}})
    messages: list[dict[str, Any]] = [{"role": "user", "content": content}]
    if job.system_prompt is not None:
        messages.insert(0, {"role": "system", "content": job.system_prompt})
    return json.dumps({"messages": messages, **fields}).encode()


def _url(clip: Clip, send_path: bool) -> str | None:
    """Where the server can fetch the clip, unless it must be uploaded."""
    path, part = split_part(clip.path)[0], ""
    if clip.stored_in is not None:
        path, offset, size = clip.stored_in
        part = f"#bytes={offset}-{offset + size - 1}"
    if (file := local_file(path)) is None:
        return path + part
    # A server cannot open a `file:` URL that is not UTF-8.
    return file.as_uri() + part if send_path and is_unicode(os.fspath(file)) else None


def _upload_start(job: CaptionJob, clip: Clip) -> str:
    return f"data:{UPLOAD_TYPES[media_of(clip.path, job.media)]};base64,"


def shown_request(job: CaptionJob, clip: Clip, send_path: bool) -> Any:
    """The request, with three dots for a URL's query and for an upload's bytes."""
    url, mark, part = (_url(clip, send_path) or "").partition("#")
    url = without_secrets(url) + mark + part or f"{_upload_start(job, clip)}..."
    return json.loads(_body(job, clip, job.model, url))


class Upload:
    """A body that holds a local clip, which is read as it is sent.

    Its length tells the server how much of its memory to set aside.
    """

    def __init__(self, head: bytes, clip: Clip, tail: bytes) -> None:
        self._head, self._tail = head, tail
        self._path, self._offset, most = clip.stored_in or (clip.path, 0, sys.maxsize)
        there = file_size(cast(Path, local_file(self._path))) - self._offset
        self._size = max(0, min(most, there))

    def __len__(self) -> int:
        return len(self._head) + 4 * cdiv(self._size, 3) + len(self._tail)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._head
        with open_file(self._path) as source:
            source.seek(self._offset)
            for done in range(0, self._size, _CHUNK_BYTES):
                wanted = min(self._size - done, _CHUNK_BYTES)
                if len(chunk := await asyncio.to_thread(source.read, wanted)) < wanted:
                    raise OSError("The file shrank while it was being sent")
                yield pybase64.b64encode(chunk)
        yield self._tail


def request_body(
    job: CaptionJob, clip: Clip, served_name: str, send_path: bool
) -> bytes | Upload:
    if url := _url(clip, send_path):
        return _body(job, clip, served_name, url)
    start = _upload_start(job, clip)
    # No text in JSON has a bare quote, so a prompt cannot hold this.
    marker = f'"url": "{start}'.encode()
    head, _, tail = _body(job, clip, served_name, start).partition(marker)
    return Upload(head + marker, clip, tail)


def request_without_clip(job: CaptionJob, clip: Clip, served_name: str) -> bytes:
    """The job's request with nothing of the clip's own, to see which is at fault."""
    return _body(job, replace(clip, prompt="Hello."), served_name, None)
