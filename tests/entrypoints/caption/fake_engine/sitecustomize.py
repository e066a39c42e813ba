# SPDX-License-Identifier: Apache-2.0
"""With this folder on PYTHONPATH, a private `vllm serve` becomes `fake_server`."""

import os
import sys

if sys.orig_argv[-2:-1] == ["vllm.entrypoints.launchers.private_server"]:
    script = os.path.join(os.path.dirname(__file__), "fake_server.py")
    os.execv(sys.executable, [sys.executable, script, sys.orig_argv[-1]])
