# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run a job on Ray. Each actor owns an engine, and the driver writes the output."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

import ray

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
from ..skipping.ray_originals import with_shared_originals
from .client import Client
from .cloud_access import CloudAccess
from .dispatch import PutOff, Write
from .engines import model_name, own_engine, spare_gpu_bytes, temporary_log
from .in_flight import InFlight

# Another engine is started for each such share of what one takes at once.
_SHARES = 8
_MOST_CALLS = 1 << 16
_Answer = tuple[list[Record], list[Clip], PutOff | None]
"""The results, and the questions that are left because their host is down."""


def _own_share() -> Machine:
    """An actor's share of its node. Ray shows it its own GPUs, but all the cores."""
    machine, here = Machine.detect(), ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
    if machine.gpus and (gpus := int(node["Resources"].get("GPU", 0))):
        return replace(machine, cores=machine.cores * len(machine.gpus) // gpus)
    return machine


class _Captioner:
    """The actor. Its engine is never stopped here, but ends with its process.

    A `CaptionError` is returned as text, since Ray would bury it in tracebacks.
    """

    _client: Client

    def _told(self, error: CaptionError) -> str:
        return f"On the node {ray.util.get_node_ip_address()}: {error}"

    async def start(
        self,
        given: ServeOptions,
        job: CaptionJob,
        limits: InFlight,
        access: CloudAccess,
    ) -> int | str:
        """Returns how many clips the engine takes at once."""
        access.take_on()
        # Ray sets this to the actor's share of the CPUs, and the engine would obey.
        os.environ.pop("OMP_NUM_THREADS", None)
        self._engine = AsyncExitStack()
        engine = own_engine(given, _own_share(), job, limits, temporary_log())
        try:
            self._client = await self._engine.enter_async_context(engine)
        except CaptionError as error:
            return self._told(error)
        return self._client.width

    async def ask(self, questions: list[Clip], down: PutOff | None) -> _Answer | str:
        records = list[Record]()
        try:
            if down:
                await self._client.wait_out(down, questions, records.append)
                return records, [], None
            down = await self._client.try_asking(questions, records.append)
        except CaptionError as error:
            return self._told(error)
        return records, questions, down


@dataclass
class _Engine:
    actor: Any
    is_lost: bool = False


class _Cluster:
    """Asks whichever engine has room. One that is lost is started again."""

    def __init__(
        self,
        actors: Any,
        arguments: tuple[Any, ...],
        engines: int,
        width: int,
        tasks: asyncio.TaskGroup,
    ) -> None:
        """`width` is the most clips that one of the `engines` may take at once."""
        self._actors, self._arguments, self._tasks = actors, arguments, tasks
        self._most, self._share = engines, cdiv(width, _SHARES)
        # With twice what it takes, an engine never waits for Ray.
        self.width = 2 * width * engines
        self._places = asyncio.Queue[_Engine]()
        self._asked, self.starts = 0, list[asyncio.Task[None]]()
        self._engines = 1
        self._start_one()

    def _start_one(self) -> None:
        self.starts.append(self._tasks.create_task(self._start()))

    async def _start(self) -> None:
        engine = _Engine(self._actors.remote())
        if (width := await self._call(engine, "start", *self._arguments)) is not None:
            for _ in range(2 * width):
                self._places.put_nowait(engine)

    async def _call(self, engine: _Engine, method: str, *arguments: Any) -> Any:
        """The actor's answer, or None if it is lost."""
        try:
            answer = await getattr(engine.actor, method).remote(*arguments)
        except ray.exceptions.RayActorError as error:
            if method == "start" and len(self.starts) > 3 * self._most + self._asked:
                raise CaptionError(f"Ray's workers keep dying: {error}") from None
            if not engine.is_lost:
                say("An engine is lost, and starts again where there is room")
                engine.is_lost = True
                ray.kill(engine.actor)
                self._start_one()
            return None
        except ray.exceptions.RayError as error:
            raise CaptionError(f"Ray failed: {error}") from None
        if isinstance(answer, str):
            raise CaptionError(answer)
        return answer

    async def _ask(
        self, questions: list[Clip], down: PutOff | None, write: Write
    ) -> PutOff | None:
        answer: _Answer | None = None
        while answer is None:
            if (engine := await self._places.get()).is_lost:
                continue
            if down:
                self._places.put_nowait(engine)
            answer = await self._call(engine, "ask", questions, down)
            if not down:
                self._places.put_nowait(engine)
        records, questions[:], down = answer
        for record in records:
            write(record)
        return down

    async def try_asking(self, questions: list[Clip], write: Write) -> PutOff | None:
        self._asked += 1
        if self._engines < min(self._most, cdiv(self._asked, self._share)):
            self._engines += 1
            self._start_one()
        return await self._ask(questions, None, write)

    async def wait_out(self, down: PutOff, questions: list[Clip], write: Write) -> None:
        await self._ask(questions, down, write)


class RayRunner:
    """Runs a job on an engine for each GPU of a Ray cluster."""

    def __init__(
        self,
        address: str,
        given: ServeOptions,
        limits: InFlight,
        schemes: Collection[str],
    ) -> None:
        """The engines get this process's credentials for the buckets of `schemes`."""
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

        self._limits, self._schemes = limits, schemes
        model = model_name(given.get("model") or default_model(not self._gpus))
        self._given: ServeOptions = given | {"model": model}
        self.model = model_name(model, given.get("revision"))

    def spare_gpu_bytes(self) -> int | None:
        """The driver's machine may be one of the nodes."""
        return spare_gpu_bytes(self._given, Machine.detect())

    @asynccontextmanager
    async def connected(self, job: CaptionJob) -> AsyncIterator[_Cluster]:
        schemes, given, limits = self._schemes, self._given, self._limits
        access = CloudAccess.of_this_process(schemes) if schemes else CloudAccess()
        actors = ray.remote(_Captioner).options(
            num_cpus=0,
            num_gpus=self._gpus,
            max_concurrency=_MOST_CALLS,
            scheduling_strategy="SPREAD",
        )
        # Only the actor learns what a preset comes to on its card.
        most = replace(limits, has_fp8_cache=True).width(not self._gpus)
        width = most * given.get("data_parallel_size", 1)
        try:
            async with asyncio.TaskGroup() as tasks:
                arguments = given, await with_shared_originals(job), limits, access
                cluster = _Cluster(actors, arguments, self._engines, width, tasks)
                yield cluster
                for start in cluster.starts:
                    start.cancel()
        finally:
            ray.shutdown()
