# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell vLLM's own video loaders from a plugin's, of which nothing is assumed."""


def is_built_in_class(loader_class: object) -> bool:
    """A plugin's subclass is not: it may load as ours do, but with other options."""
    return getattr(loader_class, "__module__", "") == "vllm.multimodal.video"


def is_built_in(loader: object, *more_methods: str) -> bool:
    """Whether `loader` loads with vLLM's own code alone."""
    return all(
        getattr(getattr(loader, name, None), "__module__", "")
        == "vllm.multimodal.video"
        for name in ("load_bytes", "read_frames", *more_methods)
    )
