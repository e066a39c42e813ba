# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip's chat request."""

import asyncio
import json
import os
import stat
import sys
from collections.abc import AsyncIterator, Callable, Iterator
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
from ..job.views import views_of
from ..storage.files import open_file
from .views import shared_pixels

_CHUNK_BYTES = 3 << 18  # A multiple of 3, so the chunks' base64 can be joined.

_UrlOf = Callable[[Clip], str]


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


def _media(job: CaptionJob, clip: Clip, url_of: _UrlOf) -> Iterator[dict[str, Any]]:
    """The parts of the message that show the clip. Each camera follows its name."""
    for number, (name, view) in enumerate(views_of(clip).items(), 1):
        kind, url = media_of(view.path, job.media), url_of(view)
        if clip.views:
            # Some chat templates put all media first, and then the number tells.
            called = "" if name == str(number) else f" ({name})"
            label = "\n" * (number > 1) + f"{kind.title()} {number}{called}:"
            yield {"type": "text", "text": label}
        for pair in [*split_part(view.path)[1].split("&"), fragment(view)[1:]]:
            # An upload is the member itself, and a member's URL has its bytes already.
            if pair and not pair.startswith("bytes="):
                url += f"{'&' if '#' in url else '#'}{pair}"
        yield {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def _body(
    job: CaptionJob, clip: Clip, served_name: str, url_of: _UrlOf | None
) -> bytes:
    shared, job = shared_pixels(job, clip), job.asking(clip.question)
    fields: dict[str, Any] = {
        "max_tokens": job.max_tokens,
        "temperature": job.temperature,
        "return_video_info": True,
        **shared,
        **job.extra_body,
        "model": served_name,
    }
    if sampling := _sampling(job):
        media = fields.get("media_io_kwargs") or {}
        fields["media_io_kwargs"] = media | {"video": sampling | media.get("video", {})}
    if job.json_schema is not None:
        schema = {"name": "labels", "schema": job.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    # The clip comes first, so that all its questions share a cached prefix.
    content = list(_media(job, clip, url_of)) if url_of else []
    content.append({"type": "text", "text": job.prompt_for(clip)})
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

    def shown(view: Clip) -> str:
        url, mark, part = (_url(view, send_path) or "").partition("#")
        return without_secrets(url) + mark + part or f"{_upload_start(job, view)}..."

    return json.loads(_body(job, clip, job.model, shown))


class _File:
    """The bytes of a local clip, in base64."""

    def __init__(self, clip: Clip) -> None:
        self._path, self._offset, most = clip.stored_in or (clip.path, 0, sys.maxsize)
        there = file_size(cast(Path, local_file(self._path))) - self._offset
        self._size = max(0, min(most, there))

    def __len__(self) -> int:
        return 4 * cdiv(self._size, 3)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with open_file(self._path) as source:
            source.seek(self._offset)
            for done in range(0, self._size, _CHUNK_BYTES):
                wanted = min(self._size - done, _CHUNK_BYTES)
                if len(chunk := await asyncio.to_thread(source.read, wanted)) < wanted:
                    raise OSError("The file shrank while it was being sent")
                yield pybase64.b64encode(chunk)


class Upload:
    """A body that holds local clips, which are read as it is sent.

    Its length tells the server how much of its memory to set aside.
    """

    def __init__(self, parts: list[bytes | _File]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
            else:
                async for chunk in part:
                    yield chunk


def request_body(
    job: CaptionJob, clip: Clip, served_name: str, send_path: bool
) -> bytes | Upload:
    uploaded: list[Clip] = []

    def url_of(view: Clip) -> str:
        if url := _url(view, send_path):
            return url
        uploaded.append(view)
        return _upload_start(job, view)

    rest, parts = _body(job, clip, served_name, url_of), list[bytes | _File]()
    for view in uploaded:
        # No text in JSON has a bare quote, so a prompt cannot hold this.
        marker = f'"url": "{_upload_start(job, view)}'.encode()
        head, _, rest = rest.partition(marker)
        parts += [head + marker, _File(view)]
    return Upload([*parts, rest]) if parts else rest


def text_request(job: CaptionJob, clip: Clip, served_name: str) -> bytes:
    """A request with the clip's prompt alone."""
    return _body(job, clip, served_name, None)


def request_without_clip(job: CaptionJob, clip: Clip, served_name: str) -> bytes:
    """The job's request with nothing of the clip's own, to see which is at fault."""
    return _body(job, replace(clip, prompt="Hello."), served_name, None)
