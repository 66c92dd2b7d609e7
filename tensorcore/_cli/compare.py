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
from tensorcore._cli import text
from tensorcore._cli.comparison import Comparison, Trial
from tensorcore._cli.inputs import open_inputs
from tensorcore._cli.recall import DEFAULT_QUERIES, NeighbourTest, parse_metric, the_matrix
from tensorcore._cli.sources import Source, matching, stored_source
from tensorcore._cli.targets import Target, parse_target
from tensorcore._cli.terminal import note, progress, say, table
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._dtypes.schemes import NAMED
from tensorcore._interop.safetensors import Layout

DEFAULT_FORMATS = (
    *("float32", "float16", "bfloat16", "float8_e3m4", "float8_e4m3fn", "float8_e5m2", "int8"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4"),
    *(*NAMED, "int8:32:f16", "int4:32:f16"),
)
SAMPLE = "a seeded sample of the standard normal distribution"


def run(options: Namespace) -> None:
    targets = _targets(options)
    if options.plot is not None:
        if find_spec("matplotlib") is None:
            raise ValueError("--plot needs matplotlib: pip install matplotlib")
        from tensorcore._cli import plot

        plot.check_path(options.plot)
    floats, skipped = _chosen(options)
    neighbours = _neighbour_test(options, floats)
    comparison = Comparison(floats, targets)
    with progress("Comparing", comparison.values) as advance:
        comparison.measure(advance)
    if neighbours is not None:
        with progress("Searching", len(targets)) as advance:
            comparison.search(neighbours, advance)
    if options.plot is not None:
        plot.draw(comparison, _title(options.path, floats), options.plot)
    if options.json:
        print(json.dumps(_as_json(options.path, comparison, skipped), indent=2))
    else:
        _report(options, comparison, skipped)


def _targets(options: Namespace) -> list[Target]:
    names = []
    for name in re.findall(r"[^,;\s]+", ",".join(options.formats or DEFAULT_FORMATS)):
        if name.lower() == "all":
            names += [f.name for f in tc.dtypes() if is_float(f) or is_integer(f)] + list(NAMED)
        else:
            names.append(name)
    if not names:
        raise ValueError("--formats names no format")
    return list(dict.fromkeys(parse_target(n, options.rounding, options.overflow) for n in names))


def _sources(options: Namespace) -> list[Source]:
    if options.path is None:
        sample = numpy.random.default_rng(0).standard_normal((2048, 1024), numpy.float32)
        return [stored_source("sample", Layout(tc.dtype("float32"), sample.shape), lambda: sample)]
    files = open_inputs(options.path, options.raw_dtype)[0]
    return [source for file in files for source in file.sources]


def _chosen(options: Namespace) -> tuple[list[Source], list[Source]]:
    """The float tensors that were asked for, and the others."""
    sources = _sources(options)
    if options.tensor:
        names = matching([source.name for source in sources], options.tensor)
        sources = [source for source in sources if source.name in names]
    floats = [source for source in sources if source.kind == "float"]
    skipped = [source for source in sources if source.kind != "float"]
    if not floats:
        found = f"; skipped {'; '.join(_by_kind(skipped))}" if skipped else ""
        raise ValueError(f"{options.path}: no float tensors to compare{found}")
    return floats, skipped


def _neighbour_test(options: Namespace, floats: Sequence[Source]) -> NeighbourTest | None:
    if options.knn is None:
        if options.metric is not None or options.queries is not None:
            raise ValueError("--metric and --queries go with --knn K")
        return None
    metric = parse_metric("l2" if options.metric is None else options.metric)
    queries = options.queries or DEFAULT_QUERIES
    return NeighbourTest(the_matrix(floats), options.knn, metric, queries)


def _by_kind(sources: Sequence[Source]) -> list[str]:
    kinds: dict[str, list[str]] = {}
    for source in sources:
        kinds.setdefault(source.kind, []).append(source.name)
    return [
        f"{text.counted(len(names), f'{kind} tensor')}: {text.some_of(names)}"
        for kind, names in kinds.items()
    ]


def _title(path: Path | None, floats: Sequence[Source]) -> str:
    if path is None:
        return SAMPLE.capitalize()
    name = os.path.basename(os.path.abspath(path))
    if len(floats) > 1 or floats[0].name == path.stem:
        return text.shortened(name, 80)
    tensor = text.shortened(floats[0].name, 58)
    return f"{text.shortened(name, 78 - len(tensor))}: {tensor}"


def _row(trial: Trial, unbeaten: bool) -> dict[str, str]:
    accuracy, speed = trial.accuracy, trial.values_per_second / 1e9
    cells = {
        "  format": f"{'*' if unbeaten else ' '} {trial.target.name}",
        "bits": f"{trial.bits_per_value:.3g}" if trial.values else "-",
        "size": text.size(trial.nbytes),
        "rel. err": text.percent(accuracy.relative_error),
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


def _report(options: Namespace, comparison: Comparison, skipped: Sequence[Source]) -> None:
    sources = comparison.sources
    formats = text.some_of(list(dict.fromkeys(source.format for source in sources)))
    say(_title(options.path, sources), "bold")
    note(
        f"{text.counted(len(sources), 'tensor')}, {text.counted(comparison.values, 'value')}, "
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
    neighbours = comparison.neighbours
    better = "does better" if neighbours is None else "has better recall"
    note(f"* No format of this size or smaller {better}.")
    if not options.formats:
        note("int4:32:f16 is int4 with a float16 scale for every 32 values.")
    threads = text.counted(tc.current_policy().threads, "thread")
    machine = f"{tc.instruction_set()}, {threads}"
    if neighbours is None:
        note(f"G/s is billions of values converted a second ({machine}).")
    else:
        _explain_search(neighbours, sources[0], machine)
    if options.overflow == "native" and any(trial.accuracy.lost for trial in comparison.trials):
        note("An error of inf: values became NaN or infinity. Try --overflow saturate.")
    if comparison.nans or comparison.infinities:
        note(
            f"The data holds {comparison.nans:,} NaN and {comparison.infinities:,} infinite "
            "values, left out of the errors and shares."
        )
    for kind in _by_kind(skipped):
        note(f"Skipped {kind}")


def _explain_search(neighbours: NeighbourTest, matrix: Source, machine: str) -> None:
    note(
        f"Recall is the share of each query's {text.counted(neighbours.k, 'nearest row')} by "
        f"{neighbours.metric_name} that an exact search in the format still finds. The queries are "
        f"{neighbours.queries:,} of the {neighbours.rows:,} rows, left as {matrix.format} and "
        f"searched in one batch ({machine}). None counts as its own neighbour."
    )
    if left_out := matrix.shape[0] - neighbours.rows:
        note(f"The search leaves out {text.counted(left_out, 'row')} with NaN or infinity.")


def _as_json(
    path: Path | None, comparison: Comparison, skipped: Sequence[Source]
) -> dict[str, object]:
    def describe(trial: Trial) -> dict[str, object]:
        accuracy = trial.accuracy
        figures = {
            "bits_per_value": trial.bits_per_value,
            "relative_error": accuracy.relative_error,
            "max_error": accuracy.largest_error,
            "overflowed": accuracy.share(accuracy.overflowed),
            "zeroed": accuracy.share(accuracy.zeroed),
            "values_per_second": trial.values_per_second,
            **({} if trial.retrieval is None else trial.retrieval._asdict()),
        }
        return {
            "name": trial.target.name,
            "bytes": trial.nbytes,
            **{key: figure if isfinite(figure) else None for key, figure in figures.items()},
            "unbeaten": comparison.is_unbeaten(trial, by_recall=True),
        }

    search = {}
    if test := comparison.neighbours:
        search["knn"] = dict(
            k=test.k, metric=test.metric_name, queries=test.queries, rows=test.rows
        )
    return {
        "path": path and str(path),
        "tensors": len(comparison.sources),
        "values": comparison.values,
        "bytes": comparison.nbytes,
        "nan": comparison.nans,
        "infinite": comparison.infinities,
        "skipped": [{"name": s.name, "dtype": s.format, "kind": s.kind} for s in skipped],
        "instruction_set": tc.instruction_set(),
        "threads": tc.current_policy().threads,
        **search,
        "formats": [describe(trial) for trial in comparison.trials],
    }
