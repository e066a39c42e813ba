# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode one clip's runs on as many decoders as are idle."""

import math
import threading
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu.decoder_memory import decoder_bytes, working_bytes
from vllm.multimodal.gpu.streams import on_own_stream
from vllm.multimodal.loading.fallbacks import BackendRefusal, FallbackReason
from vllm.multimodal.loading.stages import stage
from vllm.multimodal.prepare.gpu_fit import GpuFitter, scratch_bytes
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..frame_sink import FrameSink
from ..job import Job
from ..planning.plan import Run
from .checks import LAYOUTS, MPEG_CODECS
from .pool import DecoderPool, Slot
from .surfaces import Picture

# Replacing a decoder, and later the one that it evicts, is as slow as 200 packets. It
# is worth that only for a clip that has this many for each of its decoders.
_PACKETS_WORTH_A_DECODER = 500
# Idle decoders leave this much to the streams and kernels, which nothing counts.
_UNCOUNTED_BYTES = 64 << 20
_LEVEL_6 = {"h264": 60, "hevc": 180}


class PacketDecoder(Protocol):
    """Decodes one run after another of the streams that it was built for."""

    def pictures(
        self, payloads: Iterable[tuple[int, bytes]], places: list[int] | None = None
    ) -> Iterator[tuple[int | None, Any]]:
        """Yield (label, picture) in display order. Each lasts until the next.

        Only those at `places`, which are in order, need be more than None.
        """

    def surface(self, picture: Any) -> torch.Tensor:
        """The picture's rows, as `GpuFitter.fit` takes them."""


@dataclass(frozen=True)
class DecoderChoice:
    """Which kept decoders can take a clip, and what to build if there is none."""

    need: Hashable
    key: Hashable
    """What a new decoder is built for. It serves `need`, and perhaps more."""

    num_bytes: int
    retarget: Callable[[Any], object] = id
    """Readies a decoder, new or kept, for this clip."""
    is_exact: bool = False
    """Whether such a decoder takes only one sequence header."""

    @classmethod
    def exactly_for(cls, job: Job) -> "DecoderChoice":
        """For a library whose decoders can take only one sequence header."""
        format_ = job.index.format
        size = (format_.width, format_.height)
        headers = frozenset(job.index.bitstream.formats)
        key = (format_.codec, format_.pix_fmt, size, headers)
        _, depth = LAYOUTS[format_.pix_fmt]
        is_level_6 = format_.level >= _LEVEL_6.get(format_.codec, math.inf)
        return cls(key, key, decoder_bytes(*size, depth, is_level_6), is_exact=True)


def is_long(job: Job) -> bool:
    """Whether it pays to build several decoders for this clip."""
    return job.work >= 2 * _PACKETS_WORTH_A_DECODER


def payloads_of(job: Job, run: Run) -> Iterator[tuple[int, bytes]]:
    """A run's packets, for a decoder of one size.

    NVDEC takes an MPEG stream's headers only among them.
    """
    is_mpeg = job.index.format.codec in MPEG_CODECS
    headers = job.index.bitstream.extradata if is_mpeg else b""
    for label, payload in job.payloads(run):
        if job.index.bitstream.may_change_size(payload):
            raise BackendRefusal("a change of format mid-clip")
        yield label, headers + payload
        headers = b""


def _cached_bytes(device: torch.device) -> int:
    if not (stats := torch.cuda.memory_stats_as_nested_dict(device)):
        return 0
    reserved = stats["reserved_bytes"]["all"]["current"]
    return reserved - stats["allocated_bytes"]["all"]["current"]


def trim_cache(device: torch.device) -> None:
    """Torch keeps freed scratch, which must fit in what nobody has leased."""
    memory = gpu_ipc_memory.get_mm_gpu_ipc_pool()
    if memory is None or gpu_ipc_memory.frames_stay_on_gpu():
        return
    if _cached_bytes(device) > memory.available_bytes:
        torch.accelerator.empty_cache()


def unused_bytes(device: torch.device) -> int:
    """The part of the memory pool that neither a lease nor torch's cache takes."""
    if (memory := gpu_ipc_memory.get_mm_gpu_ipc_pool()) is None:
        return 0
    return max(0, memory.available_bytes - _cached_bytes(device) - _UNCOUNTED_BYTES)


