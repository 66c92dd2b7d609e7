"""The format that an index keeps its rows in, and their copying and joining.

Opening and searching an index need neither the quantizer nor `concat`, so those load on first use.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from tensorcore._core.array import Array
from tensorcore._dtypes import registry
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex
from tensorcore._dtypes.spellings import normalise
from tensorcore._ops.cast.convert import astype, converted, copied
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.knn.operands import FLOAT64, format_of
from tensorcore._quant.schemes import Scheme, means_scheme, scheme

Storage = DType | Scheme | None
# A segment's overhead is about this, so smaller rows gain by joining even with float64 scales.
FOLDED_BYTES = 1 << 13


def as_storage(given: object) -> Storage:
    if isinstance(given, Scheme) and given.flat_scales:
        raise ValueError(
            "nothing is quantized to a scheme with flat_scales, so it cannot be the storage; "
            "leave out storage= to keep such rows as they are, or name one without, such as nf4"
        )
    if given is None or isinstance(given, Scheme):
        return given
    if isinstance(given, str) and (":" in given or means_scheme(normalise(given))):
        return scheme(given)
    format = registry.dtype(given)
    if is_complex(format):
        raise TypeError(f"storage must be a real format or a scheme, not {format}")
    return format.scalar


def stored(rows: Any, storage: Storage) -> Any:
    """The rows in that format; themselves, if they are. Values that do not fit raise."""
    is_plain = isinstance(rows, Array)
    if storage is None:
        return rows
    if isinstance(storage, Scheme):
        is_ready = not is_plain and (rows.scheme, rows.axis) == (storage, 1)
        return rows if is_ready else _quantized(rows, storage)
    if is_plain and rows.dtype is storage:
        return rows
    values = rows if is_plain else rows.dequantize("float64" if storage.bits > 32 else "float32")
    return astype(values, storage, "nearest_even", "raise", None, False, None)


def _quantized(rows: Any, storage: Scheme) -> Any:
    """NaN or infinity makes its whole block NaN, which must not cost other rows their values."""
    from tensorcore._ops.quantize.encode import quantize
    from tensorcore._ops.reduce import functions as reductions

    result = quantize(rows, storage)
    if rows.shape[0] > 1 and (storage.block == "tensor" or storage.block_rows > 1):
        for role, plane in result.planes().items():
            if role != "codes" and math.isnan(to_scalar(reductions.sum(converted(plane, FLOAT64)))):
                raise ValueError(
                    f"the rows hold NaN or infinity, which {storage} would spread to the rows "
                    "that share their scale; leave those out, or use a scheme with blocks in a row"
                )
    return result


def owned(rows: Any, copy: Callable[[Any], Array] = copied) -> Any:
    """Rows that share no memory with these. `copy` is applied to each plane."""
    return copy(rows) if isinstance(rows, Array) else rows.map_planes(copy)


def taken(rows: Any, positions: Any) -> Any:
    return rows[positions] if format_of(rows) is not None else rows.take(positions)


def joined(parts: Sequence[Any]) -> Any:
    """One matrix of the same values, in about their own size; or None, if there is none."""
    from tensorcore._ops.manipulation.assembly import concat
    from tensorcore._ops.quantize.manipulation import can_concat_rows

    if any(isinstance(part, Array) for part in parts):
        return concat(parts) if len(set(map(format_of, parts))) == 1 else None
    if any(part.axis == 0 for part in parts):
        return None
    for each in (parts, map(_loosened, parts)):
        ready = list(each)
        if all(can_concat_rows(*pair) for pair in pairwise(ready)):
            return ready[0].concat(ready)
    return None


def _loosened(q: Any) -> Any:
    """The same values, with no scale that rows share, where that costs little."""
    from tensorcore._ops.quantize.regrouping import fold_tensor_scale, without_tiles

    q = without_tiles(q)
    return fold_tensor_scale(q) if q.nbytes <= FOLDED_BYTES else q
