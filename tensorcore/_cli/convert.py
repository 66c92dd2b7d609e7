"""`tensorcore convert`."""

import json
import shlex
import signal
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tensorcore._cli import planning
from tensorcore._cli.terminal import note, say, table
from tensorcore._models import text
from tensorcore._models.accuracy import mean_relative_error, total
from tensorcore._models.budget.mix import SAMPLE_TEXT, Budget, Mix
from tensorcore._models.calibration.base import quantizing
from tensorcore._models.commands import Data, plan_conversion
from tensorcore._models.conversion import Conversion
from tensorcore._models.figures import conversion_figures
from tensorcore._models.plan import Step
from tensorcore._models.roles import Role

_WORST_SHOWN = 5


def run(options: Namespace) -> None:
    choices = planning.choices_of(options)
    data = Data(options.imatrix, options.calibrate, options.tokens)
    conversion = plan_conversion(
        options.input,
        options.output,
        options.to,
        Budget(options.bits, options.text),
        choices,
        options.overwrite,
        data,
    )
    with _interrupted_once() as ignore_signals:
        conversion.run(shows_progress=True, when_staged=ignore_signals)
    if options.json:
        print(json.dumps(conversion_figures(conversion), indent=2))
        return
    before, after = conversion.bytes_before, conversion.bytes_after
    say(f"Wrote {conversion.destination.path}", "bold")
    note(f"{text.size(before)} -> {text.size(after)} ({after / before:.1%})")
    _report_calibration(conversion)
    _report_errors(conversion, options.per_tensor)
    if conversion.mix is not None:
        _report_mix(conversion.mix)
    _report_kept(conversion)
    note(conversion.readers())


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


def _report_calibration(conversion: Conversion) -> None:
    if (calibration := conversion.calibration) is None:
        return
    note(
        f"Calibrated {text.counted(len(calibration.names), 'tensor')} with {calibration.origin}. "
        "That lowers the model's error by raising the weights', which is the one shown below."
    )
    if calibration.gains:
        note(
            f"Moved scales between layers and {text.counted(len(calibration.gains), 'norm')}, so "
            "the original's LoRA adapters do not fit. --keep '*norm*' prevents that."
        )
    names = [step.tensor.name for step in quantizing(conversion.steps)]
    if others := [name for name in names if name not in calibration.names]:
        note(f"Quantized with no data: {text.some_of(others)}")


def _report_errors(conversion: Conversion, per_tensor: bool) -> None:
    accuracies = conversion.accuracies
    converted = [step for step in conversion.steps if step.tensor.name in accuracies]
    targets = [conversion.target, *(step.target for step in converted)]
    for target in dict.fromkeys(filter(None, targets)):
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


def _report_mix(mix: Mix) -> None:
    basis = "the error of the weights alone, since this is no model that can be run on text"
    if mix.text is not None:
        origin = "a built-in text" if mix.text == SAMPLE_TEXT else mix.text
        basis = f"each tensor's sensitivity on {text.counted(mix.tokens, 'token')} of {origin}"
    note(f"Chosen by {basis}. In place of --bits {mix.bits:g}, these repeat the choice:")
    for glob, format in mix.overrides:
        say(f"  --set {shlex.quote(f'{glob}={format}')}")
    say()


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
    name = conversion.target.name if conversion.target else "FORMAT"
    planning.explain_fallbacks(conversion.steps)
    planning.explain_embeddings(conversion.steps, f"--set 'NAME={name}' overrides that.")
    rescaled = conversion.calibration.gains if conversion.calibration else ()
    kept = {
        step.tensor.name: f"already {step.target.name}" if step.target else step.reason
        for step in conversion.steps
        if not step.changes_values and step.tensor.name not in rescaled
    }
    planning.list_kept("Kept unchanged", kept)
    if Role.VECTOR.value in kept.values() and conversion.source.planner.layout == "tensorcore":
        note("--all converts gains and biases too.")
    if left_out := conversion.destination.left_out:
        note(f"Other weights or broken links, not copied: {text.some_of(list(map(str, left_out)))}")
