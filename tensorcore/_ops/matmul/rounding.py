"""A scheme as a product's precision: its operands are quantized first."""

from collections.abc import Iterator
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.policy.resolve import cast_modes, precision_scheme
from tensorcore._core.views import subview
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_complex
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.matmul.permutations import Multiply, Operand
from tensorcore._ops.quantize.encode import quantize, tensor_scale_for
from tensorcore._ops.quantize.planes import ALL
from tensorcore._quant.schemes import Scheme


def quantized(x: Array, scheme: Scheme, axis: int) -> Encoded:
    """By the policy's rounding. Only its "saturate" lets values out of the scheme's range pass."""
    if is_complex(x.dtype):
        raise TypeError(
            f"the precision {scheme} is for real operands, not {x.dtype}; "
            'pass precision="float32" to this product'
        )
    rounding, overflow = cast_modes(x.device)
    saturates = overflow == "saturate"
    return quantize(
        x, scheme, axis, rounding=rounding, overflow="saturate" if saturates else "raise"
    )


def fill_in_parts(
    out: Array, lhs: Operand, rhs: Operand, scheme: Scheme, most: int, multiply: Multiply
) -> None:
    """Quantizes up to `most` values of each plain operand at a time.

    The inner loop's operand is quantized again for each part of the outer's, unless it fits whole.
    """
    lhs_scheme, rhs_scheme = _for_parts(scheme, lhs.values), _for_parts(scheme, rhs.values)
    if rhs.values.size <= most:
        rhs = _as_quantized(rhs, rhs_scheme)
    for rows, a, whole_b in _parts(out, lhs, rhs, scheme.block_rows, most):
        quantized_a = _as_quantized(a, lhs_scheme)
        for part, b, own_a in _parts(rows, whole_b, quantized_a, scheme.block_rows, most):
            multiply(part, own_a.values, _as_quantized(b, rhs_scheme).values)


@in_default_float_mode
def _for_parts(scheme: Scheme, x: Any) -> Scheme:
    """With the tensor scale that the whole of `x` would get."""
    if scheme.tensor_scale is True and isinstance(x, Array) and not is_complex(x.dtype):
        return scheme.replace(tensor_scale=tensor_scale_for(x, scheme))
    return scheme


def _as_quantized(x: Operand, scheme: Scheme) -> Operand:
    if isinstance(x.values, Array):
        return x._replace(values=quantized(x.values, scheme, x.k_axis))
    return x


def _parts(
    out: Array, own: Operand, other: Operand, tile_rows: int, most: int
) -> Iterator[tuple[Array, Operand, Operand]]:
    """Halves the longest axis of a plain `own`, but never K, until it has at most `most` values."""
    axes = [i for i, n in enumerate(out.shape) if own.varies_along(i) and n > tile_rows]
    if not (axes and isinstance(own.values, Array) and own.values.size > most):
        yield out, own, other
        return
    axis = max(axes, key=out.shape.__getitem__)
    middle = -(-out.shape[axis] // (2 * tile_rows)) * tile_rows
    for span in slice(middle), slice(middle, None):
        part = subview(out, (*(ALL,) * axis, span))
        yield from _parts(part, own.part(axis, span), other.part(axis, span), tile_rows, most)


def matmul_keeping(a: Any, b: Any, keeps: tuple[bool, bool], **options: Any) -> Any:
    """`matmul` of matrices, in which no scheme applies to the operands that `keeps` marks."""
    scheme = precision_scheme(a.device, options["precision"], options["allow_tf32"])
    is_plain = [isinstance(x, Array) for x in (a, b)]
    if scheme is None or not any(map(all, zip(keeps, is_plain, strict=True))):
        return matmul(a, b, **options)
    if is_plain[0] and not keeps[0]:
        a = quantized(a, scheme, a.ndim - 1)
    if is_plain[1] and not keeps[1]:
        b = quantized(b, scheme, b.ndim - 2)
    options["precision"] = "float32"
    return matmul(a, b, **options)
