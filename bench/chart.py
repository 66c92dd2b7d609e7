"""One chart of every row that has a target: its ratio as a dot, and its target as a dash."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy
from matplotlib.figure import Figure

from bench.results import Result

MET, MISSED, INK, FAINT = "#0969da", "#cf222e", "#24292f", "#d8dee4"
TITLES = {
    "casts": "Casts",
    "arithmetic": "Arithmetic",
    "reductions": "Arithmetic",
    "sampling": "Sampling",
    "quantizing": "Quantizing",
    "matmul": "Matmul",
    "dense": "Matmul",
    "fused": "Fused,\nmodels",
    "model": "Fused,\nmodels",
    "block_scaled": "Quantized\nmatmul",
    "neighbours": "Search",
    "service": "Search",
    "calls": "Call\ncost",
    "cliffs": "Odd layouts,\nover NumPy",
}
# Rows whose yardstick is a copy or other work of ours say nothing about a peer.
NO_PEER = "Over a copy,\nor our own"


def grouped(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.target or 0, result.ratio)):
        if result.target is not None:
            no_peer = result.peer.startswith(("our ", "ten ")) or result.peer.endswith(" copy")
            groups[NO_PEER if no_peer else TITLES.get(result.suite, result.suite)].append(result)
    titles = dict.fromkeys([*TITLES.values(), NO_PEER, *groups])
    return {title: groups[title] for title in titles if title in groups}


def draw(results: Sequence[Result], path: Path) -> None:
    groups = grouped(results)
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    figure.get_layout_engine().set(wspace=0, w_pad=0.02)
    widths = [numpy.clip(len(rows), 18, 30) for rows in groups.values()]
    panels = figure.subplots(1, len(groups), sharey=True, width_ratios=widths, squeeze=False)[0]
    for panel, (title, rows) in zip(panels, groups.items(), strict=True):
        edges = numpy.linspace(0, 1, len(rows) + 1)
        colours = [MISSED if row.missed else MET for row in rows]
        panel.hlines([row.target for row in rows], edges[:-1], edges[1:], INK, linewidth=1.2)
        size = 14 if len(rows) < 100 else 4
        ratios = [row.ratio for row in rows]
        panel.scatter((edges[:-1] + edges[1:]) / 2, ratios, size, colours, linewidths=0, zorder=3)
        panel.axhspan(0.01, 1, color=FAINT, alpha=0.45, linewidth=0)
        met = sum(not row.missed for row in rows)
        panel.set(xlim=(-0.08, 1.08), xticks=[], yscale="log", axisbelow=True)
        panel.set_xlabel(title, fontsize=9)
        panel.set_title(f"{met} of {len(rows)}", fontsize=9, color=INK)
        panel.grid(axis="y", color=FAINT, linewidth=0.6)
        panel.tick_params(which="both", length=0, labelsize=9)
        panel.spines[:].set_color(FAINT)

    ratios = [row.ratio for rows in groups.values() for row in rows]
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    panels[0].set_yticks(ticks, [f"{tick}\N{MULTIPLICATION SIGN}" for tick in ticks])
    panels[0].set_ylim(min(*ratios, 0.5) / 1.25, max(ratios) * 1.25)
    panels[0].minorticks_off()
    panels[0].set_ylabel("Our speed over the best peer's", fontsize=9)
    legend = [
        panels[0].scatter([], [], 14, MET, label="a row that meets its target"),
        panels[0].scatter([], [], 14, MISSED, label="one that misses"),
        *panels[0].plot([], [], color=INK, linewidth=1.2, label="its target"),
        panels[0].fill_between([], [], color=FAINT, label="slower than the peer"),
    ]
    figure.legend(handles=legend, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(path, dpi=180)
