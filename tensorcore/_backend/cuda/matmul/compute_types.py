"""Chooses the narrowest of cuBLAS's types that holds both operands exactly, by their formats."""

from functools import cache
from math import frexp
from typing import NamedTuple

from tensorcore._backend.cuda.matmul import cublas
from tensorcore._backend.cuda.matmul.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
)
from tensorcore._backend.cuda.matmul.epilogue import MAX_K_SPLIT
from tensorcore._backend.cuda.matmul.operands import (
    K_AXIS,
    Encoding,
    Operand,
    OperandRounding,
    Problem,
    ScalePart,
)
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, holds, iinfo, is_float

UNROUNDED = (OperandRounding.UNROUNDED,)
_HALVES = (OperandRounding.LOW_HALF, OperandRounding.HIGH_HALF)


class Arithmetic(NamedTuple):
    compute_type: DType
    cublas_type: int
    accumulator: DType
    k_split: int = MAX_K_SPLIT  # the greatest K of one sum in the accumulator
    # Each operand is packed once for each of its roundings, end to end along K.
    roundings: tuple[tuple[OperandRounding, ...], tuple[OperandRounding, ...]] = (
        UNROUNDED,
        UNROUNDED,
    )
    negated: bool = False
    scales_sums: bool = False  # whether `split_scales` moves scales to the epilogue

    def split(self, operand: Operand) -> tuple[Operand, Operand]:
        """What cuBLAS multiplies, and the scales that are then applied to its sums."""
        inner, outer = split_scales(operand) if self.scales_sums else (operand, Operand())
        if self.compute_type is not BFLOAT16 or not outer.encoding.is_scaled:
            return inner, outer
        # The other operand may be near float32's limits, and unscaled codes would overflow the
        # sums. So the codes keep their scales' powers of two, which is exact.
        power, rest = ScalePart.POWER, ScalePart.SIGNIFICAND
        scales_part = power if outer.encoding.has_scales else ScalePart.WHOLE
        kept = operand.encoding._replace(scales_part=scales_part, multiplier_part=power)
        applied = outer.encoding._replace(scales_part=rest, multiplier_part=rest)
        return operand._replace(encoding=kept), outer._replace(encoding=applied)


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
    if encoding.is_affine:
        return 24
    if encoding.has_zeros or encoding.has_tensor_scale or frexp(encoding.multiplier)[0] != 0.5:
        return 53
    own, scale = _extremes(encoding.codes)[0], _extremes(encoding.scales)[0]
    return own * scale if 1 in (own, scale) else own + scale


@cache
def _holds(compute_type: DType, encoding: Encoding) -> bool:
    if not encoding.is_scaled:
        return holds(compute_type, encoding.codes)
    digits, least, greatest = _extremes(compute_type)
    if digits_of(encoding) > digits:
        return False
    if compute_type is BFLOAT16:
        return True  # it has the range of float32, in which the scales are applied
    codes, scales = _extremes(encoding.codes), _extremes(encoding.scales)
    multiplier = encoding.multiplier
    return (
        least <= codes[1] * scales[1] * multiplier and codes[2] * scales[2] * multiplier <= greatest
    )


def split_scales(operand: Operand) -> tuple[Operand, Operand]:
    """The operand without the scales that are constant along K; and those scales."""
    encoding = operand.encoding
    if not encoding.is_scaled or encoding.is_affine:
        return operand, Operand()
    if operand.zeros is None and not operand.varies_in_scale(K_AXIS):
        inner = Operand(Encoding(encoding.codes, aligned=encoding.aligned), operand.codes)
        return inner, operand._replace(codes=None)
    if not encoding.has_tensor_scale and frexp(encoding.multiplier)[0] == 0.5:
        return operand, Operand()
    kept = encoding._replace(has_tensor_scale=False, multiplier=1.0)
    outer = encoding._replace(has_scales=False, has_zeros=False)
    return (
        operand._replace(encoding=kept, tensor_scale=None),
        Operand(outer, tensor_scale=operand.tensor_scale),
    )


def _for_integers(lhs: DType, rhs: DType) -> Arithmetic:
    peak = int(_extremes(lhs)[2] * _extremes(rhs)[2])
    k_split = min((2**31 - 1) // peak // 128 * 128, 1 << 20)
    first, second = (_HALVES if _extremes(x)[2] > 128 else UNROUNDED for x in (lhs, rhs))
    roundings = (tuple(a for a in first for _ in second), second * len(first))
    return Arithmetic(INT8, cublas.INT32, INT32, k_split, roundings, len(first) != len(second))


def arithmetic_for(problem: Problem) -> Arithmetic:
    if problem.accumulator in (INT32, INT64):
        return _for_integers(problem.lhs.encoding.codes, problem.rhs.encoding.codes)
    if problem.accumulator is FLOAT64:
        return Arithmetic(FLOAT64, cublas.FLOAT64, FLOAT64, 1 << 30)
    if problem.precision == "bfloat16":
        return Arithmetic(BFLOAT16, cublas.FLOAT32_SUMS, FLOAT32)
    if problem.precision == "allow_tf32":
        return Arithmetic(FLOAT32, cublas.TF32, FLOAT32)
    lhs, rhs = split_scales(problem.lhs)[0], split_scales(problem.rhs)[0]
    for compute_type in (BFLOAT16, FLOAT16) if problem.result is BFLOAT16 else (FLOAT16, BFLOAT16):
        if _holds(compute_type, lhs.encoding) and _holds(compute_type, rhs.encoding):
            return Arithmetic(compute_type, cublas.FLOAT32_SUMS, FLOAT32, scales_sums=True)
    return Arithmetic(FLOAT32, cublas.STRICT_FLOAT32, FLOAT32)
