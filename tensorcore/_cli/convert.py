"""`tensorcore convert`."""

import shlex
import signal
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tensorcore._cli import planning
from tensorcore._cli.terminal import note, progress, say, table
from tensorcore._dtypes.limits import is_float
from tensorcore._io.containers.safetensors_metadata import is_native
from tensorcore._io.layouts import Layout
from tensorcore._io.output_files import Staging
from tensorcore._io.shards import is_standard_name
from tensorcore._models import text
from tensorcore._models.accuracy import mean_relative_error, total
from tensorcore._models.conversion import Conversion
from tensorcore._models.destination import Destination
from tensorcore._models.folders import Model, open_model
from tensorcore._models.plan import Step
from tensorcore._models.roles import Role, classify
from tensorcore._models.targets import Blocks, Cast, Target

_WORST_SHOWN = 5


def run(options: Namespace) -> None:
    if options.output == "-":
        raise ValueError("convert cannot write to standard output; name a file")
    target = planning.target_of(options.to, options)
    _check_options_apply(options, target)
    model = open_model(options.input, options.raw_dtype, excluded=Path(options.output))
    tensors = classify(model, options.axis)
    planner = planning.planner_of(tensors, options)
    destination = Destination(model, options.output, options.overwrite)
    conversion = Conversion(tensors, planner, target, options.overflow, destination)
    inputs = [file for output in destination.files.values() for file in output.inputs]
    before = sum(file.path.stat().st_size for file in inputs)

    with _interrupted_once() as ignore_signals, Staging() as staging:
        try:
            with progress("Converting", sum(s.tensor.size for s in conversion.steps)) as advance:
                conversion.stage(staging, advance)
        finally:
            ignore_signals()
        staging.commit()

    after = sum(path.stat().st_size for path in destination.files)
    say(f"Wrote {destination.path}", "bold")
    note(f"{text.size(before)} -> {text.size(after)} ({after / before:.1%})")
    _report_errors(conversion, options.per_tensor)
    _report_kept(conversion)
    note(_readers(conversion, model))


def _check_options_apply(options: Namespace, target: Target) -> None:
    targets = [target, *(other for _, other in planning.overrides_of(options))]
    if options.rounding not in (None, "nearest_even") and all(type(t) is Blocks for t in targets):
        raise ValueError(f"{target.name} always rounds to nearest; --rounding is for plain formats")
    if options.axis is not None and all(type(t) is Cast for t in targets):
        raise ValueError(f"{target.name} has no blocks; --axis is for schemes, such as nvfp4")


@contextmanager
def _interrupted_once() -> Iterator[Callable[[], None]]:
    """The first signal to stop raises, as Ctrl-C does. No later one can cut the clean-up short.

    Gives a function after which none raises.
    """
    is_listening = True

    def ignore() -> None:
        nonlocal is_listening
        is_listening = False

    def interrupt(*_: object) -> None:
        if is_listening:
            ignore()
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # nohup has asked for its signal to be ignored.
    watched = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, interrupt) for number in watched}
    try:
        yield ignore
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


def _report_errors(conversion: Conversion, per_tensor: bool) -> None:
    accuracies = conversion.accuracies
    converted = [step for step in conversion.steps if step.tensor.name in accuracies]
    targets = [conversion.target, *(step.target for step in converted if step.target)]
    for target in dict.fromkeys(targets):
        own = [accuracies[step.tensor.name] for step in converted if step.target == target]
        figures = (
            f": relative error {text.percent(mean_relative_error(own))}, "
            f"largest error {text.figure(total(own).largest_error)}"
        )
        note(f"{text.counted(len(own), 'tensor')} converted to {target.name}{figures * bool(own)}")
    overall = total(accuracies.values())
    if per_tensor:
        _tensor_table("tensor", conversion.steps, conversion)
    elif overall.relative_error:
        converted.sort(key=lambda step: -accuracies[step.tensor.name].relative_error)
        _tensor_table("worst tensors", converted[:_WORST_SHOWN], conversion)
    if emptied := [n for n, each in accuracies.items() if 2 * each.zeroed > each.nonzero]:
        note(f"Most values became zero in {text.some_of(emptied)}.")
    if overall.lost:
        note(f"{text.counted(overall.lost, 'finite value')} became NaN or infinity.")
    if clamped := overall.overflowed - overall.lost:
        note(f"{text.counted(clamped, 'value')} did not fit, and took the format's limit.")
    if overall.not_finite:
        specials = text.counted(overall.not_finite, "NaN or infinite value")
        note(f"The input holds {specials}, of which {overall.specials_changed:,} changed.")


def _tensor_table(heading: str, steps: Sequence[Step], conversion: Conversion) -> None:
    def row(step: Step) -> tuple[str, ...]:
        tensor, accuracy = step.tensor, conversion.accuracies.get(step.tensor.name)
        name = text.shortened(tensor.name, 200 if heading == "tensor" else 46)
        if accuracy is None or step.target is None:
            return name, tensor.stored.format, "kept", ""
        errors = text.percent(accuracy.relative_error), text.figure(accuracy.largest_error)
        return name, step.target.name, *errors

    say()
    table((heading, "format", "rel. err", "max err"), list(map(row, steps)), left=(0, 1))
    say()


def _report_kept(conversion: Conversion) -> None:
    name = conversion.target.name
    planning.explain_embeddings(conversion.steps, f"--set 'NAME={name}' overrides that.")
    kept = {
        step.tensor.name: f"already {step.target.name}" if step.target else step.reason
        for step in conversion.steps
        if not step.changes_values
    }
    planning.list_kept("Kept unchanged", kept)
    if Role.VECTOR.value in kept.values():
        note("--all converts gains and biases too.")
    if left_out := conversion.destination.left_out:
        note(f"Other weights or broken links, not copied: {text.some_of(list(map(str, left_out)))}")


def _readers(conversion: Conversion, model: Model) -> str:
    """Which programs can load the output."""
    layouts = [step.layout for step in conversion.steps]
    plain = [layout for layout in layouts if isinstance(layout, Layout)]
    path = conversion.destination.path
    if len(plain) < len(layouts) or any(not is_native(p) or p.dtype.bits < 8 for p in plain):
        return (
            "Only tensorcore can load this (tc.load). For transformers or any other program, run "
            f"`tensorcore convert {shlex.quote(str(path))} OUT --to bfloat16` first."
        )
    if any(step.tensor.foreign for step in conversion.steps):
        return "The layers that another tool quantized are as they were, and need that tool."
    # safetensors reaches JAX through NumPy, which has no float8.
    has_float8 = any(is_float(p.dtype) and p.dtype.bits == 8 for p in plain)
    programs = "tensorcore and torch" if has_float8 else "tensorcore, torch and JAX"
    sentence = f"{programs} can load this, as ordinary safetensors."
    is_for_transformers = any(
        "model_type" in output.component.config and is_standard_name(file)
        for file, output in conversion.destination.files.items()
        if file.parent == path
    )
    if model.root and is_for_transformers:
        condition = ", with a dtype of 16 bits or more" if has_float8 else ""
        sentence += f" So can transformers{condition}."
    return sentence
