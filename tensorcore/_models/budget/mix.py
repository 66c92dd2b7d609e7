"""`convert --bits`: the mix of formats that harms a model least, within a size."""

import os
from collections.abc import Sequence
from math import ceil
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from tensorcore._models.budget.costs import costs_of
from tensorcore._models.budget.globs import as_globs
from tensorcore._models.budget.knapsack import Option, choose
from tensorcore._models.evaluation.results import Sensitivity
from tensorcore._models.plan import Planner, Step
from tensorcore._models.progress import progress_bar
from tensorcore._models.roles import ModelTensor, Role
from tensorcore._models.source import Choices, Source, is_gguf
from tensorcore._models.targets import Blocks, parse_target

SAMPLE_TEXT = Path(__file__).parents[1] / "evaluation" / "sample.txt"

_GGML = "q2_k q3_k iq4_xs iq4_nl q4_0 q4_k q5_0 q5_k q5_1 q6_k q8_0"
_INTEGERS = " ".join(
    f"int{bits}:{block}:bf16:search" for bits in (3, 4, 5, 6, 8) for block in (128, 64, 32)
)
CANDIDATES = {
    "tensorcore": f"{_GGML} int3:64:f16:search int5:64:f16:search int6:64:f16:search float16",
    "gguf": f"{_GGML} mxfp4 float16",
    "compressed-tensors": f"{_INTEGERS} bfloat16",
}
# Stands for any narrow format, to learn what the plan does with an embedding beside one.
_NARROW = "int4:32:f16"


class Budget(NamedTuple):
    """The size that a single format of `bits` would give, and a text to measure sensitivity on."""

    bits: float | None = None
    text: str | os.PathLike[str] | None = None
    shows_progress: bool = True


class Mix(NamedTuple):
    """`overrides` are for `--set`. `text` is None if only the weights were measured."""

    bits: float
    overrides: list[tuple[str, str]]
    text: Path | None
    tokens: int


class _Item(NamedTuple):
    """A tensor's possible steps, and the bytes that it adds to the budget."""

    tensor: ModelTensor
    steps: list[Step]
    allowance: float


def check_budget(budget: Budget, to: object, choices: Choices) -> None:
    bits: object = budget.bits
    if bits is None:
        if budget.text is not None:
            raise ValueError("--text goes with --bits B; to fit weights to a text, use --calibrate")
        return
    if isinstance(bits, bool) or not isinstance(bits, Real) or not 0 < float(bits) <= 32:
        raise ValueError(f"--bits is a number above 0 and up to 32, such as 4.5, not {bits!r:.80}")
    if to is not None:
        raise ValueError("--bits chooses the formats, so it takes the place of --to")
    if choices.all or choices.axis is not None or choices.rounding not in (None, "nearest_even"):
        raise ValueError("--bits plans in the usual way; drop --all, --axis and --rounding")
    if budget.text is not None:
        os.stat(os.path.expanduser(budget.text))


def choose_mix(source: Source, budget: Budget, is_calibrated: bool) -> Mix:
    assert budget.bits is not None
    planner, bits, shows_progress = source.planner, float(budget.bits), budget.shows_progress
    items = [item for tensor in source.tensors if (item := _item(planner, tensor, bits))]
    _check_fit(items, bits)
    path = None if budget.text is None else Path(budget.text).expanduser()
    measured, tokens = _measure(source, items, path, is_calibrated, shows_progress)
    # With no measure of its harm, an embedding keeps what it has beside a single format.
    items = [i if i.tensor.name in measured else _unmeasured(i, bool(measured)) for i in items]
    _check_fit(items, bits)
    options = []
    with progress_bar("Choosing formats", len(items), shows_progress) as advance:
        for tensor, steps, _ in items:
            origin, sensitivity = measured.get(tensor.name, (tensor, None))
            targets = [step.target for step in steps if step.target]
            costs = costs_of(origin, targets, sensitivity) if len(steps) > 1 else [0.0]
            if sensitivity and planner.layout == "gguf":
                extra = sensitivity.coarse_inputs
                costs = [
                    c + extra * _has_super_blocks(s) for s, c in zip(steps, costs, strict=True)
                ]
            options.append([Option(s.nbytes, cost) for s, cost in zip(steps, costs, strict=True)])
            advance(1)
    picks = choose(options, sum(item.allowance for item in items))
    formats = {i.tensor.name: i.steps[pick].format for i, pick in zip(items, picks, strict=True)}
    used = (path or SAMPLE_TEXT) if measured else None
    return Mix(bits, as_globs(formats, planner.matching), used, tokens)


