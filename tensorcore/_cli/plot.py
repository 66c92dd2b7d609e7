"""Error against bits per value, as a picture."""

import warnings
from math import inf, log10
from pathlib import Path
from textwrap import fill

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from tensorcore._cli.comparison import Comparison, Trial
from tensorcore._interop.output_files import check_destination, replacing

_BEST, _OTHER = "#0b6e4f", "#6b7280"
_LABEL_HEIGHT = 0.03  # of the axes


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
        _figure(comparison, title).savefig(file, format=_file_type(path), dpi=150)


def _figure(comparison: Comparison, title: str) -> Figure:
    figure = Figure(figsize=(9, 6), layout="tight")
    axes = figure.subplots()
    axes.set_title(title, loc="left")
    axes.set(xlabel="bits per value", ylabel="relative error")
    axes.spines[["top", "right"]].set_visible(False)
    errors = {trial.target.name: trial.accuracy.relative_error for trial in comparison.trials}
    # A log scale has no place for these, so they are named below the axes.
    off_scale = {
        "No error": [name for name, error in errors.items() if error == 0],
        "Overflowed to NaN or infinity": [name for name, error in errors.items() if error == inf],
    }
    notes = [fill(f"{why}: {', '.join(names)}", 130) for why, names in off_scale.items() if names]
    if notes:
        figure.supxlabel("\n".join(notes), x=0.01, ha="left", fontsize=9, color=_OTHER)
    drawn = [trial for trial in comparison.trials if 0 < errors[trial.target.name] < inf]
    if drawn:
        _scatter(axes, drawn, [trial for trial in drawn if comparison.is_unbeaten(trial)])
    return figure


def _point(trial: Trial) -> tuple[float, float]:
    return trial.bits_per_value, trial.accuracy.relative_error


def _scatter(axes: Axes, trials: list[Trial], best: list[Trial]) -> None:
    bits, errors = zip(*map(_point, trials), strict=True)
    axes.set(xscale="log", yscale="log")
    axes.set(xlim=(min(bits) / 1.12, max(bits) * 1.35), ylim=(min(errors) / 8, max(errors) * 4))
    ticks = sorted({int(width) for width in bits})
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.minorticks_off()
    axes.grid(color="#e5e7eb")
    axes.set_axisbelow(True)
    axes.scatter(bits, errors, color=[_BEST if t in best else _OTHER for t in trials], zorder=4)
    if best:
        label = "no format of this size or smaller does better"
        axes.plot(
            *zip(*sorted(map(_point, best)), strict=True), "o-", color=_BEST, lw=1, label=label
        )
        axes.legend(loc="lower left", frameon=False, fontsize=9)
    _label(axes, trials, best)


def _label(axes: Axes, trials: list[Trial], best: list[Trial]) -> None:
    """Each name goes right of its point, and moves down until it is clear of the others."""

    def fraction(value: float, limits: tuple[float, float]) -> float:
        return (log10(value) - log10(limits[0])) / (log10(limits[1]) - log10(limits[0]))

    placed: list[tuple[float, float]] = []
    for trial in sorted(trials, key=lambda trial: -trial.accuracy.relative_error):
        bits, error = _point(trial)
        x, y = fraction(bits, axes.get_xlim()) + 0.025, fraction(error, axes.get_ylim())
        y = min([y, *(low - _LABEL_HEIGHT for left, low in placed if abs(left - x) < 0.12)])
        placed.append((x, y))
        color = _BEST if trial in best else _OTHER
        axes.annotate(
            trial.target.name,
            (bits, error),
            (x, y),
            textcoords="axes fraction",
            va="center",
            fontsize=9,
            color=color,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.8},
            arrowprops={"arrowstyle": "-", "color": color, "lw": 0.4, "relpos": (0, 0.5)},
        )
