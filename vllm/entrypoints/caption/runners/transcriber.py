# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribe clips through a server, with the patience that captioning has."""

import asyncio
import json
from contextlib import aclosing, suppress
from functools import cached_property, partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import aiohttp
import regex as re
from urllib3 import encode_multipart_formdata

from vllm.entrypoints.launchers.protocol import NETWORK_ERRORS

from ..job import CaptionError
from ..job.clip import Clip
from ..job.flow import read_aside
from ..job.media import default_prompt, media_of
from ..job.record import Record
from ..job.spec import CaptionJob
from ..job.transcripts import Transcript, spoken_text
from ..requests.chat import ClipError
from ..skipping.gate import Post
from ..storage.files import why_unreadable
from ..storage.versions import is_local
from .client import CHAT, Client
from .dispatch import Write
from .endpoint import Endpoint
from .in_flight import InFlight
from .outages import HostDown

if TYPE_CHECKING:
    from ..speech.soundtrack import Passage

_ROUTE = "/v1/audio/transcriptions"
_HOST_PATIENCE_SECONDS = 180
# At 0, the server samples ever more wildly until it is sure, and so makes up words for
# a short passage. That is needed only to get out of a loop.
_GREEDY, _WITH_FALLBACK = 0.01, 0.0
_MOST_LETTERS_A_SECOND, _SPARE_SECONDS = 30, 2
# As in "[BLANK_AUDIO]" and "(soft music)".
_REMARK = re.compile(r"\[[^\]]*\]|\([^)]*\)|\*[^*]*\*")


def _may_pass(error: Exception) -> bool:
    """Whether a file's host failed in a way that a server would call worth a retry."""
    from vllm.connections import MediaFetchDeadlineExceededError, _is_retryable
    from vllm.multimodal.sources.storage_remote import StorageError

    is_late = isinstance(error, MediaFetchDeadlineExceededError)
    return (
        is_late or _is_retryable(error) or isinstance(error.__context__, StorageError)
    )


async def _only_transcribes(endpoint: Endpoint) -> bool:
    """Whether the server has a route for transcriptions, and none for chat."""

    async def status(route: str) -> int:
        url, timeout = endpoint.url + route, aiohttp.ClientTimeout(total=60)
        async with endpoint.session.get(url, timeout=timeout) as reply:
            return reply.status

    with suppress(*NETWORK_ERRORS):
        if await status(CHAT) == HTTPStatus.NOT_FOUND:
            return await status(_ROUTE) == HTTPStatus.METHOD_NOT_ALLOWED
    return False


def _check_asks_nothing(job: CaptionJob) -> None:
    """Refuse a job for a model that only transcribes, if it expects more of it."""
    has_prompt = job.prompt != default_prompt(job.media) or job.system_prompt
    wishes = (job.questions, job.json_schema, job.summary_prompt, job.speech_model)
    if has_prompt or any(wishes) or job.measures or "image" in job.media:
        raise CaptionError(
            f"{job.model} only transcribes, so it takes no photos, prompts, schemas, "
            "--measure, --skip, --summarize or --transcribe. Give it as --transcribe, "
            "beside another model"
        )


class Transcriber(Client):
    """A client whose captions are what is spoken. It uploads only the speech."""

    @cached_property
    def _requests(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(self.width)

    async def check(self) -> None:
        """Send a moment of silence, so that a mistake in the job fails no clip."""
        import numpy as np

        from ..speech.soundtrack import as_wav
        from ..speech.voice import RATE, detector

        detector()
        try:
            await self._text(as_wav(np.zeros(RATE, np.float32)), _GREEDY)
        except (ClipError, CaptionError) as error:
            raise CaptionError(
                f"{self._job.model} cannot transcribe: {error}"
            ) from None

    async def try_asking(self, questions: list[Clip], write: Write) -> HostDown | None:
        """What `--skip` goes by is in the pictures, so nothing is skipped here."""
        return await self._try_asking(questions, write, None)

    async def _caption(self, clip: Clip, post: Post) -> Record:
        versions: dict[str, Any] = {}
        try:
            with self._hosts.trying(clip):
                _, versions = await self._files.look_at(clip)
                outcome = await self._transcribe(clip)
        except ClipError as error:
            outcome = {"error": str(error)}
        outcome["settings"] = {"language": self._job.language}
        return Record.of(self._job, clip, **versions, **outcome)

    async def _transcribe(self, clip: Clip) -> dict[str, Any]:
        from ..speech.soundtrack import speech_in

        transcript: Transcript = []
        end = 0.0
        try:
            async with aclosing(read_aside(speech_in(clip))) as parts:
                async for part in parts:
                    transcript += await self._passages(part.passages)
                    end = part.end
        except (OSError, ValueError) as error:
            cause = f"Cannot read its sound: {why_unreadable(error)}"
            if not is_local(clip) and _may_pass(error):
                raise HostDown(cause, 1, _HOST_PATIENCE_SECONDS) from None
            raise ClipError(cause) from None
        outcome: dict[str, Any] = {"transcript": transcript}
        outcome["caption"] = spoken_text(transcript)
        # A video's sound may end before its piece does.
        if clip.start is None or media_of(clip.path, self._job.media) == "audio":
            outcome["duration"] = round(max(end - (clip.start or 0), 0), 3) or None
        return outcome

    async def _passages(self, passages: list["Passage"]) -> Transcript:
        tasks = [asyncio.create_task(self._words(passage)) for passage in passages]
        try:
            texts = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        return [
            {"start": passage.start, "end": passage.end, "text": text}
            for passage, text in zip(passages, texts)
            if any(map(str.isalnum, _REMARK.sub("", text)))
        ]

    async def _words(self, passage: "Passage") -> str:
        most = (passage.end - passage.start + _SPARE_SECONDS) * _MOST_LETTERS_A_SECOND
        for temperature in (_GREEDY, _WITH_FALLBACK):
            if len(text := await self._text(passage.wav, temperature)) <= most:
                return text
        raise ClipError(
            f"The speech model gives more words for {passage.start:g} to "
            f"{passage.end:g} s than can be spoken in that time"
        )

    async def _text(self, wav: bytes, temperature: float) -> str:
        fields: dict[str, Any] = {"model": self._served_name, "seed": "0"}
        fields["temperature"] = str(temperature)
        if self._job.language:
            fields["language"] = self._job.language
        fields["file"] = "speech.wav", wav, "audio/wav"

        async def attempt() -> str:
            body, kind = encode_multipart_formdata(fields)
            session = self._endpoint.session
            post = partial(self._post, session=session, route=_ROUTE, kind=kind)
            reply = await self._answer(body, post)
            try:
                return " ".join(json.loads(reply)["text"].split())
            except (ValueError, LookupError, TypeError, AttributeError):
                raise ConnectionError("its reply is not a transcription") from None

        async with self._requests:
            return await self._persist(attempt, len(wav), is_remote=False)


async def client_for(
    endpoint: Endpoint,
    job: CaptionJob,
    served_name: str,
    limits: InFlight,
    engines: int,
    send_paths: bool,
    is_cpu: bool = False,
    has_ranks: bool = False,
) -> Client:
    """The client that suits the server's model. The arguments are those of `Client`."""
    shared = endpoint, job, served_name, limits, engines
    if not await _only_transcribes(endpoint):
        if job.language and not job.speech_model:
            raise CaptionError("--transcribe-language needs a model that transcribes")
        return Client(*shared, send_paths, is_cpu, has_ranks)
    _check_asks_nothing(job)
    # No file is uploaded, so none is too large for that.
    await (transcriber := Transcriber(*shared, True, is_cpu)).check()
    return transcriber
