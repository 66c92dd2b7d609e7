"""The narrowest format of cuBLAS's that holds both factors exactly, by their descriptors."""

from functools import cache
from math import frexp
from typing import NamedTuple

from tensorcore._backend.cuda.matmul import cublas
from tensorcore._backend.cuda.matmul.epilogue import LONGEST_SPAN
from tensorcore._backend.cuda.matmul.operands import (
    BFLOAT16,
    BOOL,
    DEPTH,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    Encoding,
    Factor,
    Portion,
    Product,
    ScalePart,
)
from tensorcore._backend.cuda.runtime.launch import round_up
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, holds, iinfo, is_float

WHOLE = (Portion.WHOLE,)
_HALVES = (Portion.LOW_HALF, Portion.HIGH_HALF)
# The small terms come first, while the sum that they join is small too.
_TF32X3 = (
    (Portion.SMALL, Portion.FINITE_BIG, Portion.BIG),
    (Portion.FINITE_BIG, Portion.SMALL, Portion.BIG),
)


class Arithmetic(NamedTuple):
    carrier: DType
    compute: int
    sums: DType
    span: int = LONGEST_SPAN  # the greatest depth of one sum in `sums`
    chunk: int = LONGEST_SPAN  # and of one call
    # Those of each factor, which are laid end to end along the depth.
    portions: tuple[tuple[Portion, ...], tuple[Portion, ...]] = (WHOLE, WHOLE)
    negated: bool = False
    scales_sums: bool = False  # whether the factors are taken apart by `split_scales`

    def split(self, factor: Factor) -> tuple[Factor, Factor]:
        """What cuBLAS multiplies, and the scales that are then applied to its sums."""
        inner, outer = split_scales(factor) if self.scales_sums else (factor, Factor())
        if self.carrier is not BFLOAT16 or not outer.encoding.is_scaled:
            return inner, outer
        # The other factor may be near float32's limits, and unscaled codes would take the sums past
        # them. So the codes keep their scales' powers of two, which costs no digits.
        power, rest = ScalePart.POWER, ScalePart.SIGNIFICAND
        scales_part = power if outer.encoding.has_scales else ScalePart.WHOLE
        kept = factor.encoding._replace(scales_part=scales_part, multiplier_part=power)
        applied = outer.encoding._replace(scales_part=rest, multiplier_part=rest)
        return factor._replace(encoding=kept), outer._replace(encoding=applied)


@cache
def _extremes(format: DType) -> tuple[int, float, float]:
    """The significant bits, and the least and the greatest magnitude of a finite value but zero."""
    if is_float(format):
        info = finfo(format)
        return info.mantissa_bits + 1, info.smallest_subnormal, info.max
    lowest, highest = (0, 1) if format is BOOL else iinfo(format)[2:]
    return max(highest.bit_length(), 1), 1, max(-lowest, highest)


def has_narrow_range(format: DType) -> bool:
    """Whether its values are within float16's binades, as codes that are scaled late must be."""
    _, least, greatest = _extremes(format)
    return least >= 2**-24 and greatest < 2**17


@cache
def digits_of(encoding: Encoding) -> int:
    """A bound on the significant bits of a value."""
    if encoding.has_zeros or encoding.has_tensor_scale or frexp(encoding.multiplier)[0] != 0.5:
        return 53
    own, scale = _extremes(encoding.codes)[0], _extremes(encoding.scales)[0]
    return own * scale if 1 in (own, scale) else own + scale


@cache
def _holds(carrier: DType, encoding: Encoding) -> bool:
    if not encoding.is_scaled:
        return holds(carrier, encoding.codes)
    digits, least, greatest = _extremes(carrier)
    if digits_of(encoding) > digits:
        return False
    if carrier is BFLOAT16:
        return True  # it has the range of float32, in which the scales are applied
    codes, scales = _extremes(encoding.codes), _extremes(encoding.scales)
    multiplier = encoding.multiplier
    return (
        least <= codes[1] * scales[1] * multiplier and codes[2] * scales[2] * multiplier <= greatest
    )


def split_scales(factor: Factor) -> tuple[Factor, Factor]:
    """The factor less the scales that are the same all along its depth; and those scales."""
    encoding = factor.encoding
    if not encoding.is_scaled:
        return factor, Factor()
    if factor.zeros is None and not factor.varies_in_scale(DEPTH):
        inner = Factor(Encoding(encoding.codes, aligned=encoding.aligned), factor.codes)
        return inner, factor._replace(codes=None)
    if not encoding.has_tensor_scale and frexp(encoding.multiplier)[0] == 0.5:
        return factor, Factor()
    kept = encoding._replace(has_tensor_scale=False, multiplier=1.0)
    outer = encoding._replace(has_scales=False, has_zeros=False)
    return (
        factor._replace(encoding=kept, tensor_scale=None),
        Factor(outer, tensor_scale=factor.tensor_scale),
    )


def _for_integers(left: DType, right: DType) -> Arithmetic:
    peak = int(_extremes(left)[2] * _extremes(right)[2])
    span = min((2**31 - 1) // peak // 128 * 128, 1 << 20)
    first, second = (_HALVES if _extremes(x)[2] > 128 else WHOLE for x in (left, right))
    portions = (tuple(a for a in first for _ in second), second * len(first))
    return Arithmetic(INT8, cublas.INT32, INT32, span, span, portions, len(first) != len(second))


def arithmetic_for(product: Product) -> Arithmetic:
    if product.sums in (INT32, INT64):
        return _for_integers(product.left.encoding.codes, product.right.encoding.codes)
    if product.sums is FLOAT64:
        return Arithmetic(FLOAT64, cublas.FLOAT64, FLOAT64, 1 << 30, 1 << 30)
    if product.precision == "bfloat16":
        return Arithmetic(BFLOAT16, cublas.FLOAT32_SUMS, FLOAT32)
    if product.precision == "allow_tf32":
        return Arithmetic(FLOAT32, cublas.TF32, FLOAT32)
    if product.precision == "tf32":
        # cuBLAS is free to use TF32 or not, and breaks ties the other way, so we do the rounding.
        return Arithmetic(FLOAT32, cublas.TF32, FLOAT32, portions=((Portion.TF32,),) * 2)
    if product.precision == "tf32x3":
        # Tensor cores truncate as they accumulate, so their error grows with the depth, where
        # float32's grows with its root. The sums of separate calls are rounded to nearest.
        chunk = min(max(round_up(product.depth // 8, 128), 128), 512)
        return Arithmetic(FLOAT32, cublas.TF32, FLOAT32, chunk=chunk, portions=_TF32X3)
    left, right = split_scales(product.left)[0], split_scales(product.right)[0]
    for carrier in (BFLOAT16, FLOAT16) if product.result is BFLOAT16 else (FLOAT16, BFLOAT16):
        if _holds(carrier, left.encoding) and _holds(carrier, right.encoding):
            return Arithmetic(carrier, cublas.FLOAT32_SUMS, FLOAT32, scales_sums=True)
    return Arithmetic(FLOAT32, cublas.STRICT_FLOAT32, FLOAT32)
