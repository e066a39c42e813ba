# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give each piece its transcript on its way to the model."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from ..job.clip import Clip
from ..job.media import media_of
from ..job.record import Record
from ..job.spec import SUMMARY, CaptionJob
from ..job.transcripts import Transcript, with_transcript
from .dispatch import Asker, PutOff, Runner, Write
from .speech_engines import SpeechRunner


class _HearsFirst:
    """Asks the speech model once about a piece, and then the other its questions."""

    def __init__(self, job: CaptionJob, speech: Asker, captions: Asker) -> None:
        self._job, self._speech, self._captions = job, speech, captions
        self.width = speech.width + captions.width

    def _is_unheard(self, questions: list[Clip]) -> bool:
        clip = questions[0]
        return clip.question != SUMMARY and "transcript" not in (clip.learnt or ())

    def _with(self, clip: Clip, transcript: Transcript) -> Clip:
        prompt = clip.prompt
        if prompt and self._job.awaits_transcript(clip.question):
            prompt = with_transcript(prompt, transcript)
        learnt = (clip.learnt or {}) | {"transcript": transcript}
        return replace(clip, prompt=prompt, learnt=learnt)

    async def _hear(
        self, questions: list[Clip], write: Write, down: PutOff | None
    ) -> PutOff | None:
        """Give the questions the transcript. If that fails, they get their lines."""

        def take(heard: Record) -> None:
            if heard.transcript is not None:
                questions[:] = [self._with(c, heard.transcript) for c in questions]
                return
            outcome = {
                "error": f"Cannot transcribe it: {heard.error}",
                "file_version": heard.file_version,
                "view_versions": heard.view_versions,
            }
            for clip in questions:
                write(Record.of(self._job, clip, **outcome))
            questions.clear()

        if media_of(questions[0].path, self._job.media) == "image":
            questions[:] = [self._with(clip, []) for clip in questions]
        elif down:
            await self._speech.wait_out(down, questions[:1], take)
        else:
            return await self._speech.try_asking(questions[:1], take)
        return None

    async def try_asking(self, questions: list[Clip], write: Write) -> PutOff | None:
        down = None
        if self._is_unheard(questions):
            down = await self._hear(questions, write, None)
        if down or not questions:
            return down
        return await self._captions.try_asking(questions, write)

    async def wait_out(self, down: PutOff, questions: list[Clip], write: Write) -> None:
        if self._is_unheard(questions):
            await self._hear(questions, write, down)
            if not (questions and (again := await self.try_asking(questions, write))):
                return
            down = again
        await self._captions.wait_out(down, questions, write)


class TranscribingRunner:
    """A runner with a speech model before it."""

    def __init__(self, runner: Runner, speech: SpeechRunner) -> None:
        self._runner, self._speech, self.model = runner, speech, runner.model

    def spare_gpu_bytes(self) -> int | None:
        spare = self._runner.spare_gpu_bytes()
        return spare and max(0, spare - self._speech.gpu_bytes)

    @asynccontextmanager
    async def connected(self, job: CaptionJob) -> AsyncIterator[Asker]:
        # One after the other, as an engine measures the GPU's memory while it starts.
        async with (
            self._speech.connected(job.with_model(self._speech.model)) as speech,
            self._runner.connected(job) as captions,
        ):
            yield _HearsFirst(job, speech, captions)
