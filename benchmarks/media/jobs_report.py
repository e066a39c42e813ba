#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Write a table and a plot beside the results of jobs.py.

usage: jobs_report.py RESULTS.json
"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Row = dict[str, Any]
COLUMNS = {
    "stock": ("Stock, no options", "#bdc1c6"),
    "stock-tuned": ("Stock, tuned", "#80868b"),
    "ours": ("Ours, no options", "#8ab4f8"),
    "ours-tuned": ("Ours, tuned", "#1a73e8"),
    "ours-library": ("Ours, on PyNvVideoCodec", "#174ea6"),
    "ready-made-plain": ("Ready-made frames, no options", "#feefc3"),
    "ready-made": ("Ready-made frames", "#fde293"),
    "nvdec": ("NVDEC alone", "#f9ab00"),
}


def _jobs(rows: list[Row]) -> dict[str, dict[str, Row]]:
    """By a job's title, its rows by setup. Each row gains its `figure`, or None."""
    jobs: dict[str, dict[str, Row]] = {}
    for row in rows:
        key, unit = (
            ("median_s", "s") if row["in_flight"] == 1 else ("per_s", "a second")
        )
        cores = f", front end on {row['cores']} cores" if row.get("cores") else ""
        title = f"{row['job'].replace('-', ' ').capitalize()}{cores} ({unit})"
        jobs.setdefault(title, {})[row["setup"]] = row | {"figure": row.get(key)}
    return jobs


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    notes = [] if row["figure"] is None else [f"{row['figure']:g}"]
    if "gpu_busy" in row:
        notes.append(f"GPU {row['gpu_busy']}%, NVDEC {row['nvdec_busy']}%")
    if "failed" in row:
        notes.append(f"{row['failed']} of {row['requests']} failed")
    return "; ".join(notes)


def table(report: Row) -> str:
    setups = [s for s in COLUMNS if any(r["setup"] == s for r in report["results"])]
    lines = [[report["device"], *(COLUMNS[s][0] for s in setups)]]
    lines.append(["---"] * len(lines[0]))
    for title, rows in _jobs(report["results"]).items():
        lines.append([title, *(_cell(rows.get(setup)) for setup in setups)])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _plot(report: Row, file: Path) -> None:
    import matplotlib.pyplot as plt

    jobs = _jobs(report["results"])
    size = (8, 0.5 + 1.8 * len(jobs))
    figure, axes = plt.subplots(
        len(jobs), figsize=size, layout="constrained", squeeze=False
    )
    for (axis,), (title, rows) in zip(axes, jobs.items()):
        for setup, (name, colour) in reversed(COLUMNS.items()):
            if value := rows.get(setup, {}).get("figure"):
                axis.bar_label(axis.barh(name, value, color=colour), padding=3)
        axis.set_title(title, loc="left")
        axis.set_xticks([])
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(report["device"])
    figure.savefig(file, dpi=100)


def present(results: Path) -> None:
    report = json.loads(results.read_text())
    results.with_suffix(".md").write_text(text := table(report))
    print(text)
    if find_spec("matplotlib"):
        _plot(report, results.with_suffix(".png"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    present(Path(sys.argv[1]))