class NvdecClip:
    def __init__(
        self,
        job: Job,
        pool: DecoderPool,
        decoder_cls: Callable[[StreamFormat, torch.cuda.Stream], PacketDecoder],
        device: torch.device,
        frames: torch.Tensor | None = None,
        max_lease_share: float = 1.0,
        choice: DecoderChoice | None = None,
        priority: int = 0,
    ) -> None:
        """`frames` is the caller's own room for the result, if it has any.

        `priority` is that of the CUDA streams which this clip makes for its slots.
        """
        self._job, self._pool, self._decoder_cls = job, pool, decoder_cls
        self._device, self._frames, self._priority = device, frames, priority
        self._runs = deque(job.runs)
        self._helpers: list[threading.Thread] = []
        self._errors: list[BaseException] = []
        self._choice = choice or DecoderChoice.exactly_for(job)

        format_ = job.index.format
        self._memory = gpu_ipc_memory.get_mm_gpu_ipc_pool()
        self._lease_bytes = working_bytes(
            scratch_bytes(format_.upright_size, job.output, format_.turned_size),
            (format_.width, format_.height),
            LAYOUTS[format_.pix_fmt][1],
            excess=self._choice.num_bytes - pool.slot_bytes,
            copies=getattr(decoder_cls, "copies", 0),
        )
        if (
            self._memory
            and self._lease_bytes > self._memory.total_bytes * max_lease_share
        ):
            raise BackendRefusal(
                "a size too large for --mm-ipc-gpu-memory-gb",
                reason=FallbackReason.SIZE,
            )

    def decode(self) -> Any:
        """The frames, as `FrameSink.finish` gives them."""
        job, choice = self._job, self._choice
        slot = self._pool.borrow(choice.need, choice.num_bytes)
        # An exact format that came before is likely to come again.
        self._is_repeated = choice.is_exact and slot.key == choice.need
        with ExitStack() as stack:
            # Always a decoder first, then memory. Who holds a lease never waits.
            try:
                sink = FrameSink(job.shape, self._device, job.context, self._frames)
                self._sink = stack.enter_context(sink)
                memory = self._memory
                lease = memory.acquire(self._lease_bytes) if memory else nullcontext()
            except BaseException:
                self._pool.give_back(slot)
                raise
            self._work(slot, lease, self._runs.popleft(), recruits=True)
            with stage(None):
                for helper in self._helpers:
                    helper.join()
            if self._errors:
                raise self._errors[0]
            return sink.finish()

    def _next_run(self) -> Run | None:
        try:
            return None if self._errors else self._runs.popleft()
        except IndexError:
            return None

    def _spare_decoder(self, held: ExitStack) -> Slot | None:
        """A slot for a helper, if there is one. Its leases are added to `held`."""
        memory, choice = self._memory, self._choice

        def lease(num_bytes: int, keep_free: int = 0) -> bool:
            found = memory.try_acquire(num_bytes, keep_free) if memory else None
            return bool(found and held.enter_context(found))

        if not self._pool.has_spare_slot or (memory and not lease(self._lease_bytes)):
            return None
        decoders = len(self._helpers) + 2
        is_worth_it = self._job.work >= decoders * _PACKETS_WORTH_A_DECODER
        wanted = (choice.need, self._is_repeated or is_worth_it, choice.num_bytes)
        if slot := self._pool.borrow_spare(*wanted):
            return slot
        # For a long clip, the decoder itself may lie in the memory that is leased.
        size = min(choice.num_bytes, self._pool.slot_bytes)
        if memory and is_long(self._job) and lease(size, memory.total_bytes // 8):
            return self._pool.borrow_spare(*wanted, leased=size)
        return None

    def _recruit(self) -> None:
        while self._runs and not self._errors:
            with ExitStack() as held:
                if (slot := self._spare_decoder(held)) is None:
                    return
                leases = held.pop_all()
            helper = threading.Thread(
                target=copy_context().run,
                args=(self._work, slot, leases, self._next_run()),
                name="nvdec",
            )
            try:
                helper.start()
            except BaseException:
                with leases:
                    self._pool.give_back(slot)
                raise
            self._helpers.append(helper)

    @stage("decode")
    def _work(
        self,
        slot: Slot,
        lease: AbstractContextManager[Any],
        run: Run | None,
        recruits: bool = False,
    ) -> None:
        """Decode `run` and then others until none is left, and return the slot."""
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
        if slot.stream is None:
            slot.stream = torch.cuda.Stream(self._device, priority=self._priority)
        with on_own_stream(self._device, slot.stream):
            trim_cache(self._device)
            self._pool.trim(is_building=slot.decoder is None)
            if slot.decoder is None:
                slot.decoder = self._decoder_cls(job.index.format, slot.stream)
                slot.key, slot.num_bytes = self._choice.key, self._choice.num_bytes
            self._choice.retarget(slot.decoder)
            fitter = GpuFitter(job.index.format, job.output, self._device)
            run: Run | None = first
            while run is not None:
                pictures = slot.decoder.pictures(payloads_of(job, run), run.places)
                for number, picture in run.pick(pictures):
                    surface = slot.decoder.surface(picture)
                    by_field = isinstance(picture, Picture) and picture.is_interlaced
                    self._fit(fitter, surface, by_field, job.rows[number])
                run = self._next_run()
                if recruits:
                    self._recruit()

    @stage("fit")
    def _fit(
        self, fitter: GpuFitter, surface: torch.Tensor, by_field: bool, rows: list[int]
    ) -> None:
        fitted = fitter.fit(surface, by_field)
        for row in rows:
            self._sink.write(row, fitted)
