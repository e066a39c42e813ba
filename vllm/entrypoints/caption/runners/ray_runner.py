# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run a job on Ray Data. Each actor owns an engine; the driver writes the output."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec
import pyarrow
import ray
import ray.data

from vllm.entrypoints.launchers.video_defaults import (
    Machine,
    ServeOptions,
    default_model,
    gpus_per_server,
)
from vllm.utils.math_utils import cdiv

from ..job import CaptionError
from ..job.clip import Clip
from ..job.progress import say
from ..job.record import Record
from ..job.spec import CaptionJob
from ..requests.questions import by_clip
from ..storage.bucket_paths import in_bucket
from .client import Client, Write
from .cloud_access import CloudAccess
from .engines import has_fp8_cache, model_name, own_engine, temporary_log
from .in_flight import InFlight

_Task = tuple[list[Clip], float | None]
"""A clip's questions, and for how long it has waited for its host, if it has."""

_read_task = msgspec.json.Decoder(_Task).decode
_CLIPS_PER_TABLE = 1024
# An engine has several tasks at once, so a slow clip does not leave it idle.
_TASKS_PER_ENGINE = 16


def _own_share() -> Machine:
    """An actor's share of its node. Ray shows it its own GPUs, but all the cores."""
    machine, here = Machine.detect(), ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
    if machine.gpus and (gpus := int(node["Resources"].get("GPU", 0))):
        return replace(machine, cores=machine.cores * len(machine.gpus) // gpus)
    return machine


class _Captioner:
    def __init__(
        self,
        given: ServeOptions,
        job: CaptionJob,
        limits: InFlight,
        access: CloudAccess,
    ) -> None:
        access.take_on()
        self._given, self._job, self._limits = given, job, limits
        self._engine = AsyncExitStack()
        self._client: asyncio.Task[Client] | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _start(self) -> Client:
        """The engine is never stopped here: it ends with the actor's process."""
        # Ray sets this to the actor's share of the CPUs, and the engine would obey.
        os.environ.pop("OMP_NUM_THREADS", None)
        log = temporary_log()
        return await self._engine.enter_async_context(
            own_engine(self._given, _own_share(), self._job, self._limits, log)
        )

    async def _caption(self, tasks: list[_Task]) -> list[Record]:
        """A clip that finds its host down for the first time keeps its questions."""
        self._client = self._client or asyncio.create_task(self._start())
        client, records = await self._client, list[Record]()

        async def ask(questions: list[Clip], waited: float | None) -> None:
            if waited is None:
                await client.try_asking(questions, records.append)
            else:
                await client.ask(questions, records.append, waited)

        await asyncio.gather(*(ask(*task) for task in tasks))
        return records

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        tasks = list(map(_read_task, batch["clip"].to_pylist()))
        work = self._caption(tasks)
        try:
            records = asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except CaptionError as error:
            # As data, since Ray would bury it in tracebacks.
            node = ray.util.get_node_ip_address()
            return _results(failure=[f"On the node {node}: {error}".encode()])
        left = [task for task in tasks if task[0] and task[1] is None]
        lines = [record.to_line() for record in records]
        return _results(line=lines, postponed=list(map(msgspec.json.encode, left)))


def _results(**by_kind: list[bytes]) -> pyarrow.Table:
    rows = [{"kind": kind, "data": x} for kind, items in by_kind.items() for x in items]
    return pyarrow.Table.from_pylist(rows)


def _queue_shape(
    given: ServeOptions, job: CaptionJob, limits: InFlight, is_cpu: bool
) -> tuple[int, int]:
    """The clips in a task, and the tasks that an actor has at once.

    Together they are twice what an engine takes, so that it never waits for Ray.
    """
    twice: int = 2 * given.get("data_parallel_size", 1)
    per_task = cdiv(twice * limits.width(is_cpu), _TASKS_PER_ENGINE)
    # Only the actor learns what a preset comes to on its card. FP8 gets more tasks,
    # since with larger ones a small job would use fewer engines.
    may_be_fp8 = has_fp8_cache(given) or job.preset is not None
    most = replace(limits, has_fp8_cache=may_be_fp8).width(is_cpu)
    return per_task, cdiv(twice * most, per_task)


class RayRunner:
    """Runs a job on an engine for each GPU of a Ray cluster."""

    def __init__(self, address: str, given: ServeOptions, limits: InFlight) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise CaptionError(f"Cannot join Ray at {address}: {error}") from None
        signal.signal(signal.SIGTERM, on_sigterm)

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = [int(node.get("GPU", 0)) for node in nodes]
        self._gpus = gpus_per_server(given) if any(gpus) else 0
        if self._gpus:
            self._engines = sum(count // self._gpus for count in gpus)
        else:
            self._engines = sum("CPU" in node for node in nodes)
        if not self._engines:
            need = f"{self._gpus} GPUs" if self._gpus else "a GPU or a CPU"
            raise CaptionError(f"No node of the Ray cluster has {need}")

        self._limits = limits
        model = model_name(given.get("model") or default_model(not self._gpus))
        self._given: ServeOptions = given | {"model": model}
        self.model = model_name(model, given.get("revision"))

    def run(self, job: CaptionJob, clips: Iterator[Clip], write: Write) -> None:
        """Clips whose host is down get a second round, as a wait would hold a task."""
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.print_on_execution_start = False
        try:
            if left := self._round(job, ((g, None) for g in by_clip(clips)), write):
                say(f"Clips to try again, as their hosts were down: {len(left)}")
                now = time.monotonic()
                self._round(job, ((g, now - since) for g, since in left), write)
        except ray.exceptions.RayError as error:
            raise CaptionError(f"Ray failed: {error}") from None
        finally:
            ray.shutdown()

    def _round(
        self, job: CaptionJob, tasks: Iterator[_Task], write: Write
    ) -> list[tuple[list[Clip], float]]:
        """Returns the questions that were put off, and when each was."""
        postponed = []
        for batch in self._plan(job, tasks).iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for row in batch.to_pylist():
                if row["kind"] == "failure":
                    raise CaptionError(row["data"].decode())
                if row["kind"] == "line":
                    write(Record.from_line(row["data"]))
                else:
                    postponed.append((_read_task(row["data"])[0], time.monotonic()))
        return postponed

    def _plan(self, job: CaptionJob, work: Iterator[_Task]) -> Any:
        tables: list[Any] = []
        count, schemes = 0, set[str]()
        while some := list(islice(work, _CLIPS_PER_TABLE)):
            clips = (questions[0] for questions, _ in some)
            paths = (
                clip.stored_in[0] if clip.stored_in else clip.path for clip in clips
            )
            schemes.update(path[:2].lower() for path in paths if in_bucket(path))
            rows = list(map(msgspec.json.encode, some))
            tables.append(ray.put(pyarrow.table({"clip": rows})))
            count += len(rows)
        access = CloudAccess.of_this_process(schemes) if schemes else CloudAccess()
        per_task, tasks = _queue_shape(self._given, job, self._limits, not self._gpus)
        return (
            ray.data.from_arrow_refs(tables)
            .repartition(target_num_rows_per_block=per_task)
            .map_batches(
                _Captioner,
                fn_constructor_args=(self._given, job, self._limits, access),
                batch_size=per_task,
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(
                    size=min(self._engines, cdiv(count, per_task)),
                    max_tasks_in_flight_per_actor=tasks,
                    max_concurrent_calls_per_actor=tasks,
                    enable_true_multi_threading=True,
                ),
                num_cpus=0,
                num_gpus=self._gpus,
            )
        )
