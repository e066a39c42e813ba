# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The backends that take their frames from the index, on a machine with no GPU."""

CPU_BACKENDS = [
    "pyav",
    "opencv",
    "torchcodec",
]
BACKENDS = [*CPU_BACKENDS, "auto"]
