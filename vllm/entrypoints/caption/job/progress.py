# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell the user what is going on, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from vllm.utils.url_secrets import without_secrets


def say(text: str) -> None:
    tqdm.write(without_secrets(text), file=sys.stderr)


def progress_bar(
    label: str, unit: str, total: int | None = None, items: Iterable[Any] | None = None
) -> tqdm:
    """A bar for a step before the first caption. It appears only if that is slow."""
    return tqdm(
        items,
        label,
        total,
        unit=unit,
        unit_scale=total is None or total >= 1000,
        delay=1,
        dynamic_ncols=True,
        mininterval=0.5 if sys.stderr.isatty() else 2,
    )
