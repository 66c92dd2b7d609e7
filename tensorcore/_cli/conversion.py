"""Converting one tensor, and measuring what that cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import nan
from typing import Any

import tensorcore as tc
from tensorcore._cli import text
from tensorcore._cli.accuracy import Accuracy, Reference, largest_finite
from tensorcore._cli.sources import Source, slab_keys
from tensorcore._cli.targets import Blocks, Cast, Target
from tensorcore._interop.file_errors import blaming, quoted


@dataclass
class Converter:
    """`overflow` is None if the user has not said what to do with values that do not fit."""

    target: Target
    overflow: str | None
    accuracies: dict[str, Accuracy] = field(default_factory=dict)
    not_finite: int = 0

    def convert(self, source: Source, advance: Callable[[int], None]) -> Any:
        target, values = self.target, source.values()
        self.accuracies[source.name] = accuracy = Accuracy()
        with blaming(f"tensor {quoted(source.name)}"):
            result: Any
            if isinstance(target, Blocks):
                result, unit = self._quantized(target, values), target.scheme.block
            else:
                result, unit = tc.empty(source.shape, target.dtype), 1
            keys = slab_keys(source.shape, unit if isinstance(unit, int) else 1)
            for key, slab in source.slabs(values, keys):
                if isinstance(target, Cast):
                    target.encode(slab, out=result[key])
                reference = Reference(slab)
                self.not_finite += reference.nans + reference.infinities
                accuracy += reference.accuracy_of(result[key], target.fitting)
                self._check(accuracy, reference)
                advance(slab.size)
        return result

    def _quantized(self, target: Blocks, values: Any) -> tc.QuantizedTensor:
        values = tc.asarray(values)
        if self.overflow == "saturate" and tc.any(tc.isinf(values)):
            largest = largest_finite(values)
            values = tc.nan_to_num(values, nan=nan, posinf=largest, neginf=-largest)
        return target.encode(values)

    def _check(self, accuracy: Accuracy, reference: Reference) -> None:
        name = self.target.name
        if self.overflow == "raise" and accuracy.overflowed:
            fault = f"some values do not fit {name}"
        elif self.overflow is None and accuracy.lost:
            fault = f"finite values would become NaN or infinity in {name}"
        else:
            return
        if isinstance(self.target, Blocks) and reference.excluded is not None:
            cause = "they share a block with NaN or infinity"
        else:
            low, high = text.figure(reference.lowest), text.figure(reference.highest)
            cause = f"they include {low} to {high}"
        raise ValueError(f"{fault} ({cause}); pass --overflow saturate or native, or --keep it")
