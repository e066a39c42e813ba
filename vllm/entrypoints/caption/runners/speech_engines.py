# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where a job's speech is transcribed: on an engine of its own, or on a server."""

import math
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import fields
from pathlib import Path
from typing import Protocol

from vllm.entrypoints.launchers.private_server import PrivateServer
from vllm.entrypoints.launchers.utils.signals import run_interruptibly
from vllm.entrypoints.launchers.video_defaults import (
    Machine,
    ServeOptions,
    gpus_per_server,
    with_machine_defaults,
)

from ..job import CaptionError
from ..job.progress import say
from ..job.spec import CaptionJob
from .endpoint import Endpoint
from .engines import USUAL_GPU_SHARE, card_for, model_name, own_options
from .in_flight import InFlight
from .transcriber import Transcriber

_PASSAGES_AT_ONCE = 32
# Beside its weights: the CUDA context, the encoder's work and a small KV cache.
_LEAST_WORKING_BYTES, _WORKING_SHARE = 3 << 30, 0.08
# Whisper's largest.
_USUAL_WEIGHT_BYTES = 3 << 30
_LARGEST_SHARE, _SHARE_OF_UNKNOWN_CARD = 0.6, 0.2


class SpeechRunner(Protocol):
    model: str
    """The speech model's name in the output."""

    gpu_share: float
    """What it takes of a GPU on which the captioning engine runs too."""

    gpu_bytes: int
    """The same in bytes."""

    def connected(
        self, job: CaptionJob
    ) -> AbstractAsyncContextManager[Transcriber]: ...


def _check_names(given: ServeOptions) -> None:
    """The engine would ignore a name that is misspelt."""
    from vllm.engine.arg_utils import AsyncEngineArgs

    if unknown := given.keys() - {field.name for field in fields(AsyncEngineArgs)}:
        raise CaptionError(f"The speech engine has no option {min(unknown)}")


def _weight_bytes(given: ServeOptions) -> int:
    from vllm.transformers_utils.config import get_safetensors_params_metadata

    try:
        tensors = get_safetensors_params_metadata(
            given["model"], revision=given.get("revision")
        )
    except (OSError, ValueError):
        tensors = {}  # If that is a fault, the engine will name it.
    size = 4 if given.get("dtype") in ("float", "float32") else 2
    # A local file lists its own metadata among its tensors.
    tensors.pop("__metadata__", None)
    weights = sum(math.prod(tensor["shape"]) for tensor in tensors.values())
    return size * weights or _USUAL_WEIGHT_BYTES


def _usual_share(given: ServeOptions, machine: Machine) -> float:
    if not machine.gpus:
        return _SHARE_OF_UNKNOWN_CARD
    working = max(_LEAST_WORKING_BYTES, _WORKING_SHARE * machine.gpu_bytes)
    percent = math.ceil(100 * (_weight_bytes(given) + working) / machine.gpu_bytes)
    return min(percent / 100, USUAL_GPU_SHARE)


@asynccontextmanager
async def _transcriber(
    endpoint: Endpoint, name: str | None, job: CaptionJob, is_cpu: bool
) -> AsyncIterator[Transcriber]:
    async with endpoint.session:
        name = card_for(await endpoint.connect(), name, endpoint.url)["id"]
        limits = InFlight(None if is_cpu else _PASSAGES_AT_ONCE, 1 << 30)
        engines = endpoint.replicas or 1
        transcriber = Transcriber(endpoint, job, name, limits, engines, True, is_cpu)
        await transcriber.check()
        yield transcriber


