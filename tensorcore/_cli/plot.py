"""Error against bits per value, or KL divergence against size, as a picture."""

import warnings
from collections.abc import Iterator
from itertools import count
from math import inf, isfinite
from pathlib import Path
from textwrap import fill

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Bbox

from tensorcore._io.output_files import check_destination, replacing
from tensorcore._models import text
from tensorcore._models.comparison import Comparison, Trial

_BEST, _OTHER, _REFUSED = "#0b6e4f", "#4b5563", "#b45309"
# Formats past these limits would squeeze the rest into a corner, so they are listed instead.
_MOST_BITS, _ERROR_SPAN, _KL_SPAN = 12, 1000, 100_000
_DPI, _MARKER_PIXELS = 150, 9


def _file_type(path: Path) -> str:
    return path.suffix.lower().removeprefix(".") or "png"


def check_path(path: Path) -> None:
    if _file_type(path) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: a plot cannot be saved as {path.suffix}; use .png, .svg or .pdf")
    check_destination(path)


def draw(comparison: Comparison, title: str, path: Path) -> None:
    literal = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})
    with literal, warnings.catch_warnings(), replacing(path) as file:
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure_of(comparison, title).savefig(file, format=_file_type(path), dpi=_DPI)


def figure_of(comparison: Comparison, title: str) -> Figure:
    figure = Figure(figsize=(9, 6), dpi=_DPI, layout="tight")
    FigureCanvasAgg(figure)
    axes = figure.subplots()
    axes.set_title(title, loc="left")
    axes.set(xlabel="bits per value", ylabel="relative error")
    if comparison.baseline is not None:
        axes.set(xlabel="size", ylabel="KL divergence from the original model (nats)")
    axes.spines[["top", "right"]].set_visible(False)
    trials = [trial for trial in comparison.largest_first() if isfinite(trial.bits_per_value)]
    drawn = _in_view(trials)
    if listed := [_caption(trial) for trial in trials if trial not in drawn]:
        caption = fill(f"Not drawn: {', '.join(listed)}", 130)
        figure.supxlabel(caption, x=0.01, ha="left", fontsize=9, color=_OTHER)
    if drawn:
        colors = {
            trial: _BEST if comparison.is_unbeaten(trial) else _REFUSED if trial.refusal else _OTHER
            for trial in drawn
        }
        _scatter(axes, colors)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # labels are placed in pixels, so nothing may move now
        _label(axes, colors)
    return figure


def _in_view(trials: list[Trial]) -> list[Trial]:
    drawn = [trial for trial in trials if 0 < _error(trial) < inf]
    narrow = [trial for trial in drawn if trial.bits_per_value <= _MOST_BITS]
    drawn = narrow if len(narrow) > 1 else drawn
    # A cast can be wrong by many times the data, which tells no more than 100% does.
    # At a KL of 2, a model is as useless.
    drawn = [trial for trial in drawn if _error(trial) < 2] or drawn
    largest = max(map(_error, drawn), default=0)
    span = _KL_SPAN if any(trial.quality for trial in drawn) else _ERROR_SPAN
    return [trial for trial in drawn if _error(trial) * span >= largest]


def _error(trial: Trial) -> float:
    return trial.relative_error if trial.quality is None else trial.quality.kl


def _caption(trial: Trial) -> str:
    error, spell = _error(trial), text.percent if trial.quality is None else text.figure
    figure = "exact" if error == 0 else "overflows" if error == inf else spell(error)
    return f"{trial.target.name} ({figure})"


def _point(trial: Trial) -> tuple[float, float]:
    return trial.bits_per_value if trial.quality is None else trial.nbytes, _error(trial)


def _scatter(axes: Axes, colors: dict[Trial, str]) -> None:
    sizes, errors = zip(*map(_point, colors), strict=True)
    is_kl = any(trial.quality for trial in colors)
    margin = max((max(sizes) - min(sizes)) / 5, min(sizes) / 10 if is_kl else 1)
    axes.set(yscale="log", ylim=(min(errors) / 2, max(errors) * 2))
    axes.set(xlim=(max(min(sizes) - margin, 0), max(sizes) + margin))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=(1, 2, 5, 10)))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    if is_kl:
        axes.xaxis.set_major_formatter(lambda nbytes, _: text.size(nbytes).replace(".0 ", " "))
        axes.yaxis.set_major_formatter(lambda kl, _: f"{kl:g}")
    axes.minorticks_off()
    axes.grid(color="#e5e7eb")
    axes.set_axisbelow(True)
    for color, style, label in (
        (_BEST, "o-", "no format of this size or smaller does better"),
        (_OTHER, "o", None),
        (_REFUSED, "x", "convert refuses it unasked"),
    ):
        if points := sorted(_point(trial) for trial in colors if colors[trial] == color):
            x, y = zip(*points, strict=True)
            axes.plot(x, y, style, color=color, lw=1, label=label, zorder=3 + (color == _BEST))
    if set(colors.values()) != {_OTHER}:
        axes.legend(loc="lower left", frameon=False, fontsize=9)


def _offsets() -> Iterator[tuple[int, int]]:
    """Where a label may go, in points from its marker, nearest first."""
    for rise in count(0, 6):
        for height in dict.fromkeys((rise, -rise)):
            yield from ((8 + rise // 3, height), (-8 - rise // 3, height))


def _label(axes: Axes, colors: dict[Trial, str]) -> None:
    """Each name takes the nearest place that no marker or other name has."""
    centres = axes.transData.transform(list(map(_point, colors)))
    taken = [Bbox([centre, centre]).padded(_MARKER_PIXELS) for centre in centres]
    for trial, color in sorted(colors.items(), key=lambda item: -_error(item[0])):
        label = axes.annotate(
            trial.target.name,
            _point(trial),
            (0, 0),
            textcoords="offset points",
            va="center",
            fontsize=9,
            color=color,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.3, "alpha": 0.8},
            zorder=5,
        )
        for across, up in _offsets():
            label.set(position=(across, up), ha="left" if across > 0 else "right")
            box = label.get_window_extent().padded(1)
            if not box.count_overlaps(taken):
                break
        taken.append(box)
        if up:
            leader = {"arrowstyle": "-", "color": color, "lw": 0.4, "shrinkA": 0, "shrinkB": 3}
            axes.annotate(
                "", _point(trial), (across, up), textcoords="offset points", arrowprops=leader
            )
