"""`compare` and `convert`, from their options to the objects that hold their results."""

import os
import re
from collections.abc import Sequence
from operator import index
from pathlib import Path
from typing import NamedTuple

import numpy

import tensorcore as tc
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._io.hub import is_address
from tensorcore._io.layouts import Layout
from tensorcore._io.protocols import stored_tensor
from tensorcore._models import text
from tensorcore._models.budget.mix import Budget, check_budget, choose_mix
from tensorcore._models.calibration.base import Calibration, quantizing
from tensorcore._models.calibration.imatrix import Imatrix
from tensorcore._models.comparison import Comparison
from tensorcore._models.compressed_tensors.conversion import CompressedTensorsConversion
from tensorcore._models.conversion import Conversion
from tensorcore._models.destination import Destination
from tensorcore._models.evaluation.results import DEFAULT_TOKENS
from tensorcore._models.gguf.conversion import GgufConversion
from tensorcore._models.plan import Planner
from tensorcore._models.progress import progress_bar
from tensorcore._models.recall import DEFAULT_QUERIES, NeighbourTest, parse_metric, the_matrix
from tensorcore._models.roles import ModelTensor, Role
from tensorcore._models.source import Choices, Globs, as_list, fetch_model, is_gguf, plan_for
from tensorcore._models.targets import Blocks, Cast, Format, Target
from tensorcore._quant.schemes import NAMED