class SpeechEngine:
    """Starts an engine on a GPU that is left over, on a share of one, or on the CPU."""

    def __init__(
        self, given: ServeOptions, beside: ServeOptions | None, is_ray: bool, log: Path
    ) -> None:
        """`beside` are the options of the captioning engines, if the job starts any."""
        machine = self._machine = Machine.detect()
        self.model = model_name(given["model"], given.get("revision"))
        self.gpu_share, self.gpu_bytes, self._log = 0.0, 0, log
        self._env = machine.env | {"VLLM_API_KEY": ""}
        # Each passage comes once, so a cache of them would only grow.
        options = {"mm_processor_cache_gb": 0, "disable_uvicorn_access_log": True}
        self._options = with_machine_defaults(options | given, machine)
        if machine.is_cpu:
            return
        if gpus_per_server(given) > 1:
            raise CaptionError("For speech on several GPUs, use --transcribe-server")
        share = given.get("gpu_memory_utilization") or _usual_share(given, machine)
        if machine.gpus:
            self._env["CUDA_VISIBLE_DEVICES"] = machine.gpus[-1]
        self._options = {
            "gpu_memory_utilization": share,
            "enable_extensible_kv_cache": False,
            "max_num_seqs": _PASSAGES_AT_ONCE,
        } | self._options
        if beside is None:
            return
        may_take_any = is_ray or "device_ids" in beside
        if may_take_any or gpus_per_server(beside) >= len(machine.gpus):
            self.gpu_share, self.gpu_bytes = share, int(share * machine.gpu_bytes)

    @asynccontextmanager
    async def connected(self, job: CaptionJob) -> AsyncIterator[Transcriber]:
        try:
            self._machine.prepare()
        except RuntimeError as error:
            raise CaptionError(str(error)) from None
        say(f"Starting the speech engine. Its log is {self._log}")
        with closing(PrivateServer(self._options, self._env, self._log)) as server:
            endpoint, is_cpu = Endpoint(server, None), self._machine.is_cpu
            async with _transcriber(endpoint, None, job, is_cpu) as transcriber:
                yield transcriber


class SpeechServer:
    """Transcribes on a server that is running already."""

    gpu_share, gpu_bytes = 0.0, 0

    def __init__(self, url: str, api_key: str | None, model: str | None) -> None:
        self._url = url if "://" in url else f"http://{url}"
        self._api_key = api_key or os.getenv("VLLM_API_KEY")
        self.model = run_interruptibly(self._ask(model))

    def _endpoint(self) -> Endpoint:
        return Endpoint(self._url, self._api_key, "--transcribe-api-key")

    async def _ask(self, model: str | None) -> str:
        async with (endpoint := self._endpoint()).session:
            card = card_for(await endpoint.connect(), model, self._url)
        return str(card.get("root") or card["id"])

    @asynccontextmanager
    async def connected(self, job: CaptionJob) -> AsyncIterator[Transcriber]:
        async with _transcriber(self._endpoint(), self.model, job, False) as client:
            yield client


def speech_runner(
    model: str | None,
    options: ServeOptions,
    server: str | None,
    api_key: str | None,
    log: Path,
    beside: ServeOptions | None,
    is_ray: bool = False,
) -> SpeechRunner | None:
    """The runner for `server`, or else for an engine with `model`, or else none."""
    if server:
        return SpeechServer(server, api_key, model)
    if model:
        if options:
            _check_names(options)
        return SpeechEngine(own_options(options, model), beside, is_ray, log)
    return None


def leaving_room(given: ServeOptions, speech: SpeechRunner | None) -> ServeOptions:
    """The captioning engine's options, with a share of the GPU that lets both start."""
    if speech is None or not speech.gpu_share:
        return given
    left = round(USUAL_GPU_SHARE - speech.gpu_share, 2)
    own = given.get("gpu_memory_utilization")
    if own + speech.gpu_share > 1 if own else speech.gpu_share > _LARGEST_SHARE:
        raise CaptionError(
            f"{speech.model} takes {speech.gpu_share:g} of the GPU's memory, which "
            f"leaves {left:g} for the other model. Set --gpu-memory-utilization to at "
            "most that, or use a smaller speech model or --transcribe-server"
        )
    return {"gpu_memory_utilization": left} | given
