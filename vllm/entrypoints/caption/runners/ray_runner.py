# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run a job on Ray Data. Each actor owns an engine; the driver writes the output."""

import asyncio
import logging
import os
import pickle
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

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

from ..job import CaptionError, Clip, Job
from ..questions import by_clip
from ..record import Record
from .client import Client, Limits
from .engines import has_fp8_cache, model_name, own_engine

_CLIPS_PER_TABLE = 1024
# An engine has several tasks at once, so a slow clip does not leave it idle.
_TASKS_PER_ENGINE = 16


def _own_share() -> Machine:
    """Ray shows an actor only its own GPUs, but all of the node's cores."""
    machine, here = Machine.detect(), ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
    if machine.gpus and (gpus := int(node["Resources"].get("GPU", 0))):
        return replace(machine, cores=machine.cores * len(machine.gpus) // gpus)
    return machine


class _Captioner:
    def __init__(self, given: ServeOptions, job: Job, limits: Limits) -> None:
        self._given, self._job, self._limits = given, job, limits
        self._engine = AsyncExitStack()
        self._client: asyncio.Task[Client] | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _start(self) -> Client:
        """The engine is never stopped here: it ends with the actor's process."""
        # Ray sets this to the actor's share of the CPUs, and the engine would obey.
        os.environ.pop("OMP_NUM_THREADS", None)
        log = Path(tempfile.gettempdir(), f"vllm-caption-{os.getpid()}.log")
        return await self._engine.enter_async_context(
            own_engine(self._given, _own_share(), self._job, self._limits, log)
        )

    async def _caption(self, groups: list[list[Clip]]) -> list[Record]:
        self._client = self._client or asyncio.create_task(self._start())
        client, records = await self._client, list[Record]()
        await asyncio.gather(*(client.ask_in_turn(g, records.append) for g in groups))
        return records

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        work = self._caption(list(map(pickle.loads, batch["clip"].to_pylist())))
        try:
            records = asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except CaptionError as error:
            # As data, since Ray would bury it in tracebacks.
            node = ray.util.get_node_ip_address()
            return _results([b""], f"On the node {node}: {error}")
        return _results([record.to_line() for record in records], "")


def _results(lines: list[bytes], failure: str) -> pyarrow.Table:
    return pyarrow.table({"line": lines, "failure": [failure] * len(lines)})


def _queue_shape(
    given: ServeOptions, job: Job, limits: Limits, is_cpu: bool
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
    def __init__(self, address: str, given: ServeOptions, limits: Limits) -> None:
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

    def run(
        self, job: Job, clips: Iterator[Clip], write: Callable[[Record], None]
    ) -> None:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.print_on_execution_start = False
        try:
            for batch in self._plan(job, clips).iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                for row in batch.to_pylist():
                    if row["failure"]:
                        raise CaptionError(row["failure"])
                    write(Record.from_line(row["line"]))
        except ray.exceptions.RayError as error:
            raise CaptionError(f"Ray failed: {error}") from None
        finally:
            ray.shutdown()

    def _plan(self, job: Job, clips: Iterator[Clip]) -> Any:
        tables: list[Any] = []
        count, groups = 0, by_clip(clips)
        while rows := list(map(pickle.dumps, islice(groups, _CLIPS_PER_TABLE))):
            tables.append(ray.put(pyarrow.table({"clip": rows})))
            count += len(rows)
        per_task, tasks = _queue_shape(self._given, job, self._limits, not self._gpus)
        return (
            ray.data.from_arrow_refs(tables)
            .repartition(target_num_rows_per_block=per_task)
            .map_batches(
                _Captioner,
                fn_constructor_args=(self._given, job, self._limits),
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
