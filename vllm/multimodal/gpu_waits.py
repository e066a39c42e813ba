# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Wait for a GPU without using a core."""

import torch


def wait_for(stream: torch.cuda.Stream) -> None:
    """Unlike `synchronize`, this does not spin."""
    done = torch.cuda.Event(blocking=True)
    with torch.cuda.device(stream.device):
        done.record(stream)
        done.synchronize()
