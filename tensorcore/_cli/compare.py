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
    comparison = Comparison(floats, targets)
    with progress("Comparing", comparison.values) as advance:
        comparison.measure(advance)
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


def _row(trial: Trial, unbeaten: bool) -> list[str]:
    accuracy, speed = trial.accuracy, trial.values_per_second / 1e9
    return [
        f"{'*' if unbeaten else ' '} {trial.target.name}",
        f"{trial.bits_per_value:.3g}" if trial.values else "-",
        text.size(trial.nbytes),
        text.percent(accuracy.relative_error),
        text.figure(accuracy.largest_error),
        _share(accuracy.share(accuracy.overflowed)),
        _share(accuracy.share(accuracy.zeroed)),
        f"{speed:.{1 if speed >= 1 else 2}f}" if isfinite(speed) else "-",
    ]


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
    unbeaten = [comparison.is_unbeaten(trial) for trial in trials]
    table(
        ("  format", "bits", "size", "rel. err", "max err", "overflow", "zeroed", "G/s"),
        list(map(_row, trials, unbeaten)),
        marked=[number for number, flag in enumerate(unbeaten) if flag],
    )
    say()
    note("* No format of this size or smaller does better.")
    if not options.formats:
        note("int4:32:f16 is int4 with a float16 scale for every 32 values.")
    threads = text.counted(tc.current_policy().threads, "thread")
    note(f"G/s is billions of values converted a second ({tc.instruction_set()}, {threads}).")
    if options.overflow == "native" and any(trial.accuracy.lost for trial in comparison.trials):
        note("An error of inf: values became NaN or infinity. Try --overflow saturate.")
    if comparison.nans or comparison.infinities:
        note(
            f"The data holds {comparison.nans:,} NaN and {comparison.infinities:,} infinite "
            "values, left out of the errors and shares."
        )
    for kind in _by_kind(skipped):
        note(f"Skipped {kind}")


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
        }
        return {
            "name": trial.target.name,
            "bytes": trial.nbytes,
            **{key: figure if isfinite(figure) else None for key, figure in figures.items()},
            "unbeaten": comparison.is_unbeaten(trial),
        }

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
        "formats": [describe(trial) for trial in comparison.trials],
    }
