#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Draw the plot in docs/benchmarking/video.md from results/. Needs matplotlib."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).resolve().parent
ARMS = {"first": "First 48 clips", "fleet": "16 cores", "one-core": "1 core"}
SERVERS = {"stock": "#9aa0a6", "ours": "#1a73e8"}
PANELS = {
    "clips_per_s": ("The fleet, {gpu}: clips/s", "%.1f"),
    "front_end_cpu_ms": ("Front-end CPU ms per clip", "%.0f"),
}
WIDTH = 0.42


def main() -> None:
    report = json.loads((HERE / "results/fleet.json").read_text())
    rows = {(row["server"], row["arm"]): row for row in report["results"]}
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for axis, (key, (title, form)) in zip(axes, PANELS.items()):
        for n, (server, colour) in enumerate(SERVERS.items()):
            places = [x + (n - 0.5) * WIDTH for x in range(len(ARMS))]
            values = [rows[server, arm][key] for arm in ARMS]
            drawn = axis.bar(places, values, WIDTH, label=server, color=colour)
            axis.bar_label(drawn, fmt=form)
        axis.set_xticks(range(len(ARMS)), list(ARMS.values()))
        axis.set_title(title.format(gpu=report["gpu"].removeprefix("NVIDIA ")))
        axis.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
    )
    figure.savefig(HERE.parents[1] / "docs/assets/benchmarking/video.png", dpi=100)


if __name__ == "__main__":
    main()
