# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find shots in processes of their own, one for each GPU.

They give the GPU back whole before the engine starts, and a recording that crashes
a decoder fails alone.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import BinaryIO

import msgspec

from ..job.clip import Clip
from ..job.paths import tracks_in
from ..storage.files import open_clip, why_unreadable

# Importing vLLM may print, so the answers get a descriptor of their own before that.
_START = f"""
import os
answers = open(os.dup(1), "wb")
os.dup2(2, 1)
from {__name__} import serve
serve(answers)
"""


_Answer = tuple[float, list[float]] | str
"""A recording's duration and cuts, or what is wrong with it."""

_read_answer = msgspec.json.Decoder(_Answer).decode


class _Worker:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = os.environ | dict(env)
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, clip: Clip) -> _Answer:
        if self._process is None or self._process.poll() is not None:
            command, pipe = [sys.executable, "-P", "-c", _START], subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=self._env, process_group=0
            )
        assert self._process.stdin and self._process.stdout
        try:
            place = Clip("", clip.path, stored_in=clip.stored_in)
            self._process.stdin.write(msgspec.json.encode(place) + b"\n")
            self._process.stdin.flush()
            return _read_answer(self._process.stdout.readline())
        except (OSError, msgspec.DecodeError):
            self.stop()
            return "the process that decoded it stopped"

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()


class ShotFinder:
    """Finds recordings' cuts, for any number of threads, `size` at a time."""

    def __init__(self, gpus: tuple[str, ...], env: Mapping[str, str]) -> None:
        own = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] or [{}]
        self._workers = [_Worker({**env, **each}) for each in own]
        self.size, self._is_closed = len(self._workers), False
        self._idle = SimpleQueue[_Worker]()
        for worker in self._workers:
            self._idle.put(worker)

    def find(self, clip: Clip) -> tuple[float, list[float]]:
        """The duration and the cuts. Raises `ValueError`, saying what is wrong."""
        worker = self._idle.get()
        try:
            answer = "the job has ended" if self._is_closed else worker.ask(clip)
        finally:
            self._idle.put(worker)
        if not isinstance(answer, tuple):
            raise ValueError(answer)
        return answer

    def close(self) -> None:
        self._is_closed = True
        for worker in self._workers:
            worker.stop()


def serve(answers: BinaryIO) -> None:
    from vllm.multimodal.shots import find_shots, shot_decoders

    answer: _Answer
    kept = shot_decoders()
    with suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            clip = msgspec.json.decode(line, type=Clip)
            try:
                with open_clip(clip) as source:
                    shots = find_shots(source, kept=kept, tracks=tracks_in(clip.path))
                answer = float(shots.timeline.source.duration), shots.times
            except (OSError, ValueError) as error:
                answer = why_unreadable(error)
            answers.write(f"{json.dumps(answer)}\n".encode())
            answers.flush()
