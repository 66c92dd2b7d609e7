"""`tc.compare` and `tc.convert`."""

import os
from collections.abc import Sequence
from typing import Any

import tensorcore as tc
from tensorcore._interop.publishing import publish
from tensorcore._models.budget.mix import Budget
from tensorcore._models.commands import (
    Data,
    Reading,
    Search,
    Selection,
    plan_conversion,
    run_comparison,
)
from tensorcore._models.figures import comparison_figures, conversion_figures
from tensorcore._models.source import Choices, Globs, Overrides
from tensorcore._models.targets import Format


def compare(
    path: str | os.PathLike[str] | None = None,
    formats: Format | Sequence[Format] | None = None,
    *,
    layout: str | None = None,
    tensor: Globs = (),
    exclude: Globs = (),
    set: Overrides = (),
    keep: Globs = (),
    all: bool = False,
    axis: int | None = None,
    rounding: str | None = None,
    overflow: str | None = None,
    raw_dtype: str | None = None,
    knn: int | None = None,
    metric: str | None = None,
    queries: int | str | os.PathLike[str] | None = None,
    rescore: int | None = None,
    text: str | os.PathLike[str] | None = None,
    tokens: int | None = None,
    per_tensor: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """The size, error and speed of a checkpoint in each format, as `convert` would write it.

    Returns what `tensorcore compare --json` prints, whose `"formats"` has a dict for each format.
    Each keyword is that command's option of the same name; `set` maps globs to formats. `path`
    may be `hf://org/name`, or None for a seeded sample. `progress` shows a bar on a terminal.
    With the file `text`, a language model is run in each format, which adds `"kl"`, `"perplexity"`
    and `"top1"`.
    """
    choices = Choices(set, keep, all, axis, rounding, overflow, raw_dtype, layout)
    listed = [formats] if isinstance(formats, Format) else formats
    selection, search = Selection(tensor, exclude), Search(knn, metric, queries, rescore)
    with tc.policy(device="cpu"):
        reading = Reading(text, tokens)
        comparison = run_comparison(path, listed, choices, selection, search, reading, progress)
        return comparison_figures(path, comparison, per_tensor)


def convert(
    path: str | os.PathLike[str],
    output: str | os.PathLike[str],
    to: Format | None = None,
    *,
    bits: float | None = None,
    text: str | os.PathLike[str] | None = None,
    layout: str | None = None,
    set: Overrides = (),
    keep: Globs = (),
    all: bool = False,
    axis: int | None = None,
    rounding: str | None = None,
    overflow: str | None = None,
    raw_dtype: str | None = None,
    imatrix: str | os.PathLike[str] | None = None,
    calibrate: str | os.PathLike[str] | None = None,
    tokens: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Rewrites a checkpoint in the format `to`, one tensor at a time, and returns what that cost.

    With `bits` in place of `to`, each tensor gets a format of its own, by its sensitivity on the
    file `text`. The size is that of a single format of so many bits.

    An `output` that ends in `.gguf` is for llama.cpp, and `layout="compressed-tensors"` is for
    transformers. With no `to`, only the layout changes, and no value does. Each keyword is the
    option of `tensorcore convert` with the same name, and the result is what its `--json` prints.
    `calibrate` names a text to fit the weights to, and `imatrix` a file from llama-imatrix.
    After any failure, the output is as it was.
    """
    choices = Choices(set, keep, all, axis, rounding, overflow, raw_dtype, layout)
    with tc.policy(device="cpu"):
        budget, data = Budget(bits, text, progress), Data(imatrix, calibrate, tokens)
        conversion = plan_conversion(path, output, to, budget, choices, overwrite, data)
        conversion.run(progress)
    return conversion_figures(conversion)


publish("tensorcore", {"compare": compare, "convert": convert})
