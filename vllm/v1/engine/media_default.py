# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The engine's part in decoding on the GPU by default: it gives up some KV cache.

Only the engine knows how much it can spare, and only once it has sized the cache.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.gpu import cuvid
from vllm.multimodal.gpu.decoder_memory import decoders_of_each
from vllm.multimodal.gpu.default_share import DefaultShare, share_within
from vllm.multimodal.gpu.device import decode_device
from vllm.multimodal.gpu.nvdec_card import count_engines
from vllm.multimodal.gpu.placement import processes_on_workers_gpu
from vllm.utils.mem_utils import format_gib
from vllm.v1.core.kv_cache_utils import get_max_concurrency_for_kv_cache_config

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.kv_cache_interface import KVCacheConfig
    from vllm.v1.worker.worker_base import CompilationTimes

_MOST_OF_THE_CACHE = 0.1
# The null block, and two for rounding.
_KEPT_BLOCKS = 3

AskWorkers = Callable[[Callable[[Any], int | None]], list[int | None]]


def engines_for_others(_worker: object) -> int | None:
    """The NVDEC engines of a worker's GPU. None if no other process may use the GPU."""
    index = decode_device().index
    is_exclusive = cuvid.device_attribute(cuvid.COMPUTE_MODE, index)
    if is_exclusive and not cuvid.device_attribute(cuvid.MPS_ENABLED, index):
        return None
    try:
        return count_engines()
    except RuntimeError:
        return 0


def _spare_blocks(config: "VllmConfig", cache: "KVCacheConfig") -> int:
    """A tenth of them, or fewer if a request of the model's length needs the rest."""
    if not (cache.kv_cache_groups and cache.num_blocks):
        return 0
    concurrency = get_max_concurrency_for_kv_cache_config(config, cache)
    unneeded = cache.num_blocks - math.ceil(cache.num_blocks / concurrency)
    tenth = int(cache.num_blocks * _MOST_OF_THE_CACHE)
    return max(0, min(tenth, unneeded) - _KEPT_BLOCKS)


def _choose(config: "VllmConfig", spare_bytes: int, ask: AskWorkers) -> DefaultShare:
    model = config.model_config
    limits = MULTIMODAL_REGISTRY.get_processing_info(model).allowed_mm_limits
    if not (modalities := [name for name in ("video", "image") if limits.get(name)]):
        return DefaultShare(cause="the server takes neither video nor images")
    if (engines := ask(engines_for_others)[0]) is None:
        return DefaultShare(cause="the GPU's compute mode allows no second process")
    if not engines and modalities == ["video"]:
        return DefaultShare(cause="the driver finds no NVDEC")

    processes = max(1, processes_on_workers_gpu(config))
    decoders = engines and decoders_of_each(engines, processes)
    has_arena = model.get_multimodal_config().mm_has_default_arena
    share = share_within(spare_bytes // processes, decoders, modalities, has_arena)
    cause = f"the KV cache can spare {format_gib(spare_bytes)} GiB"
    if not engines and "video" in modalities:
        cause += ", and the driver finds no NVDEC"
    return replace(share or DefaultShare(), cause=cause)


def set_aside_for_media(
    config: "VllmConfig", cache: "KVCacheConfig", ask: AskWorkers
) -> tuple[int, int]:
    """Choose the API processes' share, and note it in `config`.

    Returns the bytes that `cache` must give up for it on each GPU, and those in blocks.
    """
    mm_config = config.model_config.multimodal_config
    if mm_config is None or mm_config.mm_gpu_default == "off":
        return 0, 0
    block_bytes = min((s.bytes_per_block for s in cache.pipeline_stages), default=0)
    share = _choose(config, _spare_blocks(config, cache) * block_bytes, ask)
    mm_config.mm_default_share = asdict(share)
    num_bytes = share.num_bytes * processes_on_workers_gpu(config)
    return num_bytes, num_bytes and math.ceil(num_bytes / block_bytes)


def leave_room_for_media(
    config: "VllmConfig",
    cache: "KVCacheConfig",
    measured: "list[CompilationTimes]",
    ask: AskWorkers,
) -> None:
    """The same for an extensible cache, which is sized by what the workers measured."""
    counts = [each.num_kv_blocks for each in measured if each.num_kv_blocks is not None]
    whole = min([cache.num_blocks, *counts])
    _, blocks = set_aside_for_media(config, replace(cache, num_blocks=whole), ask)
    if blocks:
        cache.num_blocks = whole - blocks


def lesser_share(
    share: dict[str, Any] | None, other: dict[str, Any] | None
) -> dict[str, Any] | None:
    """Of several engines' shares, an API process takes the one that fits on all."""
    known = [each for each in (share, other) if each is not None]
    return min(known, key=lambda each: DefaultShare(**each).num_bytes, default=None)
