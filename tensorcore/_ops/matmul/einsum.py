"""Einstein summation, as a sequence of matrix products."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import combinations
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorcore._core.encoded import Encoded
from tensorcore._core.views import permuted
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_bool, is_complex, is_float
from tensorcore._dtypes.promotion import promote
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast.convert import reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import device_among, get_tensor_class, operand
from tensorcore._ops.manipulation.matrices import diagonal
from tensorcore._ops.manipulation.shapes import ALL, moveaxis
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.matmul.rounding import matmul_keeping
from tensorcore._ops.quantize.manipulation import as_matrix
from tensorcore._ops.reduce import functions as reductions

if TYPE_CHECKING:
    from tensorcore import Scheme, Tensor

# A letter; or for an axis under "...", its place counted from the last of them.
Label = str | int


class Operand(NamedTuple):
    values: Any  # a tensor, plain or quantized
    labels: list[Label]
    is_quantized: bool = False  # as it was given, even if rearranging it has decoded it


def einsum(
    subscripts: str,
    /,
    *operands: object,
    dtype: object = None,
    precision: str | Scheme | None = None,
    allow_tf32: bool | None = None,
) -> Tensor:
    """The sums of products that NumPy's subscripts describe, such as `"bik,bjk->bij"`.

    Operands are multiplied in pairs by `matmul`, whose formats and keywords apply. Intermediate
    results stay in float32 or wider. A lone operand gives a view, or else what `sum` gives.
    """
    device = device_among(operands)
    arrays = [x if isinstance(x, Encoded) else operand(x, device) for x in operands]
    inputs, output = _parse(subscripts, [x.ndim for x in arrays])
    pending = list(map(Operand, arrays, inputs, [isinstance(x, Encoded) for x in arrays]))
    lengths = _lengths(pending)
    pending = [_with_distinct_labels(x, lengths) for x in pending]
    if len(pending) == 1:
        return _arranged(_summed(pending[0], output, dtype, always=dtype is not None), output)

    result = _result_format(arrays, dtype)
    wide = _intermediate_format(result, arrays)

    def needed_after(*done: int) -> set[Label]:
        return {*output, *(k for at, x in enumerate(pending) if at not in done for k in x.labels)}

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        """The size of the pair's result, then the number of its products."""
        labels = {*pending[pair[0]].labels, *pending[pair[1]].labels}
        kept = labels & needed_after(*pair)
        return prod(map(lengths.__getitem__, kept)), prod(map(lengths.__getitem__, labels))

    pending = [_summed(x, needed_after(at), wide) for at, x in enumerate(pending)]
    while len(pending) > 1:
        first, second = min(combinations(range(len(pending)), 2), key=cost)
        format = result if len(pending) == 2 else wide
        options = {"dtype": format, "precision": precision, "allow_tf32": allow_tf32}
        kept = needed_after(first, second)
        pending[first] = _product(pending[first], pending.pop(second), kept, lengths, options)
    return _arranged(pending[0], output)


def _parse(subscripts: str, ndims: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and of the result's."""
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum takes its subscripts as a string, not {type(subscripts).__name__}")
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ndims):
        raise ValueError(f"{subscripts!r} describes {len(terms)} operands, not {len(ndims)}")
    for term in (*terms, right):
        if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
            raise ValueError(f"a term of einsum has letters and at most one '...', unlike {term!r}")

    def labels_of(term: str, unnamed: int) -> list[Label]:
        before, dots, after = term.partition("...")
        return [*before, *range(-unnamed if dots else 0, 0), *after]

    unnamed = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims, strict=True)]
    inputs = list(map(labels_of, terms, unnamed))
    for term, labels, ndim in zip(terms, inputs, ndims, strict=True):
        if len(labels) != ndim:
            raise ValueError(f"the subscripts {term!r} do not fit an operand with {ndim} axes")
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    if max(unnamed) and "..." not in right:
        raise ValueError(f"the result of {subscripts!r} needs '...' for the axes with no letter")
    for letter in filter(str.isalpha, right):
        if letter not in counts or right.count(letter) > 1:
            raise ValueError(
                f"{letter!r} is repeated in the result of {subscripts!r}, or only there"
            )
    return inputs, labels_of(right, max(unnamed))


