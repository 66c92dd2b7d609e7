"""`tensorcore compare`."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from math import isfinite
from pathlib import Path

import numpy

import tensorcore as tc
from tensorcore._cli import planning
from tensorcore._cli.comparison_json import as_json
from tensorcore._cli.terminal import note, progress, say, table
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._io.layouts import Layout
from tensorcore._io.protocols import stored_tensor
from tensorcore._io.shards import is_numbered, is_standard_name
from tensorcore._models import text
from tensorcore._models.comparison import Comparison, Trial
from tensorcore._models.folders import open_model
from tensorcore._models.patterns import matching
from tensorcore._models.recall import DEFAULT_QUERIES, NeighbourTest, parse_metric, the_matrix
from tensorcore._models.roles import ModelTensor, Role, classify
from tensorcore._models.targets import Target
from tensorcore._quant.schemes import NAMED

DEFAULT_FORMATS = (
    *("float32", "float16", "bfloat16", "float8_e3m4", "float8_e4m3fn", "float8_e5m2", "int8"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4"),
    *(*NAMED, "int8:32:f16", "int4:32:f16"),
)
SAMPLE = "a seeded sample of the standard normal distribution"
_FORMATS_PER_TABLE = 4


def run(options: Namespace) -> None:
    targets = _targets(options)
    if options.plot is not None:
        if find_spec("matplotlib") is None:
            raise ValueError("--plot needs matplotlib: pip install matplotlib")
        from tensorcore._cli import plot

        plot.check_path(options.plot)
    tensors = _tensors(options)
    planner = planning.planner_of(tensors, options)
    overflow = "saturate" if options.overflow == "saturate" else None
    chosen = _chosen(tensors, options)
    comparison = Comparison(chosen, planner, targets, overflow, is_search=options.knn is not None)
    neighbours = _neighbour_test(options, comparison.floats)
    with progress("Comparing", comparison.values) as advance:
        comparison.measure(advance)
    if neighbours is not None:
        with progress("Searching", len(targets)) as advance:
            comparison.search(neighbours, advance)
    if options.plot is not None:
        plot.draw(comparison, _title(options.path, comparison.floats), options.plot)
    if options.json:
        print(json.dumps(as_json(options.path, comparison, options.per_tensor), indent=2))
    else:
        _report(options, comparison)


def _targets(options: Namespace) -> list[Target]:
    names = []
    for name in re.findall(r"[^,;\s]+", ",".join(options.formats or DEFAULT_FORMATS)):
        if name.lower() == "all":
            names += [f.name for f in tc.dtypes() if is_float(f) or is_integer(f)] + list(NAMED)
        else:
            names.append(name)
    if not names:
        raise ValueError("--formats names no format")
    return list(dict.fromkeys(planning.target_of(name, options) for name in names))


def _tensors(options: Namespace) -> list[ModelTensor]:
    if options.path is not None:
        return classify(open_model(options.path, options.raw_dtype), options.axis)
    values = numpy.random.default_rng(0).standard_normal((2048, 1024), numpy.float32)
    stored = stored_tensor("sample", Layout(tc.dtype("float32"), values.shape), lambda: values)
    if options.axis not in (None, -2, -1, 0, 1):
        raise ValueError(f"--axis {options.axis} is out of range for the sample, a matrix")
    axis = 1 if options.axis is None else options.axis % 2
    return [ModelTensor(stored.name, stored, Role.WEIGHT, values.shape, values.shape, axis)]


def _chosen(tensors: Sequence[ModelTensor], options: Namespace) -> list[ModelTensor]:
    names = [tensor.name for tensor in tensors]
    wanted = matching(names, options.tensor) if options.tensor else set(names)
    wanted -= matching(names, options.exclude or ())
    chosen = [tensor for tensor in tensors if tensor.name in wanted]
    if all(tensor.role is Role.NOT_FLOAT for tensor in chosen):
        found = f"; skipped {'; '.join(_by_kind(chosen))}" if chosen else ""
        raise ValueError(f"{options.path or SAMPLE}: no float tensors to compare{found}")
    return chosen


def _neighbour_test(options: Namespace, floats: Sequence[ModelTensor]) -> NeighbourTest | None:
    if options.knn is None:
        if options.metric is not None or options.queries is not None:
            raise ValueError("--metric and --queries go with --knn K")
        return None
    if options.set or options.keep or options.axis is not None:
        raise ValueError("--knn stores whole rows in each format; drop --set, --keep and --axis")
    metric = parse_metric("l2" if options.metric is None else options.metric)
    queries = options.queries or DEFAULT_QUERIES
    return NeighbourTest(the_matrix(floats), options.knn, metric, queries)


def _by_kind(tensors: Sequence[ModelTensor]) -> list[str]:
    kinds: dict[str, list[str]] = {}
    for tensor in tensors:
        if tensor.role is Role.NOT_FLOAT:
            kinds.setdefault(tensor.stored.kind, []).append(tensor.name)
    return [
        f"{text.counted(len(names), f'{kind} tensor')}: {text.some_of(names)}"
        for kind, names in kinds.items()
    ]


def _title(path: Path | None, floats: Sequence[ModelTensor]) -> str:
    if path is None:
        return SAMPLE.capitalize()
    name = _model_name(Path(os.path.abspath(path)))
    if len(floats) > 1 or floats[0].name == path.stem:
        return text.shortened(name, 80)
    tensor = text.shortened(floats[0].name, 58)
    return f"{text.shortened(name, 78 - len(tensor))}: {tensor}"


def _model_name(path: Path) -> str:
    """Every model's file is model.safetensors, and Hugging Face's cache names folders by hash."""
    if is_standard_name(path) and not path.is_dir():
        shard = f"/{path.name}" if is_numbered(path) else ""
        return _model_name(path.parent) + shard
    if cached := re.search(r"/models--([^/]+)/snapshots/[^/]+(.*)", path.as_posix()):
        return cached[1].replace("--", "/") + cached[2]
    return path.name


def _row(trial: Trial, unbeaten: bool) -> dict[str, str]:
    accuracy, speed = trial.accuracy, trial.values_per_second / 1e9
    mark = "*" if unbeaten else "!" if trial.refusal and trial.retrieval is None else " "
    cells = {
        "  format": f"{mark} {trial.target.name}",
        "bits": f"{trial.bits_per_value:.3g}" if isfinite(trial.bits_per_value) else "-",
        "size": text.size(trial.nbytes),
        "rel. err": text.percent(trial.relative_error),
        "max err": text.figure(accuracy.largest_error),
        "overflow": _share(accuracy.share(accuracy.overflowed)),
        "zeroed": _share(accuracy.share(accuracy.zeroed)),
        "G/s": f"{speed:.{1 if speed >= 1 else 2}f}" if isfinite(speed) else "-",
    }
    if trial.retrieval is not None:
        del cells["max err"], cells["G/s"]  # to stay within 80 columns
        recall, rate = trial.retrieval
        cells["recall"] = _share(recall)
        cells["queries/s"] = f"{rate:,.0f}" if rate >= 100 else text.figure(rate)
    return cells


def _share(share: float) -> str:
    if 0 < share < 1e-4:
        return "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    return text.percent(share) if share in (0, 1) else f"{share:.{2 if share < 0.1 else 1}%}"


def _report(options: Namespace, comparison: Comparison) -> None:
    floats = comparison.floats
    formats = text.some_of(list(dict.fromkeys(tensor.stored.format for tensor in floats)))
    say(_title(options.path, floats), "bold")
    note(
        f"{text.counted(len(floats), 'tensor')}, {text.counted(comparison.values, 'value')}, "
        f"{text.size(comparison.nbytes)} as {formats}"
    )
    say()
    trials = comparison.largest_first()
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
    better = "does better" if neighbours is None else "has better recall"
    note(f"* No format of this size or smaller {better}.")
    if neighbours is None and any(trial.refusal for trial in trials):
        note("! convert refuses this format unasked: it would zero, clip or overflow a tensor.")
    if not options.formats:
        note("int4:32:f16 is int4 with a float16 scale for every 32 values.")
    threads = text.counted(tc.current_policy().threads, "thread")
    machine = f"{tc.instruction_set()}, {threads}"
    if neighbours is None:
        note(f"G/s is billions of values converted a second ({machine}).")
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
    for kind in _by_kind(comparison.tensors):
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
    planning.explain_embeddings(steps, "--set overrides that.")
    converted = {step.tensor for step in steps if step.target is not None}
    kept = {
        step.tensor.name: step.reason
        for step in trials[0].steps
        if step.tensor not in converted and step.tensor.role is not Role.NOT_FLOAT
    }
    planning.list_kept("Kept in every format", kept)


def _explain_search(neighbours: NeighbourTest, matrix: ModelTensor, machine: str) -> None:
    note(
        f"Recall is the share of each query's {text.counted(neighbours.k, 'nearest row')} by "
        f"{neighbours.metric_name} that an exact search in the format still finds. The queries are "
        f"{neighbours.queries:,} of the {neighbours.rows:,} rows, left as {matrix.stored.format} "
        f"and searched in one batch ({machine}). None counts as its own neighbour."
    )
    if left_out := matrix.shape[0] - neighbours.rows:
        note(f"The search leaves out {text.counted(left_out, 'row')} with NaN or infinity.")
