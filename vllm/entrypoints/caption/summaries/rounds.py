# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sum up notes in as many rounds as the model's context calls for.

Only the server knows what fits. So it is given all the notes, and halves if it fails.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec

from ..job.clip import Clip
from ..job.record import Record
from ..job.spec import SUMMARY, CaptionJob
from ..runners.dispatch import Asker, PutOff, Runner, Write

Ask = Callable[[str], Awaitable[Record]]

# Any model takes so many letters, so a failure then has another cause.
_SHORT = 200
# A round must leave at most this share of the letters.
_PROGRESS = 0.8


def _halves(notes: str) -> tuple[str, str]:
    """Cut between two notes, unless one is so long that it must be cut itself."""
    middle = len(notes) // 2
    for mark in ("\n", " "):
        places = notes.rfind(mark, 0, middle), notes.find(mark, middle)
        place = min(places, key=lambda place: abs(place - middle))
        if abs(place - middle) < 0.9 * middle:
            return notes[:place], notes[place + 1 :]
    return notes[:middle], notes[middle:]


async def _in_parts(notes: str, ask: Ask) -> list[Record]:
    """An answer for each part of the notes. It ends at a failure."""
    answer = await ask(notes)
    if answer.error is None or len(notes) <= _SHORT:
        return [answer]
    first, second = _halves(notes)
    answers = await _in_parts(first, ask)
    return answers if answers[-1].error else answers + await _in_parts(second, ask)


async def summary_of(notes: str, ask: Ask) -> Record:
    while len(answers := await _in_parts(notes, ask)) > 1 and not answers[-1].error:
        shorter = "\n".join(
            " ".join(f"Part {number}: {answer.caption}".split())
            for number, answer in enumerate(answers, 1)
        )
        if len(shorter) > _PROGRESS * len(notes):
            error = (
                "The summaries of its parts do not fit the model's context together. "
                "Lower --max-tokens, or raise --max-model-len"
            )
            return replace(answers[-1], caption=None, error=error, finish_reason=None)
        notes = shorter
    return answers[-1]


class _InRounds:
    """Asks for a summary, whose clip has its notes for a prompt. Other clips pass."""

    def __init__(self, asker: Asker, instruction: str) -> None:
        self._asker, self._instruction, self.width = asker, instruction, asker.width

    async def try_asking(self, questions: list[Clip], write: Write) -> PutOff | None:
        if (clip := questions[0]).question != SUMMARY:
            return await self._asker.try_asking(questions, write)

        async def ask(notes: str) -> Record:
            prompt, answers = f"{notes}\n\n{self._instruction}", list[Record]()
            asked = msgspec.structs.replace(clip, prompt=prompt)
            await self._asker.try_asking([asked], answers.append)
            return answers[0]

        summary = await summary_of(clip.prompt or "", ask)
        write(replace(summary, file_version=clip.version))
        questions.clear()
        return None

    async def wait_out(self, down: PutOff, questions: list[Clip], write: Write) -> None:
        await self._asker.wait_out(down, questions, write)


class SummarizingRunner:
    """A runner that also answers the clips that `Summaries` gives."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.model = runner, runner.model

    def spare_gpu_bytes(self) -> int | None:
        return self._runner.spare_gpu_bytes()

    @asynccontextmanager
    async def connected(self, job: CaptionJob) -> AsyncIterator[Asker]:
        async with self._runner.connected(job) as asker:
            yield _InRounds(asker, job.asking(SUMMARY).prompt)
