# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep the old import paths of modules that have moved.

An old name gives the very module that the new name gives. Python asks this finder
only after it has found no file, so no other import pays for it.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Both sides of the table are relative to the package in its key.
_MOVES = {
    "vllm.entrypoints.caption": {
        "budget": "runners.budget",
        "client": "runners.client",
        "endpoint": "runners.endpoint",
        "manifests": "inputs.manifests",
        "output": "outputs.jsonl",
        "ray_runner": "runners.ray_runner",
        "report": "outputs.report",
        "request": "requests",
    },
    "vllm.multimodal": {
        "file_faults": "sources.file_faults",
        "frame_arena": "gpu.arena",
        "frame_times": "prepare.frame_times",
        "gpu_budget": "gpu.memory_plan",
        "gpu_placement": "gpu.placement",
        "gpu_waits": "gpu.streams",
        "image_recipes": "prepare.image_recipes",
        "media.decoded_cache": "loading.repeats",
        "media.file_errors": "sources.file_errors",
        "media.heap": "loading.heap",
        "media.image_fit": "image_decoders.fitted",
        "media.jpeg_chroma": "image_decoders.jpeg_chroma",
        "media.nvjpeg": "image_decoders.nvjpeg",
        "media.option_checks": "loading.option_checks",
        "media.soundtrack": "loading.soundtrack",
        "media.startup": "loading.startup",
        "metrics": "loading.metrics",
        "patch_layout": "prepare.patch_layout",
        "prepared_image": "prepare.prepared_image",
        "processing.video_fit": "prepare.video_fit",
        "stages": "loading.stages",
        "video_decoders.cpu_fit": "prepare.cpu_fit",
        "video_decoders.fit": "prepare.fit",
        "video_decoders.gpu_fit": "prepare.gpu_fit",
        "video_info": "loading.video_info",
        "waits": "loading.waits",
    },
    "vllm.multimodal.video_decoders": {
        "bitstream": "planning.bitstream",
        "bitstream_nal": "planning.bitstream_nal",
        "bitstream_vpx": "planning.bitstream_vpx",
        "container": "planning.container",
        "cpu_threads": "cpu.threads",
        "fitted_capture": "cpu.fitted_capture",
        "index": "planning.index",
        "mp4_table": "planning.mp4_table",
        "nvdec_caps": "nvdec.caps",
        "nvdec_clip": "nvdec.clip",
        "nvdec_decoder": "nvdec.decoder",
        "nvdec_pool": "nvdec.pool",
        "opencv_indexed": "cpu.opencv",
        "packets": "planning.packets",
        "picture_colours": "nvdec.colours",
        "plan": "planning.plan",
        "sequential": "cpu.sequential",
        "timeline": "planning.timeline",
        "torchcodec_cpu": "cpu.torchcodec",
    },
}
MOVED_MODULES = {
    f"{package}.{old}": f"{package}.{new}"
    for package, moves in _MOVES.items()
    for old, new in moves.items()
}


class MovedModuleFinder:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in MOVED_MODULES:
            return None
        # Subclassing `importlib.abc.Loader` would load a dozen more modules.
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # The import statement returns whatever is in `sys.modules` afterwards.
        sys.modules[module.__name__] = import_module(MOVED_MODULES[module.__name__])


sys.meta_path.append(MovedModuleFinder())
