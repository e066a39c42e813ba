# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""With this folder on PYTHONPATH, a private `vllm serve` becomes `fake_server`.

With $FAKE_GPUS, the machine has the GPUs that $CUDA_VISIBLE_DEVICES names, and CUDA
IPC works on all but the one in $FAKE_NO_IPC.
"""

import os
import sys
from importlib.machinery import PathFinder

LAUNCHERS = "vllm.entrypoints.launchers"


class FakeGpus:
    """Replaces `Machine.detect` when it is imported, in whichever process that is."""

    def find_spec(self, name, path=None, target=None):
        if name != f"{LAUNCHERS}.video_defaults":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def exec_module(module):
            def detect():
                names = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
                gpus = tuple(f"GPU-{name.removeprefix('GPU-')}" for name in names)
                return module.Machine(16, gpus, 80 << 30, False, 90)

            load(module)
            module.Machine.detect = staticmethod(detect)

        spec.loader.exec_module = exec_module
        return spec


if sys.orig_argv[-2:-1] == [f"{LAUNCHERS}.private_server"]:
    script = os.path.join(os.path.dirname(__file__), "fake_server.py")
    os.execv(sys.executable, [sys.executable, script, sys.orig_argv[-1]])
if os.getenv("FAKE_GPUS"):
    sys.meta_path.insert(0, FakeGpus())
    if sys.orig_argv[-2:-1] and sys.orig_argv[-2].endswith("ipc_check.py"):
        is_broken = os.environ["CUDA_VISIBLE_DEVICES"] == os.getenv("FAKE_NO_IPC")
        os.write(2, b"Fault: invalid device context\nA later warning\n" * is_broken)
        os._exit(is_broken)
