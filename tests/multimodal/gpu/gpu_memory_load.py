# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One API process under 64 mixed requests. It runs alone, so its context counts."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from vllm.benchmarks.media_measure import GpuMemory
from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu.decoder_memory import torchcodec_decoders
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from ..video_decoders.clips import encode

SIZES = [(1280, 720), (1920, 1080), (1080, 1920), (2560, 1440), (3840, 2160)]


def clips():
    common = {"frames": 16, "g": 8, "blank": True}
    params = "ref=4:bframes=3"
    return [
        *(encode(size=s, preset="ultrafast", params=params, **common) for s in SIZES),
        encode("hevc", size=SIZES[-1], **common),
        encode("hevc", size=SIZES[-1], pix_fmt="yuv420p10le", **common),
        encode(size=SIZES[-1], preset="ultrafast", params="ref=16", **common),
    ]


def measure(backend, processes, mixed):
    video = {"backend": backend}
    video |= {"device": "cuda"} if backend == "torchcodec" else {}
    # As small as `auto` makes it.
    usual, deep = (145, 322) if backend == "torchcodec" else (45, 222)
    budget = processes * (torchcodec_decoders(processes) * usual + deep) / 1024
    if backend == "deepstream":
        budget = processes * 380 / 1024
    pool = gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(budget, processes)
    with offering_frame_fit(lambda: FrameFit(lambda *_: (576, 1024), "bicubic")):
        loader = VideoMediaIO(ImageMediaIO(), 8, **video)

    def decoder_of(data):
        return loader.load_bytes(data)[1]["video_backend"]

    memory = GpuMemory()
    with memory.watch(), ThreadPoolExecutor(64) as threads:
        # The largest last, so that every decoder ends up at its largest.
        load = (mixed * 10)[:64] + [mixed[4]] * 16
        decoders = set(threads.map(decoder_of, load))
    config = MultiModalConfig(
        mm_ipc_gpu_memory_gb=budget, media_io_kwargs={"video": video}
    )
    total = 80 * GiB_bytes
    left = gpu_ipc_memory.reserve_mm_ipc_gpu_memory(total, config, processes)
    return {
        "decoders": sorted(decoders),
        "leased": pool.total_bytes - pool.available_bytes,
        "peak_mib": memory.peak_mib,
        "reserved_mib": (total - left) // processes // MiB_bytes,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), clips())))