def _item(planner: Planner, tensor: ModelTensor, bits: float) -> _Item | None:
    """None for a tensor that `--to` would not convert, or that `--set` or `--keep` decides."""
    is_embedding = tensor.role is Role.EMBEDDING
    if not (planner.is_weight(tensor) or is_embedding) or not tensor.size:
        return None
    usual = planner.step(tensor, parse_target(_NARROW))
    if usual.is_named or planner.is_kept(tensor):
        return None
    targets = [planner.meant(parse_target(name)) for name in CANDIDATES[planner.layout].split()]
    forced = [planner.step(tensor, target, is_forced=True) for target in targets]
    steps = [step for step in forced if step.target and not step.wanted]
    if not any(isinstance(step.target, Blocks) for step in steps):
        return _Item(tensor, [usual], usual.nbytes) if usual.target else None
    allowance = bits * tensor.size / 8
    return _Item(tensor, steps, max(allowance, usual.nbytes) if is_embedding else allowance)


def _unmeasured(item: _Item, is_alone: bool) -> _Item:
    """Leaves only the widest step within its allowance, if its costs would mislead."""
    if not (is_alone or item.tensor.role is Role.EMBEDDING):
        return item
    fitting = [step for step in item.steps if step.nbytes <= item.allowance]
    step = max(fitting, key=_size) if fitting else min(item.steps, key=_size)
    return item._replace(steps=[step])


def _has_super_blocks(step: Step) -> bool:
    """llama.cpp multiplies these types by inputs with one scale for 256, and others for 32."""
    return isinstance(step.target, Blocks) and bool(step.target.scheme.super_block)


def _size(step: Step) -> int:
    return step.nbytes


def _check_fit(items: Sequence[_Item], bits: float) -> None:
    weights = sum(i.tensor.size for i in items if i.allowance == bits * i.tensor.size / 8)
    if not weights:
        raise ValueError("--bits finds no weight to choose a format for")
    excess = sum(min(map(_size, item.steps)) - item.allowance for item in items)
    if excess > 0:
        least = ceil(100 * (bits + 8 * excess / weights)) / 100
        raise ValueError(
            f"no mix of formats is as small as --bits {bits:g}; the least is {least:g}"
        )


def _measure(
    source: Source,
    items: Sequence[_Item],
    text: Path | None,
    is_calibrated: bool,
    shows_progress: bool,
) -> tuple[dict[str, tuple[ModelTensor, Sensitivity]], int]:
    """Each sensitivity with the tensor that it describes, and the number of tokens.

    With no text given, a checkpoint that is no language model has none.
    """
    model = source.model
    has_tokenizer = ((model.root or model.path.parent) / "tokenizer.json").is_file()
    may_run = has_tokenizer and "model_type" in model.components[0].config and not is_gguf(model)
    if text is None and not may_run:
        return {}, 0
    from tensorcore._models.evaluation.origins import origins_of
    from tensorcore._models.evaluation.sensitivity import Probe
    from tensorcore._models.runner import Runner

    try:
        runner = Runner(model)
    except ValueError:
        if text is None:
            return {}, 0
        raise
    every = origins_of(source, runner)
    origins = {item.tensor.name: every[item.tensor.name] for item in items}
    probe = Probe(runner, list(origins.values()), text or SAMPLE_TEXT, is_calibrated)
    with progress_bar("Measuring sensitivity", probe.stages, shows_progress) as advance:
        found = probe.measure(advance)
    measured = {name: (own, found[own.name]) for name, own in origins.items() if own.name in found}
    return measured, probe.tokens
