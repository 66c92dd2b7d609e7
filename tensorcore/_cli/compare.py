"""`tensorcore compare`."""

import json
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from math import isfinite
from pathlib import Path

import tensorcore as tc
from tensorcore._cli import planning
from tensorcore._cli.terminal import note, say, table
from tensorcore._models import text
from tensorcore._models.commands import (
    SAMPLE,
    Reading,
    Search,
    Selection,
    run_comparison,
    skipped_by_kind,
)
from tensorcore._models.comparison import Comparison, Trial
from tensorcore._models.figures import comparison_figures
from tensorcore._models.folders import model_name
from tensorcore._models.recall import NeighbourTest
from tensorcore._models.roles import ModelTensor, Role

_FORMATS_PER_TABLE = 4
# What the other columns leave of 80.
_NAME_WIDTH = 18


def run(options: Namespace) -> None:
    if options.plot is not None:
        if find_spec("matplotlib") is None:
            raise ValueError("--plot needs matplotlib: pip install matplotlib")
        from tensorcore._cli import plot

        plot.check_path(options.plot)
    search = Search(options.knn, options.metric, options.queries, options.rescore)
    selection = Selection(options.tensor or (), options.exclude or ())
    choices = planning.choices_of(options)
    reading = Reading(options.text, options.tokens)
    comparison = run_comparison(options.path, options.formats, choices, selection, search, reading)
    if options.plot is not None:
        plot.draw(comparison, _title(comparison.path, comparison.floats), options.plot)
    if options.json:
        print(
            json.dumps(comparison_figures(options.path, comparison, options.per_tensor), indent=2)
        )
    else:
        _report(options, comparison)


def _title(path: Path | None, floats: Sequence[ModelTensor]) -> str:
    if path is None:
        return SAMPLE.capitalize()
    name = model_name(path)
    if len(floats) > 1 or floats[0].name == path.stem:
        return text.shortened(name, 80)
    tensor = text.shortened(floats[0].name, 58)
    return f"{text.shortened(name, 78 - len(tensor))}: {tensor}"


def _row(trial: Trial, unbeaten: bool) -> dict[str, str]:
    accuracy, speed = trial.accuracy, trial.values_per_second / 1e9
    mark = "*" if unbeaten else "!" if trial.refusal and trial.retrieval is None else " "
    name = trial.target.name
    cells = {
        "  format": f"{mark} {name if len(name) <= _NAME_WIDTH else name.removeprefix('float8_')}",
        "bits": f"{trial.bits_per_value:.3g}" if isfinite(trial.bits_per_value) else "-",
        "size": text.size(trial.nbytes),
        "rel. err": text.percent(trial.relative_error),
        "max err": text.figure(accuracy.largest_error),
        "overflow": _share(accuracy.share(accuracy.overflowed)),
        "zeroed": _share(accuracy.share(accuracy.zeroed)),
        "G/s": f"{speed:.{1 if speed >= 1 else 2}f}" if isfinite(speed) else "-",
    }
    if trial.retrieval is not None:
        del cells["max err"], cells["zeroed"], cells["G/s"]  # to stay within 80 columns
        recall, rescored, rate = trial.retrieval
        cells["recall"], cells["rescored"] = _share(recall), _share(rescored)
        cells["queries/s"] = f"{rate:,.0f}" if rate >= 100 else text.figure(rate)
    if trial.quality is not None:
        del cells["max err"], cells["overflow"], cells["zeroed"], cells["G/s"]
        kl, perplexity, top1 = trial.quality
        cells |= {
            "KL": text.figure(kl),
            "perplexity": _perplexity(perplexity),
            "top-1": _share(top1),
        }
    return cells


def _perplexity(value: float) -> str:
    return f"{value:,.2f}" if value < 1e5 else text.figure(value)


def _share(share: float) -> str:
    if 0 < share < 1e-4:
        return "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    return text.percent(share) if share in (0, 1) else f"{share:.{2 if share < 0.1 else 1}%}"


