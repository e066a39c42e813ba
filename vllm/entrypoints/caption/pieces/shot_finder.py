# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find shots in processes of their own, one for each GPU.

A recording that crashes a decoder then fails alone, and the GPU is given back whole.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import BinaryIO

import msgspec

from ..job.clip import Clip
from ..job.paths import tracks_in
from ..storage.files import open_clip, why_unreadable

# Importing vLLM may print, so the answers get a descriptor of their own before that.
_START = f"""
import json, os, sys
answers = open(os.dup(1), "wb")
os.dup2(2, 1)
from {__name__} import serve
serve(answers, json.loads(sys.argv[1]))
"""


Found = tuple[float, list[float], bool]
"""A recording's duration, its cuts so far, and whether those are all."""

_read_answer = msgspec.json.Decoder(Found | str).decode


def decoders_within(spare_bytes: int | None) -> int | None:
    """How many decoders a finder may have beside an engine that leaves so much free.

    It takes at most half of that, and none if that is fewer than two. Where no engine
    starts, there is no limit.
    """
    if spare_bytes is None:
        return None
    from vllm.multimodal.gpu.decoder_memory import CONTEXT_BYTES, slot_bytes

    count = (spare_bytes // 2 - CONTEXT_BYTES) // slot_bytes()
    return count if count >= 2 else 0


class _Worker:
    def __init__(self, env: Mapping[str, str], most_decoders: int | None) -> None:
        self._env = os.environ | dict(env)
        self._command = [sys.executable, "-P", "-c", _START, json.dumps(most_decoders)]
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, clip: Clip) -> Iterator[Found]:
        if self._process is None or self._process.poll() is not None:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, env=self._env, process_group=0
            )
        assert self._process.stdin and self._process.stdout
        is_answered = False
        try:
            place = Clip("", clip.path, stored_in=clip.stored_in)
            self._process.stdin.write(msgspec.json.encode(place) + b"\n")
            self._process.stdin.flush()
            while not is_answered:
                answer = _read_answer(self._process.stdout.readline())
                is_answered = isinstance(answer, str) or answer[2]
                if isinstance(answer, str):
                    raise ValueError(answer)
                yield answer
        except (OSError, msgspec.DecodeError):
            raise ValueError("the process that decoded it stopped") from None
        finally:
            if not is_answered:
                self.stop()

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()


class ShotFinder:
    """Finds recordings' cuts, for any number of threads, `size` at a time."""

    def __init__(
        self, gpus: tuple[str, ...], env: Mapping[str, str], most_decoders: int | None
    ) -> None:
        """`most_decoders` is for each GPU. With 0, it decodes on the CPU."""
        own = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus]
        own = own if own and most_decoders != 0 else [{}]
        self._workers = [_Worker({**env, **each}, most_decoders) for each in own]
        self.size, self._is_closed = len(self._workers), False
        self._idle = SimpleQueue[_Worker]()
        for worker in self._workers:
            self._idle.put(worker)

    def find(self, clip: Clip) -> Iterator[Found]:
        """What is known, ever more. Raises `ValueError`, saying what is wrong."""
        worker = self._idle.get()
        try:
            if self._is_closed:
                raise ValueError("the job has ended")
            yield from worker.ask(clip)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._is_closed = True
        for worker in self._workers:
            worker.stop()


def serve(answers: BinaryIO, most_decoders: int | None) -> None:
    from vllm.multimodal.shots import Shots, find_shots, shot_decoders

    def say(answer: Found | str) -> None:
        answers.write(f"{json.dumps(answer)}\n".encode())
        answers.flush()

    def tell(shots: Shots, is_all: bool = False) -> None:
        say((float(shots.timeline.source.duration), shots.times, is_all))

    kept = None if most_decoders == 0 else shot_decoders(most=most_decoders)
    with suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            clip = msgspec.json.decode(line, type=Clip)
            try:
                with open_clip(clip) as source:
                    tracks = tracks_in(clip.path)
                    shots = find_shots(
                        source,
                        kept is not None,
                        kept=kept,
                        tracks=tracks,
                        on_the_way=tell,
                    )
                tell(shots, is_all=True)
            except (OSError, ValueError) as error:
                say(why_unreadable(error))
