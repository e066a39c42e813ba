# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Engine options that trade exact answers for speed, where a gain has been measured.

docs/features/fast_preset.md gives the measurements.
"""

import json
import shlex
from dataclasses import dataclass, field
from typing import Any

from .video_defaults import Machine, ServeOptions

PRESETS = ("fast",)
PRESET_HELP = "Set what is fastest for the card and model. It can change the answers."

# By compute capability, and by the `model_type` in the model's config.json.
_FAST: dict[tuple[int, str], ServeOptions] = {
    (90, "qwen3_vl"): {
        "quantization": "fp8_per_channel",
        "kv_cache_dtype": "fp8",
        "compilation_config": {"compile_mm_encoder": True},
    },
}


@dataclass(frozen=True)
class Preset:
    """What a preset comes to, for one model on one machine."""

    name: str
    options: ServeOptions = field(default_factory=dict)
    why_empty: str = "your own options and the checkpoint leave it nothing to set"

    def __str__(self) -> str:
        if not self.options:
            return f"--preset {self.name} changes nothing: {self.why_empty}."
        words = []
        for name, value in self.options.items():
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            words += [f"--{name.replace('_', '-')}", text]
        return f"--preset {self.name} sets {shlex.join(words)}. Answers may change."


def _config_of(given: ServeOptions) -> dict[str, Any] | None:
    from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

    model = given.get("hf_config_path") or given["model"]
    try:
        return get_hf_file_to_dict("config.json", model, given.get("revision"))
    except (OSError, ValueError):
        return None  # If that is a fault, the engine will name it.


def choose_preset(name: str, given: ServeOptions, machine: Machine) -> Preset:
    """The options to add to `given`, which names a model. Whatever it sets stays."""
    if name not in PRESETS:
        raise ValueError(f"The preset must be {' or '.join(PRESETS)}, not {name!r}")
    if all(machine.compute_capability != measured for measured, _ in _FAST):
        return Preset(name, why_empty="no gain has been measured on this hardware")
    if (config := _config_of(given)) is None:
        return Preset(name, why_empty="the model's config.json cannot be read")
    kind = config.get("model_type", "this model")
    if (fast := _FAST.get((machine.compute_capability, kind))) is None:
        return Preset(name, why_empty=f"no gain has been measured for {kind}")
    if given.get("dtype", "auto") not in ("auto", "bfloat16"):
        return Preset(name, why_empty="it has been measured only with bfloat16")
    taken = set(given)
    parts = (given, config, config.get("text_config") or {})
    if any(p.get("quantization_config") or p.get("compression_config") for p in parts):
        taken.add("quantization")
    if given.get("enforce_eager") or "optimization_level" in given:
        taken.add("compilation_config")
    return Preset(name, {k: v for k, v in fast.items() if k not in taken})
