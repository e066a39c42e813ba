# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Spread the API processes' decoders over the GPUs of the data-parallel ranks.

Each API process decodes on the first GPU of one local rank, its home. A CUDA
context for every pair of process and GPU would cost each GPU several GiB.
"""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vllm.platforms import current_platform

from .device import set_decode_device

if TYPE_CHECKING:
    from vllm.config import ParallelConfig, VllmConfig


@dataclass(frozen=True)
class Placement:
    processes: int
    gpus: int

    @classmethod
    def of(cls, config: "VllmConfig") -> "Placement":
        mm_config = config.model_config.multimodal_config
        processes = getattr(config.parallel_config, "_api_process_count", 1)
        return cls(max(1, processes), getattr(mm_config, "mm_decode_gpu_count", 1))

    def home(self, process: int) -> int:
        return process % self.gpus

    def processes_on(self, local_rank: int) -> int:
        return len(range(self.home(local_rank), self.processes, self.gpus))


def count_decode_gpus(parallel: "ParallelConfig") -> int:
    """The ranks on this node that share one set of API processes."""
    # Offline, each rank has its own front end. Ray places its ranks itself.
    is_shared = parallel.data_parallel_rank_local is None
    is_shared &= parallel.data_parallel_backend != "ray"
    return max(1, parallel.data_parallel_size_local) if is_shared else 1


def processes_on_workers_gpu(config: "VllmConfig") -> int:
    """How many API processes an engine's worker must reserve for."""
    rank = getattr(config.parallel_config, "data_parallel_rank_local", None)
    return Placement.of(config).processes_on(rank or 0)


def decode_device_index(config: "VllmConfig") -> int:
    """The GPU on which this API process decodes, as this process numbers them."""
    parallel = config.parallel_config
    rank = parallel.data_parallel_rank_local
    if rank is None:
        rank = Placement.of(config).home(max(0, parallel._api_process_rank))
    index = rank * parallel.world_size
    chosen = parallel.assigned_physical_gpu_ids
    if not chosen:
        # Ranks count through CUDA_VISIBLE_DEVICES as CUDA does, whatever its form.
        return index
    physical = chosen[index % len(chosen)]
    visible = os.environ.get(current_platform.device_control_env_var)
    if not visible:
        return physical
    to_physical = current_platform.device_control_id_to_physical_device_id
    return [to_physical(name) for name in visible.split(",")].index(physical)


def place_decoders(config: "VllmConfig") -> int | None:
    """Give this API process its GPU, and return how many processes share that."""
    if not config.model_config.get_multimodal_config().decodes_on_gpu():
        return None
    set_decode_device(decode_device_index(config))
    process = max(0, config.parallel_config._api_process_rank)
    return Placement.of(config).processes_on(process)
