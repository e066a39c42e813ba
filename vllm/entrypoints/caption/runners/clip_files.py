# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Look at a clip's file just before it is sent: its size, and its version."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ..job.clip import Clip
from ..job.credentials import token_of, without_credentials
from ..job.file_version import FileVersion
from ..job.paths import local_file
from ..job.views import views_of
from ..requests.chat import ClipError, check_upload, file_size
from ..storage.bucket_paths import in_bucket
from ..storage.versions import Versions, is_local

# The server reads only a part of the file for a piece, or for a large object.
_PIECE_BYTES = 32 << 20
_UNKNOWN_BYTES = 256 << 20
_TIMEOUT_SECONDS = 5


class ClipFiles:
    """Looks at up to `width` clips at once.

    If a file changes after that, its line has the older version, and so is redone.
    """

    def __init__(self, send_paths: bool, width: int) -> None:
        self._send_paths, self._versions = send_paths, Versions(_TIMEOUT_SECONDS)
        self._threads = ThreadPoolExecutor(width)

    async def look_at(self, clip: Clip) -> tuple[int, dict[str, Any]]:
        """The bytes to count for it, and its versions as fields of a `Record`.

        Raises `ClipError`.
        """
        return await asyncio.wrap_future(self._threads.submit(self._look_at_all, clip))

    def _look_at_all(self, clip: Clip) -> tuple[int, dict[str, Any]]:
        total, versions = 0, {}
        for name, view in views_of(clip).items():
            # Where splitting has told the first camera's version, all have theirs.
            view = self._versions.told(view) if clip.version else view
            try:
                size, versions[name] = self._look_at(view)
            except ClipError as error:
                raise ClipError(
                    f"The camera {name}: " * bool(name) + str(error)
                ) from None
            total += size
        first = versions.pop(next(iter(versions)))
        others = {name: version for name, version in versions.items() if version}
        return total, {"file_version": first, "view_versions": others or None}

    def _look_at(self, clip: Clip) -> tuple[int, str | None]:
        is_here, listed = is_local(clip), FileVersion.parse(clip.version)
        is_part = clip.start is not None and (self._send_paths or not is_here)
        version: FileVersion | None
        if is_here:
            version = self._of_local(clip, listed, is_part)
        elif found := listed or self._of_remote(clip, is_part):
            version = found._replace(token=token_of(clip.path))
        else:
            version = None
        if is_part or (in_bucket(clip.path) and not clip.stored_in):
            size = _PIECE_BYTES
        elif clip.stored_in:
            size = clip.stored_in[2]
        else:
            size = version.size if version and version.size >= 0 else _UNKNOWN_BYTES
        return size, None if version is None else str(version)

    def _of_local(
        self, clip: Clip, listed: FileVersion | None, is_part: bool
    ) -> FileVersion | None:
        if not is_part:
            file = local_file(clip.stored_in[0] if clip.stored_in else clip.path)
            size = file_size(cast(Path, file))
            if not (self._send_paths or clip.stored_in):
                check_upload(size)
        try:
            version = self._versions.of(clip)
            sample = self._versions.sample(clip, version.size)
        except OSError:
            return None  # The server may still be able to read it, or will say why not.
        if listed is None or listed.is_like(version):
            return version._replace(sample=sample)
        if clip.stored_in:
            raise ClipError("Its shard has changed since the job began")
        # Its pieces were chosen for that version.
        return listed

    def _of_remote(self, clip: Clip, is_part: bool) -> FileVersion | None:
        """Ask a web server, if the size is needed or the clip could be mistaken."""
        # Only the server need have a bucket's credentials.
        if clip.path[:4].lower() != "http":
            return None
        is_named = not clip.id.startswith(without_credentials(clip.path))
        if is_named or not is_part or token_of(clip.path):
            with suppress(OSError):
                return self._versions.of(clip)
        return None
