"""Draws the wall times on standard input. It runs in the peers' own environment."""

import json
import sys

from matplotlib.figure import Figure

paths = json.load(sys.stdin)
figure = Figure(figsize=(10, 7), layout="constrained")
for axes, (title, seconds) in zip(figure.subplots(4, 2).flat, paths.items(), strict=True):
    colours = ["#017cee" if tool == "Ferry" else "#b4bcc6" for tool in seconds]
    bars = axes.barh(list(seconds), list(seconds.values()), color=colours)
    axes.bar_label(bars, fmt="%.1f s", padding=3)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set(xticks=[], xlim=(0, max(seconds.values()) * 1.15), ylim=(4.5, -0.6))
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.spines["left"].set_bounds(-0.5, len(seconds) - 0.5)
figure.suptitle("Wall time for 1,000,000 rows of 15 columns (shorter is better)")
figure.savefig(sys.argv[1], dpi=90)
