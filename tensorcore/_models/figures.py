"""What `tc.compare` and `tc.convert` return, and `--json` prints."""

import os
from collections.abc import Mapping
from math import isfinite
from typing import Any

import tensorcore as tc
from tensorcore._models.accuracy import Accuracy, mean_relative_error, total
from tensorcore._models.budget.mix import Mix
from tensorcore._models.comparison import Comparison, Trial
from tensorcore._models.conversion import Conversion
from tensorcore._models.plan import Step
from tensorcore._models.roles import Role
from tensorcore._models.targets import Blocks


def comparison_figures(
    path: str | os.PathLike[str] | None, comparison: Comparison, per_tensor: bool
) -> dict[str, Any]:
    search: dict[str, Any] = {}
    if test := comparison.neighbours:
        search["knn"] = dict(
            k=test.k,
            metric=test.metric_name,
            queries=test.queries,
            rows=test.rows,
            rescore=test.rescore,
        )
    if baseline := comparison.baseline:
        search["text"] = {"tokens": baseline.tokens, **_finite(perplexity=baseline.perplexity)}
    return {
        "path": path and os.fsdecode(path),
        "tensors": len(comparison.floats),
        "values": comparison.values,
        "bytes": comparison.nbytes,
        "nan": comparison.nans,
        "infinite": comparison.infinities,
        "skipped": [
            {"name": tensor.name, "dtype": tensor.stored.format, "kind": tensor.stored.kind}
            for tensor in comparison.tensors
            if tensor.role is Role.NOT_FLOAT
        ],
        "instruction_set": tc.instruction_set(),
        "threads": tc.current_policy().threads,
        **search,
        "formats": [_format(comparison, trial, per_tensor) for trial in comparison.trials],
    }


def _format(comparison: Comparison, trial: Trial, per_tensor: bool) -> dict[str, object]:
    row: dict[str, object] = {
        "name": trial.target.name,
        "layout": trial.layout,
        "bytes": trial.nbytes,
        "converted": len(trial.scored),
        **_finite(
            bits_per_value=trial.bits_per_value,
            **_errors(trial.accuracy) | {"relative_error": trial.relative_error},
            values_per_second=trial.values_per_second,
            **({} if trial.retrieval is None else trial.retrieval._asdict()),
            **({} if trial.quality is None else trial.quality._asdict()),
        ),
        "unbeaten": comparison.is_unbeaten(trial, by_recall=True),
        "refused": trial.refusal,
    }
    if per_tensor:
        row["tensors"] = [_tensor(trial.accuracies, step) for step in trial.steps]
    return row


def conversion_figures(conversion: Conversion) -> dict[str, Any]:
    accuracies = conversion.accuracies
    errors = _errors(total(accuracies.values()))
    return {
        "path": str(conversion.destination.path),
        "files": list(map(str, conversion.destination.files)),
        "layout": conversion.source.planner.layout,
        "bytes_before": conversion.bytes_before,
        "bytes": conversion.bytes_after,
        "converted": len(accuracies),
        "calibrated": len(conversion.calibration.names) if conversion.calibration else 0,
        **_finite(**errors | {"relative_error": mean_relative_error(accuracies.values())}),
        **({} if conversion.mix is None else {"mix": _mix(conversion.mix)}),
        "readers": conversion.readers(),
        "left_out": list(map(str, conversion.destination.left_out)),
        "tensors": [_tensor(accuracies, step) for step in conversion.steps],
    }


def _mix(mix: Mix) -> dict[str, object]:
    text = mix.text and str(mix.text)
    return {"bits": mix.bits, "set": dict(mix.overrides), "text": text, "tokens": mix.tokens}


def _tensor(accuracies: Mapping[str, Accuracy], step: Step) -> dict[str, object]:
    tensor = step.tensor
    return {
        "name": tensor.name,
        "role": tensor.role.name.lower(),
        "format": step.format,
        "wanted": step.wanted and step.wanted.name,
        "axis": tensor.axis if isinstance(step.target, Blocks) else None,
        "bytes": step.nbytes,
        **_finite(**_errors(accuracies.get(tensor.name, Accuracy()))),
    }


def _errors(accuracy: Accuracy) -> dict[str, float]:
    return {
        "relative_error": accuracy.relative_error,
        "max_error": accuracy.largest_error,
        "overflowed": accuracy.share(accuracy.overflowed),
        "zeroed": accuracy.share(accuracy.zeroed),
    }


def _finite(**figures: float) -> dict[str, float | None]:
    return {key: figure if isfinite(figure) else None for key, figure in figures.items()}
