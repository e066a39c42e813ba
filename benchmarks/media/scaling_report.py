#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Write the table and the plot for a result of scaling.py, beside that file."""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Row = dict[str, Any]
NODE_GPUS = 8
COLUMNS = {
    "gpus": "GPUs",
    "replicas": "Replicas",
    "clips_per_s": "Clips/s",
    "cpu_ms_per_clip": "CPU ms per clip",
    "busy_cores": "Busy cores",
    "resident_gib": "Host memory, GiB",
    "median_s": "Median latency, s",
    "p99_s": "99th percentile, s",
}


def projection(rows: list[Row]) -> Row | None:
    """A whole node, if each GPU did as in the largest run with one replica on each."""
    unshared = [row for row in rows if row["gpus"] == row["replicas"]]
    if not unshared or unshared[-1]["gpus"] >= NODE_GPUS:
        return None
    row = unshared[-1]
    rate = row["clips_per_s"] * NODE_GPUS / row["gpus"]
    return {
        "gpus": NODE_GPUS,
        "replicas": NODE_GPUS,
        "clips_per_s": round(rate, 1),
        "cpu_ms_per_clip": row["cpu_ms_per_clip"],
        "busy_cores": round(rate * row["cpu_ms_per_clip"] / 1e3, 1),
        "resident_gib": round(row["resident_gib"] * NODE_GPUS / row["gpus"]),
    }


def conditions(result: Row) -> str:
    return (
        "{device}, {cores} cores, model {model}, {clips}, {frames} frames, "
        "{output_tokens} output tokens, {in_flight_per_replica} in flight per replica"
    ).format(**result)


def table(result: Row) -> str:
    lines = [["", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 1)]
    rows = [("Measured", row) for row in result["results"]]
    note = ""
    if projected := projection(result["results"]):
        rows.append(("Projected", projected))
        note = "\nThe projection was not run. It assumes that enough cores are free.\n"
    lines += [[kind, *(str(row.get(key, "")) for key in COLUMNS)] for kind, row in rows]
    body = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return f"{conditions(result)}.\n\n{body}{note}"


def plot(result: Row, file: Path) -> None:
    from matplotlib.figure import Figure

    rows, projected = result["results"], projection(result["results"])
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    keys = ("clips_per_s", "busy_cores", "p99_s")
    for axis, key in zip(figure.subplots(1, len(keys)), keys):
        names = [f"{row['replicas']} on {row['gpus']}" for row in rows]
        axis.bar_label(axis.bar(names, [row[key] for row in rows], color="#1a73e8"))
        if projected and key in projected:
            name = f"{NODE_GPUS} on {NODE_GPUS}, projected"
            axis.bar_label(axis.bar(name, projected[key], fill=False, hatch="//"))
        axis.set(title=COLUMNS[key], xlabel="Replicas on GPUs")
        axis.spines[["top", "right"]].set_visible(False)
    figure.suptitle(conditions(result), fontsize=10)
    figure.savefig(file, dpi=100)


def write_report(file: Path) -> None:
    result = json.loads(file.read_text())
    file.with_suffix(".md").write_text(text := table(result))
    print(text)
    if find_spec("matplotlib"):
        plot(result, file.with_suffix(".png"))
    else:
        print(f"For the plot, install matplotlib and run: python {__file__} {file}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    write_report(parser.parse_args().result)
