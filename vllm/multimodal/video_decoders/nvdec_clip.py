# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode one clip's runs on as many decoders as are idle."""

import threading
import traceback
from collections import deque
from contextlib import nullcontext

import numpy.typing as npt
import torch

from vllm.multimodal import gpu_ipc_memory

from .gpu_fit import GpuFitter, scratch_bytes
from .job import Job
from .nvdec_caps import BIT_DEPTHS, DEVICE_INDEX, NvdecRefusal, decoder_bytes
from .nvdec_decoder import NvDecoder
from .nvdec_pool import DecoderPool, Slot
from .plan import Run

# Replacing a decoder takes about as long as decoding 60 packets of 1080p.
_PACKETS_WORTH_A_NEW_DECODER = 300


class NvdecClip:
    def __init__(self, job: Job, pool: DecoderPool) -> None:
        self._job, self._pool = job, pool
        self._device = torch.device("cuda", DEVICE_INDEX)
        self._runs = deque(job.runs)
        self._helpers: list[threading.Thread] = []
        self._errors: list[BaseException] = []

        format_ = job.index.format
        size = (format_.width, format_.height)
        # PyNvVideoCodec keeps a decoder's surface count and cropping when a new
        # sequence starts, so only an identical sequence header may reuse it.
        headers = frozenset(job.index.bitstream.formats)
        self._key = (format_.codec, format_.pix_fmt, size, headers)
        self._decoder_bytes = decoder_bytes(*size, BIT_DEPTHS[format_.pix_fmt])

        self._memory = gpu_ipc_memory.get_mm_gpu_ipc_pool()
        self._lease_bytes = scratch_bytes(format_.upright_size, job.output)
        self._lease_bytes += max(0, self._decoder_bytes - pool.slot_bytes)
        if self._memory and self._lease_bytes > self._memory.total_bytes:
            raise NvdecRefusal("a size too large for --mm-ipc-gpu-memory-gb")

    def decode(self) -> npt.NDArray:
        """The fitted frames, in pinned host memory."""
        self._frames = torch.empty(self._job.shape, dtype=torch.uint8, pin_memory=True)
        slot = self._pool.borrow(self._key)
        # A format that came before is likely to come again.
        self._may_replace = (
            slot.key == self._key or self._job.work >= _PACKETS_WORTH_A_NEW_DECODER
        )
        self._work(slot, self._runs.popleft(), recruits=True)
        for helper in self._helpers:
            helper.join()
        if self._errors:
            raise self._errors[0]
        return self._frames.numpy()

    def _next_run(self) -> Run | None:
        try:
            return None if self._errors else self._runs.popleft()
        except IndexError:
            return None

    def _recruit(self) -> None:
        while self._runs:
            slot = self._pool.borrow_spare(self._key, self._may_replace)
            if slot is None:
                return
            helper = threading.Thread(
                target=self._work, args=(slot, self._next_run()), name="nvdec"
            )
            try:
                helper.start()
            except RuntimeError:
                self._pool.give_back(slot)
                raise
            self._helpers.append(helper)

    def _work(self, slot: Slot, run: Run | None, recruits: bool = False) -> None:
        """Decode `run` and then others until none is left, and return the slot."""
        memory = self._memory
        lease = memory.acquire(self._lease_bytes) if memory else nullcontext()
        with lease:
            try:
                if run is not None:
                    self._decode_runs(slot, run, recruits)
            except BaseException as error:
                # The decoder is mid-run, or broken. The next clip gets a new one.
                traceback.clear_frames(error.__traceback__)
                self._errors.append(error)
                slot.clear()
            finally:
                self._pool.give_back(slot)

    def _decode_runs(self, slot: Slot, first: Run, recruits: bool) -> None:
        job = self._job
        if recruits:
            self._recruit()
        slot.stream = slot.stream or torch.cuda.Stream(self._device)
        with slot.stream:
            if slot.key != self._key:
                slot.clear()
                slot.decoder = NvDecoder(job.index.format, slot.stream)
                slot.key, slot.num_bytes = self._key, self._decoder_bytes
            fitter = GpuFitter(job.index.format, job.output, self._device)
            run: Run | None = first
            try:
                while run is not None:
                    pictures = slot.decoder.pictures(job.payloads(run))
                    for number, picture in run.pick(pictures):
                        fitted = fitter.fit(slot.decoder.surface(picture))
                        for row in job.rows[number]:
                            self._frames[row].copy_(fitted, non_blocking=True)
                    run = self._next_run()
                    if recruits:
                        self._recruit()
            finally:
                slot.stream.synchronize()