def _report(options: Namespace, comparison: Comparison) -> None:
    floats = comparison.floats
    formats = text.some_of(list(dict.fromkeys(tensor.stored.format for tensor in floats)))
    say(_title(comparison.path, floats), "bold")
    note(
        f"{text.counted(len(floats), 'tensor')}, {text.counted(comparison.values, 'value')}, "
        f"{text.size(comparison.nbytes)} as {formats}"
    )
    say()
    trials = comparison.ranked()
    unbeaten = [comparison.is_unbeaten(trial, by_recall=True) for trial in trials]
    rows = list(map(_row, trials, unbeaten))
    table(
        list(rows[0]),
        [list(row.values()) for row in rows],
        marked=[number for number, flag in enumerate(unbeaten) if flag],
    )
    say()
    if options.per_tensor:
        _per_tensor(trials)
    neighbours = comparison.neighbours
    baseline = comparison.baseline
    better = "has better recall" if neighbours else "has a lower KL" if baseline else "does better"
    note(f"* No format of this size or smaller {better}.")
    if neighbours is None and any(trial.refusal for trial in trials):
        note("! convert refuses this format unasked: it would zero, clip or overflow a tensor.")
    if not options.formats and any(trial.target.name == "int4:32:f16" for trial in trials):
        note("int4:32:f16 is int4 with a float16 scale for every 32 values.")
    threads = text.counted(tc.current_policy().threads, "thread")
    machine = f"{tc.instruction_set()}, {threads}"
    if baseline is not None:
        note(
            "KL is the mean divergence from the original model's prediction, in nats, and top-1 is "
            "how often both put the same token first. Both are over "
            f"{text.counted(baseline.tokens, 'token')} of {options.text.name}, where the "
            f"original's perplexity is {_perplexity(baseline.perplexity)}."
        )
    elif neighbours is None:
        note(f"G/s is billions of values converted a second ({machine}).")
        note("This measures weights alone. --text FILE measures a language model's predictions.")
    else:
        _explain_search(neighbours, floats[0], machine)
    if options.overflow != "saturate" and any(trial.accuracy.lost for trial in comparison.trials):
        note("An error of inf: values became NaN or infinity. Try --overflow saturate.")
    if comparison.nans or comparison.infinities:
        note(
            f"The data holds {comparison.nans:,} NaN and {comparison.infinities:,} infinite "
            "values, left out of the errors and shares."
        )
    if neighbours is None:
        _explain_plan(comparison)
    for kind in skipped_by_kind(comparison.tensors):
        note(f"Skipped {kind}")


def _per_tensor(trials: Sequence[Trial]) -> None:
    def cell(trial: Trial, number: int) -> str:
        step = trial.steps[number]
        if step.target is None:
            return "kept"
        error = text.percent(trial.accuracies[step.tensor.name].relative_error)
        return error if step.target == trial.target else f"({error})"

    steps = trials[0].steps
    numbers = [n for n in range(len(steps)) if any(trial.steps[n].target for trial in trials)]
    for start in range(0, len(trials), _FORMATS_PER_TABLE):
        group = trials[start : start + _FORMATS_PER_TABLE]
        rows = [[steps[n].tensor.name, *(cell(trial, n) for trial in group)] for n in numbers]
        table(["rel. err", *(trial.target.name for trial in group)], rows)
        say()
    if any(step.target not in (None, trial.target) for trial in trials for step in trial.steps):
        note("An error in brackets is that of another format, which the tensor takes instead.")


def _explain_plan(comparison: Comparison) -> None:
    trials = comparison.trials
    if not comparison.has_weights:
        note("There is no weight here, so every float is scored. convert needs --set for them.")
    elif any(len(trial.scored) < len(comparison.tensors) for trial in trials):
        note("Size is all that convert would write. The rest is of the tensors in that format.")
    steps = [step for trial in trials for step in trial.steps]
    for layout in dict.fromkeys(trial.layout for trial in trials if trial.layout != "tensorcore"):
        others = [trial.target.name for trial in trials if trial.layout != layout]
        but = f", except {text.some_of(others)}, which it cannot hold" if others else ""
        note(f"Scored as written to {layout}{but}.")
    planning.explain_fallbacks(steps)
    planning.explain_embeddings(steps, "--set overrides that.")
    converted = {step.tensor for step in steps if step.target is not None}
    kept = {
        step.tensor.name: step.reason
        for step in trials[0].steps
        if step.tensor not in converted and step.tensor.role is not Role.NOT_FLOAT
    }
    planning.list_kept("Kept in every format", kept)


def _explain_search(neighbours: NeighbourTest, matrix: ModelTensor, machine: str) -> None:
    batch = f"searched in one batch ({machine})."
    if path := neighbours.query_path:
        queries = f"those in {text.shortened(path.name, 60)}, {batch}"
    else:
        queries = (
            f"{neighbours.queries:,} of the {neighbours.rows:,} rows, left as "
            f"{matrix.stored.format} and {batch} None counts as its own neighbour."
        )
    note(
        f"Recall is the share of each query's {text.counted(neighbours.k, 'nearest row')} by "
        f"{neighbours.metric_name} that an exact search in the format still finds. Rescored is the "
        f"share once its {neighbours.rescore:,} nearest are ranked again from the original rows. "
        f"The queries are {queries}"
    )
    if left_out := matrix.shape[0] - neighbours.rows:
        note(f"The search leaves out {text.counted(left_out, 'row')} with NaN or infinity.")
