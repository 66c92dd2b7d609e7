"""`tensorcore convert`."""

import signal
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import tensorcore as tc
from tensorcore._cli import text
from tensorcore._cli.accuracy import Accuracy
from tensorcore._cli.conversion import Converter
from tensorcore._cli.destination import Destination
from tensorcore._cli.inputs import InputFile, open_inputs
from tensorcore._cli.sources import Source, matching
from tensorcore._cli.targets import Blocks, Target, parse_target
from tensorcore._cli.terminal import note, progress, say, table
from tensorcore._interop.file_errors import quoted
from tensorcore._interop.file_format import AnyLayout, QuantizedLayout
from tensorcore._interop.output_files import Staging
from tensorcore._interop.safetensors import Layout
from tensorcore._interop.saving import write_tensors

_WORST_SHOWN = 5


def run(options: Namespace) -> None:
    if str(options.output) == "-":
        raise ValueError("convert cannot write to standard output; name a file")
    overflow = "saturate" if options.overflow == "saturate" else "native"
    target = parse_target(options.to, options.rounding, overflow)
    if isinstance(target, Blocks) and options.rounding not in (None, "nearest_even"):
        raise ValueError(f"{target.name} always rounds to nearest; --rounding is for plain formats")
    inputs, index = open_inputs(options.input, options.raw_dtype)
    sources = [source for file in inputs for source in file.sources]
    for name, count in Counter(source.name for source in sources).most_common(1):
        if count > 1:
            raise ValueError(f"{options.input}: {count} tensors are named {quoted(name)}")
    kept = _kept(sources, target, options)
    destination = Destination(options.input, options.output, inputs, index)
    converter = Converter(target, options.overflow)
    before = sum(file.path.stat().st_size for file in inputs)

    # Being told to stop raises, as Ctrl-C does, so that the partial files are removed.
    with _on_stop(signal.default_int_handler), destination.folders(), Staging() as staging:
        entries: dict[Path, dict[str, Layout]] = {}
        with progress("Converting", sum(source.size for source in sources)) as advance:
            for path, files in destination.files.items():
                with staging.open(path) as file:
                    entries[path] = _write(file, files, kept, converter, advance)
        destination.stage_the_rest(staging, entries)
        # To stop between two renames would leave a mix of old and new shards.
        with _on_stop(signal.SIG_IGN):
            staging.commit()

    after = sum(path.stat().st_size for path in destination.files)
    say(f"Wrote {destination.path}", "bold")
    note(f"{text.size(before)} -> {text.size(after)} ({after / before:.1%})")
    _report_errors(converter, [source for source in sources if source.name not in kept])
    _report_kept(kept, destination)


@contextmanager
def _on_stop(handler: Any) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # nohup has asked for its signal to be ignored.
    watched = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in watched}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


def _kept(sources: Sequence[Source], target: Target, options: Namespace) -> dict[str, str]:
    """The tensors that stay as they are, each with a word for why."""
    matched = matching([source.name for source in sources], options.keep or ())
    kept = {}
    for source in sources:
        ndim, is_quantized = len(source.shape), isinstance(source.layout, QuantizedLayout)
        if source.kind != "float":
            kept[source.name] = source.kind
        elif source.name in matched:
            kept[source.name] = "--keep"
        elif (ndim < 2 and not (options.all or is_quantized)) or (
            ndim == 0 and isinstance(target, Blocks)
        ):
            kept[source.name] = f"{ndim}-D"
    return kept


def _write(
    file: BinaryIO,
    inputs: Sequence[InputFile],
    kept: dict[str, str],
    converter: Converter,
    advance: Callable[[int], None],
) -> dict[str, Layout]:
    sources = {source.name: source for input in inputs for source in input.sources}

    def layout(source: Source) -> AnyLayout:
        if source.layout is None:
            raise ValueError(
                f"safetensors cannot hold {quoted(source.name)}, a {source.kind} array"
            )
        return source.layout if source.name in kept else converter.target.layout(source.shape)

    def produce(name: str) -> Any:
        source = sources[name]
        source.release()
        if name not in kept:
            return converter.convert(source, advance)
        advance(source.size)
        stored = source.read()
        return stored if isinstance(stored, tc.QuantizedTensor) else tc.asarray(stored)

    metadata = {key: value for input in inputs for key, value in input.metadata.items()}
    layouts = {name: layout(source) for name, source in sources.items()}
    entries = write_tensors(file, layouts, metadata, produce)
    for source in sources.values():
        source.release()
    return entries


def _report_errors(converter: Converter, converted: Sequence[Source]) -> None:
    total = Accuracy()
    for accuracy in converter.accuracies.values():
        total += accuracy
    note(
        f"{text.counted(len(converted), 'tensor')} converted to {converter.target.name}: "
        f"relative error {text.percent(total.relative_error)}, "
        f"largest error {text.figure(total.largest_error)}"
    )
    ranked = sorted(converted, key=lambda s: -converter.accuracies[s.name].relative_error)
    if total.relative_error:
        say()
        rows = [_row(source, converter.accuracies[source.name]) for source in ranked[:_WORST_SHOWN]]
        table(("worst tensors", "rel. err", "max err"), rows)
        say()
    if total.share(total.zeroed) > 0.5 and not isinstance(converter.target, Blocks):
        note("Most values became zero. A format with scales, such as nvfp4, would keep them.")
    if total.lost:
        note(f"{text.counted(total.lost, 'finite value')} became NaN or infinity.")
    if clamped := total.overflowed - total.lost:
        note(f"{text.counted(clamped, 'value')} did not fit, and took the format's limit.")
    if converter.not_finite:
        note(f"The input holds {text.counted(converter.not_finite, 'NaN or infinite value')}.")


def _row(source: Source, accuracy: Accuracy) -> tuple[str, str, str]:
    errors = text.percent(accuracy.relative_error), text.figure(accuracy.largest_error)
    return text.shortened(source.name, 58), *errors


def _report_kept(kept: dict[str, str], destination: Destination) -> None:
    if kept:
        counts = Counter(kept.values())
        reasons = ", ".join(f"{count:,} {why}" for why, count in counts.most_common())
        note(f"Kept unchanged: {text.counted(len(kept), 'tensor')} ({reasons})")
        if "1-D" in counts:
            note("--all converts the 1-D ones too.")
    if destination.left_out:
        note(f"Other weights, not copied: {text.some_of(destination.left_out)}")
