# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where a job runs: on an engine of its own, or on someone's server."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm.entrypoints.launchers.clip_transport import with_clip_transport
from vllm.entrypoints.launchers.presets import choose_preset
from vllm.entrypoints.launchers.private_server import PrivateServer
from vllm.entrypoints.launchers.utils.mps import cuda_mps
from vllm.entrypoints.launchers.utils.signals import run_interruptibly
from vllm.entrypoints.launchers.video_defaults import (
    Machine,
    ServeOptions,
    default_model,
    gpus_per_server,
    with_video_defaults,
)

from ..job import CaptionError
from ..job.limits import roomy_limits, with_roomy_images
from ..job.progress import say
from ..job.spec import CaptionJob
from ..requests.views import for_engine
from ..storage.bucket_paths import SCHEMES
from .client import Client
from .endpoint import Endpoint
from .in_flight import InFlight
from .transcriber import client_for

_DECODED_CACHE = "VLLM_MEDIA_DECODED_CACHE_MB"
_CACHE_GIB = 2
USUAL_GPU_SHARE = 0.92
# With these, vLLM does not go by a share of the GPU.
_OTHER_MEASURES = ("enable_extensible_kv_cache", "kv_cache_memory_bytes")


def model_name(model: str, revision: str | None = None) -> str:
    name = os.path.abspath(model) if os.path.exists(model) else model
    return f"{name}@{revision}" if revision else name


def card_for(
    cards: list[dict[str, Any]], wanted: str | None, url: str
) -> dict[str, Any]:
    """Of a server's models, the one that is wanted, or else the first."""
    for card in cards:
        if wanted in (None, card["id"], card.get("root")):
            return card
    names = ", ".join(card["id"] for card in cards)
    raise CaptionError(f"{url} serves {names}, not {wanted}")


def _room_for_questions(machine: Machine) -> ServeOptions:
    """Caches that hold the clips in flight, decoded and encoded.

    A cached prefix ends at a whole block, and so mostly inside the clip. Its last few
    tokens then need the encoder's output again.
    """
    options: ServeOptions = {"mm_processor_cache_gb": _CACHE_GIB}
    if machine.gpus:
        # At 16 to 40 kB for each token, that is 3% to 8% of the card.
        options["encoder_cache_size"] = machine.gpu_bytes >> 19
    return options


def has_fp8_cache(given: ServeOptions) -> bool:
    return given.get("kv_cache_dtype", "").startswith("fp8")


def spare_gpu_bytes(given: ServeOptions, machine: Machine) -> int | None:
    """What an engine with these options leaves free of each GPU, if it takes any."""
    if not machine.gpus:
        return None
    if any(map(given.get, _OTHER_MEASURES)):
        return 0
    share = given.get("gpu_memory_utilization") or USUAL_GPU_SHARE
    return int((1 - share) * machine.gpu_bytes)


@asynccontextmanager
async def own_engine(
    given: ServeOptions, machine: Machine, job: CaptionJob, limits: InFlight, log: Path
) -> AsyncIterator[Client]:
    """Start an engine that suits the job and the machine, and give its client."""
    if job.preset is not None:
        say(str(preset := choose_preset(job.preset, given, machine)))
        given, job = given | preset.options, job.on_engine(preset.options)
    job = for_engine(job, given)
    if has_fp8_cache(given):
        limits = replace(limits, has_fp8_cache=True)
    used = None if "device_ids" in given else gpus_per_server(given)
    with cuda_mps(machine.gpus[:used]) as mps:
        if len(job.questions) > 1:
            given = _room_for_questions(machine) | given
        given = await with_clip_transport(given, machine, mps)
        options = with_roomy_images(with_video_defaults(given, machine))
        options.setdefault("allowed_local_media_path", "/")
        options.setdefault("allowed_media_storage_prefixes", list(SCHEMES))
        # So that each camera follows its name, whatever the model's chat template.
        options.setdefault("interleave_mm_strings", True)
        options.setdefault("disable_uvicorn_access_log", True)
        # A request carries --fps and --num-frames, and only this command can send one.
        options.setdefault("trust_request_mm_kwargs", True)
        env = machine.env | mps | roomy_limits() | {"VLLM_API_KEY": ""}
        if len(job.questions) > 1 and _DECODED_CACHE not in os.environ:
            env[_DECODED_CACHE] = str(_CACHE_GIB << 10)
        server = PrivateServer(options, env, log)
        try:
            endpoint = Endpoint(server, None)
            async with endpoint.session:
                name = (await endpoint.connect())[0]["id"]
                engines = given.get("data_parallel_size", 1)
                yield await client_for(
                    endpoint,
                    job,
                    name,
                    limits,
                    engines,
                    send_paths=True,
                    is_cpu=machine.is_cpu,
                    has_ranks=True,
                )
        finally:
            server.close()


class LocalRunner:
    """Runs a job on an engine that it starts on this machine."""

    def __init__(self, given: ServeOptions, limits: InFlight, log: Path) -> None:
        self._machine, self._limits, self._log = Machine.detect(), limits, log
        self._given = {"model": default_model(self._machine.is_cpu)} | given
        self.model = model_name(self._given["model"], given.get("revision"))

    def spare_gpu_bytes(self) -> int | None:
        return spare_gpu_bytes(self._given, self._machine)

    def connected(self, job: CaptionJob) -> AbstractAsyncContextManager[Client]:
        try:
            self._machine.prepare()
        except RuntimeError as error:
            raise CaptionError(str(error)) from None
        return own_engine(self._given, self._machine, job, self._limits, self._log)


@dataclass
class ServerRunner:
    """Runs a job on a server that is running already."""

    url: str
    api_key: str | None
    wanted_model: str | None
    limits: InFlight
    send_paths: bool

    def __post_init__(self) -> None:
        self.url = self.url if "://" in self.url else f"http://{self.url}"
        cards, self._engines = run_interruptibly(self._ask())
        card = card_for(cards, self.wanted_model, self.url)
        self._served_name = card["id"]
        # An alias could be given to another model tomorrow.
        self.model = card.get("root") or self._served_name

    def spare_gpu_bytes(self) -> None:
        return None

    async def _ask(self) -> tuple[list[dict[str, Any]], int]:
        endpoint = Endpoint(self.url, self.api_key)
        async with endpoint.session:
            return await endpoint.connect(), endpoint.replicas or 1

    @asynccontextmanager
    async def connected(self, job: CaptionJob) -> AsyncIterator[Client]:
        endpoint = Endpoint(self.url, self.api_key)
        async with endpoint.session:
            name, engines = self._served_name, self._engines
            yield await client_for(
                endpoint, job, name, self.limits, engines, self.send_paths
            )


def temporary_log() -> Path:
    """The log of an engine that has no output to lie beside."""
    return Path(tempfile.gettempdir(), f"vllm-caption-{os.getpid()}.log")


def make_runner(
    limits: InFlight,
    log: Path,
    engine_options: ServeOptions,
    model: str | None,
    server: str | None,
    api_key: str | None,
    send_paths: bool,
) -> LocalRunner | ServerRunner:
    """The runner for `server`, or else for an engine of the job's own."""
    if server:
        key = api_key or os.getenv("VLLM_API_KEY")
        return ServerRunner(server, key, model, limits, send_paths)
    return LocalRunner(own_options(engine_options, model), limits, log)


def own_options(engine_options: ServeOptions, model: str | None) -> ServeOptions:
    """The options for an engine that only this job can reach, and so needs no key."""
    given = engine_options | ({"model": model} if model else {})
    return {name: value for name, value in given.items() if name != "api_key"}
