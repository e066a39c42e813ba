#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Draw results/ as the plot in docs/benchmarking/video.md. Needs matplotlib."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

HERE = Path(__file__).resolve().parent
Bars = dict[str, dict[str, float]]


def results(name: str) -> list[dict[str, Any]]:
    return json.loads((HERE / f"results/{name}.json").read_text())["results"]


def server(key: str) -> Bars:
    bars: Bars = {"stock pynvvideocodec": {}, "ours": {}}
    for row in results("w_resident"):
        if row["arm"] == "W" and row["server"] in ("stock", "resident"):
            name = "stock pynvvideocodec" if row["server"] == "stock" else "ours"
            bars[name][f"{row['cores']} core{'s' * (row['cores'] > 1)}"] = row[key]
    return bars


def loader() -> Bars:
    def rates(name: str, backend: str) -> dict[str, float]:
        rows = (row for row in results(name) if row["backend"].startswith(backend))
        return {r["file"][:-4].replace("_", "\n"): r["clips_per_s"] for r in rows}

    return {
        "stock pynvvideocodec": rates("loader_gpu_stock", "pynvvideocodec"),
        "ours": rates("loader_gpu_ours", "pynvvideocodec"),
        "stock torchcodec, CUDA": rates("loader_gpu_stock", "{"),
    }


def main() -> None:
    panels = {
        "Workload W, H100: clips/s": server("clips_per_s"),
        "Workload W, H100: front-end CPU ms per clip": server("front_end_cpu_ms"),
        "Loader alone, H200: clips/s": loader(),
    }
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
    for axis, (title, bars) in zip(axes, panels.items()):
        width = 0.84 / len(bars)
        for n, (name, values) in enumerate(bars.items()):
            places = [x + (n + 0.5) * width - 0.42 for x in range(len(values))]
            colour = ("#9aa0a6", "#1a73e8", "#4d5156")[n]
            drawn = axis.bar(
                places, list(values.values()), width, label=name, color=colour
            )
            axis.bar_label(drawn, fmt="%.0f" if "ms" in title else "%.1f", fontsize=8)
        axis.set_xticks(range(len(values)), list(values))
        axis.set_title(title)
        axis.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes[2].get_legend_handles_labels(), loc="outside lower center", ncols=3
    )
    figure.savefig(HERE.parents[1] / "docs/assets/benchmarking/video.png", dpi=100)


if __name__ == "__main__":
    main()
