# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Share a machine's GPUs and cores among replicas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .video_defaults import Machine


@dataclass(frozen=True)
class Share:
    machine: Machine
    cores: list[int]


def by_locality(
    cores: Sequence[int], cpus: Path = Path("/sys/devices/system/cpu")
) -> list[int]:
    """Order cores so that a run of them shares a socket, hyperthreads together."""

    def place(core: int) -> list[int]:
        names = ("physical_package_id", "core_id")
        return [int((cpus / f"cpu{core}/topology" / n).read_text()) for n in names]

    try:
        return sorted(sorted(cores), key=place)
    except (OSError, ValueError):
        return sorted(cores)


def plan_replicas(
    machine: Machine, cores: Sequence[int], gpus_each: int, count: int | None
) -> list[Share]:
    """One replica for each `gpus_each` GPUs. More than that take turns at them."""
    gpus = machine.gpus
    if not (gpus or machine.is_cpu):
        raise ValueError("Replicas run on NVIDIA GPUs or on the CPU")
    if 0 < len(gpus) < gpus_each:
        raise ValueError(f"A replica needs {gpus_each} GPUs; {len(gpus)} are visible")
    groups = max(1, len(gpus) // gpus_each)
    count = count or groups
    shares = []
    for number in range(count):
        first_gpu = number % groups * gpus_each
        start, end = (n * len(cores) // count for n in (number, number + 1))
        own = replace(
            machine,
            cores=max(1, machine.cores // count),
            gpus=gpus[first_gpu : first_gpu + gpus_each],
            gpu_bytes=machine.gpu_bytes // -(-count // groups),
        )
        shares.append(Share(own, list(cores[start : max(end, start + 1)])))
    return shares
