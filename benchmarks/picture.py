"""The README's picture, from the recorded figures: `python -m benchmarks.picture`."""

import json
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import report


def speed_ups(results: dict[str, Any]) -> Figure:
    names = sorted(results, key=lambda name: report.fastest(results[name]) / results[name]["first"])
    figure = Figure((6.4, 4.4), layout="constrained")
    ax = figure.subplots()
    labels = "first call, with compiling", "a later process", "a second call"
    for shift, state, label in zip((0.27, 0, -0.27), report.STATES, labels, strict=True):
        ratios = np.array(
            [report.fastest(results[name]) / results[name].get(state, np.nan) for name in names]
        )
        ax.barh(np.arange(len(names)) + shift, ratios - 1, 0.27, left=1, label=label)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlabel="times as fast as the fastest tuned peer; left of 1, the peer wins")
    ax.set_yticks(range(len(names)), names)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(loc="upper left", fontsize="small", handlelength=1)
    return figure


if __name__ == "__main__":
    recorded = json.loads((report.ROOT / "benchmarks" / "results" / "cpu.json").read_text())
    speed_ups(recorded).savefig(report.ROOT / "docs" / "speed.png", dpi=100)