DEFAULT_FORMATS = (
    *("float32", "float16", "bfloat16", "float8_e3m4", "float8_e4m3fn", "float8_e5m2", "int8"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4"),
    *("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8", "nvfp4"),
    *("q8_0", "q6_k", "q5_k", "q4_k", "q4_0", "iq4_nl", "iq4_xs", "q3_k", "q2_k", "nf4"),
    *("int8:32:f16", "int4:32:f16", "int4:128:f16", "float8_e4m3fn:128x128"),
)
SAMPLE = "a seeded sample of the standard normal distribution"

_CONVERSIONS = {
    "tensorcore": Conversion,
    "gguf": GgufConversion,
    "compressed-tensors": CompressedTensorsConversion,
}


class Selection(NamedTuple):
    """The tensors to compare. With no `tensor`, all but those excluded."""

    tensor: Globs = ()
    exclude: Globs = ()


class Reading(NamedTuple):
    """A text to run the model on, and the most tokens of it to use."""

    text: str | os.PathLike[str] | None = None
    tokens: int | None = None


class Search(NamedTuple):
    knn: int | None = None
    metric: str | None = None
    queries: int | str | os.PathLike[str] | None = None
    rescore: int | None = None


class Data(NamedTuple):
    """What to calibrate with: an importance matrix, or at most `tokens` tokens of a text."""

    imatrix: str | os.PathLike[str] | None = None
    calibrate: str | os.PathLike[str] | None = None
    tokens: int | None = None


def run_comparison(
    path: str | os.PathLike[str] | None,
    formats: Sequence[Format] | None,
    choices: Choices,
    selection: Selection,
    search: Search,
    reading: Reading,
    shows_progress: bool = True,
) -> Comparison:
    if choices.overflow == "raise":
        raise ValueError("compare counts what overflows, so its overflow is native or saturate")
    targets = _targets(formats, choices)
    if formats is None and search.knn is not None:
        targets[choices.target("sign")] = False
    is_search, local, text_test = search.knn is not None, None, None
    _check_reading(reading, is_model=path is not None and not is_search)
    if choices.layout not in (None, "tensorcore") and (path is None or is_search):
        raise ValueError(f"--layout {choices.layout} is for a model, and not for --knn or a sample")
    if path is None:
        tensors = [_sample(choices.axis)]
        planners = [choices.planner(tensors)]
    else:
        needs_tokenizer = choices.layout == "gguf" or reading.text is not None
        model = fetch_model(path, choices, is_copied=needs_tokenizer)
        # A GGUF model is scored as GGUF, in each format that this can hold.
        is_free = choices.all or choices.axis is not None or is_search
        is_guessed = choices.layout is None and is_gguf(model) and not is_free
        source = plan_for(model, "gguf" if is_guessed else choices.layout or "tensorcore", choices)
        tensors, planners, local = source.tensors, [source.planner], model.path
        if is_guessed and formats is not None:
            planners.append(choices.planner(tensors))
        if reading.text is not None:
            from tensorcore._models.evaluation.divergence import TextTest

            file, limit = os.path.expanduser(reading.text), reading.tokens or DEFAULT_TOKENS
            text_test = TextTest(source, file, limit, choices.overflow == "saturate")
    chosen = _chosen(tensors, planners[0], selection, path)
    overflow = "saturate" if choices.overflow == "saturate" else None
    comparison = Comparison(chosen, _plans(targets, planners), overflow, is_search, local)
    neighbours = _neighbour_test(search, choices, comparison.floats)
    with progress_bar("Comparing", comparison.values, shows_progress) as advance:
        comparison.measure(advance)
    if neighbours is not None:
        with progress_bar("Searching", len(targets), shows_progress) as advance:
            comparison.search(neighbours, advance)
    if text_test is not None:
        plans = [trial.steps for trial in comparison.trials]
        stages = text_test.stages * (1 + len(plans))
        with progress_bar("Running the model", stages, shows_progress) as advance:
            comparison.baseline, qualities = text_test.measure(plans, advance)
        for trial, quality in zip(comparison.trials, qualities, strict=True):
            trial.quality = quality
    return comparison


def _check_reading(reading: Reading, is_model: bool) -> None:
    if reading.text is None:
        if reading.tokens is not None:
            raise ValueError("--tokens goes with --text FILE")
        return
    if not is_model:
        raise ValueError("--text is for a language model, and not for --knn or a sample")
    _check_tokens(reading.tokens)
    os.stat(os.path.expanduser(reading.text))


def _check_tokens(tokens: int | None) -> None:
    if tokens is not None and index(tokens) < 2:
        raise ValueError(f"--tokens must be at least 2, not {tokens}")


def _targets(formats: Sequence[Format] | None, choices: Choices) -> dict[Target, bool]:
    """Each target, and whether it was asked for by name."""
    targets: dict[Target, bool] = {}
    for entry in DEFAULT_FORMATS if formats is None else formats:
        for format in re.findall(r"[^,;\s]+", entry) if isinstance(entry, str) else [entry]:
            if isinstance(format, str) and format.lower() == "all":
                plain = [each.name for each in tc.dtypes() if is_float(each) or is_integer(each)]
                for name in (*plain, *NAMED):
                    targets.setdefault(choices.target(name), False)
            else:
                targets[choices.target(format)] = formats is not None
    if not targets:
        raise ValueError("--formats names no format")
    return targets


def _plans(targets: dict[Target, bool], planners: list[Planner]) -> dict[Target, Planner]:
    """The first planner that can hold each target."""
    plans = {}
    for target, is_named in targets.items():
        if able := [planner for planner in planners if planner.refusal(target) is None]:
            plans[able[0].meant(target)] = able[0]
        elif is_named:
            planners[0].check(target)
    return plans


def _sample(axis: int | None) -> ModelTensor:
    values = numpy.random.default_rng(0).standard_normal((2048, 1024), numpy.float32)
    stored = stored_tensor("sample", Layout(tc.dtype("float32"), values.shape), lambda: values)
    if axis not in (None, -2, -1, 0, 1):
        raise ValueError(f"--axis {axis} is out of range for the sample, a matrix")
    axis = 1 if axis is None else axis % 2
    return ModelTensor(stored.name, stored, Role.WEIGHT, values.shape, values.shape, axis)


def _chosen(
    tensors: Sequence[ModelTensor], planner: Planner, selection: Selection, path: object
) -> list[ModelTensor]:
    wanted = planner.matching(as_list(selection.tensor)) or {tensor.name for tensor in tensors}
    wanted -= planner.matching(as_list(selection.exclude))
    chosen = [tensor for tensor in tensors if tensor.name in wanted]
    if all(tensor.role is Role.NOT_FLOAT for tensor in chosen):
        found = f"; skipped {'; '.join(skipped_by_kind(chosen))}" if chosen else ""
        raise ValueError(f"{path or SAMPLE}: no float tensors to compare{found}")
    return chosen


def _neighbour_test(
    search: Search, choices: Choices, floats: Sequence[ModelTensor]
) -> NeighbourTest | None:
    if search.knn is None:
        if search != Search():
            raise ValueError("--metric, --queries and --rescore go with --knn K")
        return None
    if choices.overrides or choices.keep or choices.axis is not None:
        raise ValueError("--knn stores whole rows in each format; drop --set, --keep and --axis")
    metric = parse_metric("l2" if search.metric is None else search.metric)
    queries = DEFAULT_QUERIES if search.queries is None else search.queries
    if search.knn < 1 or (not isinstance(queries, str | os.PathLike) and queries < 1):
        raise ValueError("--knn and --queries must be at least 1")
    return NeighbourTest(the_matrix(floats), search.knn, metric, queries, search.rescore)


def skipped_by_kind(tensors: Sequence[ModelTensor]) -> list[str]:
    kinds: dict[str, list[str]] = {}
    for tensor in tensors:
        if tensor.role is Role.NOT_FLOAT:
            kinds.setdefault(tensor.stored.kind, []).append(tensor.name)
    return [
        f"{text.counted(len(names), f'{kind} tensor')}: {text.some_of(names)}"
        for kind, names in kinds.items()
    ]


def plan_conversion(
    path: str | os.PathLike[str],
    output: str | os.PathLike[str],
    to: Format | None,
    budget: Budget,
    choices: Choices,
    overwrite: bool,
    data: Data,
) -> Conversion:
    """Makes every check that needs no encoding, and any mix. Nothing is written until it is run."""
    out = os.path.expanduser(os.fsdecode(output))
    if out in ("", "-"):
        raise ValueError("convert cannot write to standard output; name a file")
    if is_address(out):
        raise ValueError(f"convert cannot write to {out}; name a local file or folder")
    check_budget(budget, to, choices)
    target = None if to is None else choices.target(to)
    _check_options_apply(target, choices)
    _check_data(data, choices)
    if budget.bits is not None and budget.text is None and data.calibrate is not None:
        if Path(data.calibrate).expanduser().is_fifo():
            raise ValueError(f"{data.calibrate} is a pipe, and --bits would read it twice; save it")
        budget = budget._replace(text=data.calibrate)
    names_gguf = Path(out).suffix.lower() == ".gguf" and not Path(out).is_dir()
    layout = choices.layout or ("gguf" if names_gguf else "tensorcore")
    model = fetch_model(path, choices, is_copied=True, output=Path(out))
    source = plan_for(model, layout, choices)
    is_other_layout = is_gguf(model) or any(each.layout for each in model.components)
    has_formats = bool(choices.overrides) or budget.bits is not None
    if target is not None:
        source.planner.check(target)
        target = source.planner.meant(target)
    elif layout == "tensorcore" and not (choices.layout or has_formats or is_other_layout):
        raise ValueError("--to is required, or else --bits, unless only the layout is to change")
    destination = Destination(model, out, overwrite, is_gguf=layout == "gguf")
    mix = None if budget.bits is None else choose_mix(source, budget, data.calibrate is not None)
    if mix is not None:
        choices.overrides[:0] = [(glob, choices.target(format)) for glob, format in mix.overrides]
        source = plan_for(model, layout, choices)
    conversion = _CONVERSIONS[layout](source, target, choices.overflow, destination)
    conversion.mix = mix
    conversion.calibration = _calibration(data, conversion)
    return conversion


def _check_data(data: Data, choices: Choices) -> None:
    if data.imatrix is not None and data.calibrate is not None:
        raise ValueError("--calibrate measures all that --imatrix holds; give one or the other")
    if data.tokens is not None and data.calibrate is None:
        raise ValueError("--tokens goes with --calibrate TEXT_FILE")
    _check_tokens(data.tokens)
    for path in (data.imatrix, data.calibrate):
        if path is not None and choices.axis is not None:
            raise ValueError("calibrating needs blocks along the inputs; drop --axis")
        if path is not None:
            # A mistyped name should not cost a download.
            os.stat(os.path.expanduser(path))


def _calibration(data: Data, conversion: Conversion) -> Calibration | None:
    if (given := data.imatrix or data.calibrate) is None:
        return None
    path, source, steps = Path(given).expanduser(), conversion.source, conversion.steps
    if not quantizing(steps):
        raise ValueError("there is nothing to calibrate; give --to a scheme, such as q4_k")
    if data.imatrix is not None:
        return Imatrix(path, source, steps)
    from tensorcore._models.calibration.text import TextCalibration

    return TextCalibration(path, data.tokens, source, steps, conversion.destination.path)


def _check_options_apply(target: Target | None, choices: Choices) -> None:
    targets = [each for each in (target, *(t for _, t in choices.overrides)) if each is not None]
    if not targets:
        return
    name = targets[0].name
    if choices.rounding not in (None, "nearest_even") and all(type(t) is Blocks for t in targets):
        raise ValueError(f"{name} always rounds to nearest; --rounding is for plain formats")
    if choices.axis is not None and all(type(t) is Cast for t in targets):
        raise ValueError(f"{name} has no blocks; --axis is for schemes, such as nvfp4")
