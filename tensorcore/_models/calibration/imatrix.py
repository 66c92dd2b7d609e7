"""llama.cpp's importance matrix: the mean square of each input of each weight."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy
from numpy.typing import NDArray

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.reading import open_inputs
from tensorcore._models.calibration.base import (
    Calibration,
    in_slabs,
    is_divisible,
    quantizing,
    scheme_of,
)
from tensorcore._models.chunks import read_values
from tensorcore._models.encoding import whole_tensor
from tensorcore._models.gguf.translation import gguf_name
from tensorcore._models.plan import Step
from tensorcore._models.source import Source

Sums = dict[str, NDArray[numpy.float32]]
_SUFFIX = ".in_sum2"


class Imatrix(Calibration):
    def __init__(self, path: Path, source: Source, steps: Sequence[Step]) -> None:
        self.origin = f"the importance matrix {path}"
        sums, config = read_imatrix(path), source.model.components[0].config
        self._sums: Sums = {}
        for tensor in (step.tensor for step in quantizing(steps)):
            name = tensor.name if source.metadata is not None else gguf_name(config, tensor.name)
            if name not in sums:
                continue
            shape = tensor.blocked_shape
            wanted = (shape[0] if len(shape) == 3 else 1, shape[tensor.axis])
            if sums[name].size != wanted[0] * wanted[1]:
                raise ValueError(
                    f"{path} is for another model: it has {sums[name].size} inputs for "
                    f"{quoted(name)}, which has {wanted[0] * wanted[1]}"
                )
            self._sums[tensor.name] = sums[name].reshape(wanted)
        if not self._sums:
            raise ValueError(f"{path} names none of the tensors that are to be quantized")
        self.names = frozenset(self._sums)

    def quantize(self, step: Step, saturates: bool) -> tc.QuantizedTensor:
        tensor, scheme, sums = step.tensor, scheme_of(step), self._sums[step.tensor.name]
        # Each expert has inputs of its own.
        is_by_expert = len(sums) > 1 and tensor.axis > 0 and is_divisible(scheme)

        def weighted(slab: object, start: int) -> tc.QuantizedTensor:
            importance = sums[start] if is_by_expert else sums.sum(0, numpy.float64)
            values = whole_tensor(slab, saturates)
            return tc.quantize(
                values, scheme, tensor.axis, overflow="saturate", importance=importance
            )

        values = read_values(tensor.stored, tensor.blocked_shape)
        return in_slabs(tensor.stored, values, scheme, tensor.axis, weighted)


def read_imatrix(path: Path) -> Sums:
    """From GGUF, or the older `.dat`. Only ratios matter, so the counts are not read."""
    with path.open("rb") as file:
        is_gguf = file.read(4) == b"GGUF"
    if is_gguf:
        stored = [tensor for file in open_inputs(path)[0] for tensor in file.tensors]
        sums = {
            tensor.name.removesuffix(_SUFFIX): tc.asarray(tensor.read()).astype("float32").numpy()
            for tensor in stored
            if tensor.name.endswith(_SUFFIX)
        }
    else:
        sums = _read_dat(path)
    with blaming(str(path)):
        if not sums:
            raise ValueError("it is no importance matrix; llama-imatrix writes one")
        for name, values in sums.items():
            if not (numpy.isfinite(values).all() and (values >= 0).all()):
                raise ValueError(f"{quoted(name)} holds NaN, infinity or a negative number")
    return sums


def _read_dat(path: Path) -> Sums:
    """A count of entries, each a name, a number of calls and some floats. Empty if it is not."""
    left = path.stat().st_size
    with path.open("rb") as file:

        def take(size: int) -> bytes:
            nonlocal left
            if (left := left - size) < 0:
                raise EOFError
            return file.read(size)

        def count() -> int:
            return int(struct.unpack("<I", take(4))[0])

        sums = {}
        try:
            for _ in range(count()):
                name, _calls = take(count()).decode(), count()
                sums[name] = numpy.frombuffer(take(4 * count()), "<f4")
        except (EOFError, UnicodeDecodeError):
            return {}
    return sums
