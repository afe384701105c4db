"""Draws the wall times on standard input. It runs in the peers' own environment."""

import json
import sys

from matplotlib.figure import Figure

paths = json.load(sys.stdin)
figure = Figure(figsize=(8, 9), layout="constrained")
panels = figure.subplots(len(paths), height_ratios=[len(tools) for tools in paths.values()])
for axes, (title, seconds) in zip(panels, paths.items(), strict=True):
    colours = ["#017cee" if tool == "Ferry" else "#b4bcc6" for tool in seconds]
    bars = axes.barh(list(seconds), list(seconds.values()), color=colours)
    axes.bar_label(bars, fmt="%.1f s", padding=3)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set(xticks=[], xlim=(0, max(seconds.values()) * 1.15), ylim=(len(seconds) - 0.5, -0.5))
    axes.spines[["top", "right", "bottom"]].set_visible(False)
figure.suptitle("Wall time for 1,000,000 rows of 15 columns (each path has its own scale)")
figure.savefig(sys.argv[1], dpi=90)