def _lengths(operands: Sequence[Operand]) -> dict[Label, int]:
    """Each label's length. One of 1 broadcasts between operands."""
    lengths: dict[Label, int] = {}
    for x in operands:
        own: dict[Label, int] = {}
        for label, length in zip(x.labels, x.values.shape, strict=True):
            known = own.get(label, lengths.get(label, 1))
            if known != length and (label in own or 1 not in (known, length)):
                name = repr(label) if isinstance(label, str) else "an axis under '...'"
                raise ValueError(f"in einsum, {name} has the lengths {known} and {length}")
            own[label] = length
            lengths[label] = lengths.get(label, 1) if length == 1 else length
    return lengths


def _with_distinct_labels(x: Operand, lengths: dict[Label, int]) -> Operand:
    """Drops the axes that broadcast, and takes the diagonal where a label repeats."""
    values, labels = x.values, x.labels
    is_full = [lengths[label] == n for label, n in zip(labels, values.shape, strict=True)]
    if not all(is_full):
        values = values[tuple(ALL if full else 0 for full in is_full)]
        labels = [label for label, full in zip(labels, is_full, strict=True) if full]
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        values = diagonal(moveaxis(values, pair, (-2, -1)))
        labels = [*(label for axis, label in enumerate(labels) if axis not in pair), repeated[0]]
    return Operand(values, labels, x.is_quantized)


def _result_format(arrays: Sequence[Any], asked: object) -> DType:
    """That of matmul. The widest operands go first, so that their order does not matter."""

    def product_format(a: DType, b: DType, dtype: object = None) -> DType:
        x, y = (allocate_shaped(get_tensor_class(), f, (0, 0), arrays[0].device) for f in (a, b))
        return matmul(x, y, dtype=dtype).dtype

    def rank(format: DType) -> tuple[bool, int]:
        return is_float(format) or is_complex(format), format.bits

    # A quantized operand counts as a narrow float does.
    formats = [as_dtype("float8_e5m2") if isinstance(x, Encoded) else x.dtype for x in arrays]
    *others, last = sorted(formats, key=rank, reverse=True)
    return product_format(reduce(product_format, others), last, asked)


def _intermediate_format(result: DType, arrays: Sequence[Any]) -> DType:
    if is_bool(result):
        return result.scalar
    if not (is_float(result) or is_complex(result)):
        return result.scalar if result.bits == 64 else as_dtype("int64")
    plain = [x.dtype.scalar for x in arrays if not isinstance(x, Encoded)]
    return reduce(promote, plain, promote(result.scalar, as_dtype("float32")))


def _summed(x: Operand, kept: Collection[Label], dtype: object, always: bool = False) -> Operand:
    axes = tuple(axis for axis, label in enumerate(x.labels) if label not in kept)
    if not axes and not always:
        return x
    total = reductions.sum(x.values, axis=axes, dtype=dtype)
    return Operand(total, [label for label in x.labels if label in kept], x.is_quantized)


def _product(
    a: Operand, b: Operand, kept: set[Label], lengths: dict[Label, int], options: dict[str, Any]
) -> Operand:
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = [k for k in shared if k in kept], [k for k in shared if k not in kept]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    lhs, rhs = _as_matrices(a, batch, rows, summed), _as_matrices(b, batch, columns, summed)
    labels = [*batch, *rows, *columns]
    keeps = (a.is_quantized or not summed, b.is_quantized or not summed)
    product = matmul_keeping(lhs, rhs.mT, keeps, **options)
    return Operand(reshape(product, [lengths[k] for k in labels]), labels)


def _as_matrices(x: Operand, *groups: list[Label]) -> Any:
    """The batch's axes, then one for each of the other two groups."""
    batch, rows, columns = ([x.labels.index(label) for label in group] for group in groups)
    values, shape = x.values, x.values.shape
    if isinstance(values, Encoded):
        if not batch:
            return as_matrix(values, rows, columns)
        if len(rows) == len(columns) == 1:
            return x.values._permuted([*batch, *rows, *columns])
    merged = [prod(shape[axis] for axis in group) for group in (rows, columns)]
    ordered = permuted(operand(values), (*batch, *rows, *columns))
    return reshape(ordered, (*(shape[axis] for axis in batch), *merged))


def _arranged(x: Operand, labels: Sequence[Label]) -> Tensor:
    return permuted(operand(x.values), [x.labels.index(label) for label in labels])
