"""From any real values to codes and scales."""

from functools import lru_cache
from math import frexp
from typing import Any, Literal

from tensorcore._backend.cpu.quantize import encode as blocks
from tensorcore._core.array import Array
from tensorcore._core.policy.resolve import policy
from tensorcore._core.policy.snapshot import current_policy
from tensorcore._core.views import memory_order, normalise_axis, permuted, split_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import finfo, is_complex
from tensorcore._ops.devices import allocate_shaped, on_gpu
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.quantize import parameters as recipes
from tensorcore._ops.quantize.layout import (
    SLAB_VALUES,
    Parts,
    block_length,
    restored,
    scales_shape,
    slabs,
    takes_slabs,
    working_order,
)
from tensorcore._ops.quantize.quantized import QuantizedTensor
from tensorcore._quant import schemes
from tensorcore._quant.schemes import Scheme


@in_default_float_mode
def quantize(
    x: object,
    /,
    scheme: str | Scheme,
    axis: int = -1,
    *,
    overflow: Literal["raise", "saturate"] = "raise",
) -> QuantizedTensor:
    """The values in a block-scaled format, with blocks along `axis`. The last may be short.

    Elements round to nearest even, whatever the policy. Zeros stay zeros, and finite values come
    back finite in the format of `x`. A block that holds NaN or infinity gets a NaN scale.

    A value too large for the scale's format raises OverflowError, and a negative value that the
    scheme cannot hold raises ValueError. `overflow="saturate"` clamps both instead.
    """
    scheme = schemes.scheme(scheme)
    if not isinstance(overflow, str) or overflow not in ("raise", "saturate"):
        raise ValueError(f'overflow is "raise" or "saturate" when quantizing, not {overflow!r}')
    source = split_lanes(x if isinstance(x, Array) else _plain_operand(x))
    if is_complex(source.dtype):
        raise TypeError(f"quantize takes real values, not {source.dtype}")
    if source.ndim == 0:
        raise ValueError("blocks run along an axis, and a 0-d tensor has none")
    axis = normalise_axis(axis, source.ndim)
    threads = current_policy(source.device).threads
    order = working_order(source, scheme, axis)
    parts = _allocate(permuted(source, order), scheme)
    factor = _tensor_scale(source, scheme, threads)
    if source.size:
        lanes = recipes.encoding_lanes(scheme, source.dtype, factor)
        if on_gpu(source.device):
            waits = bool(_possible_errors(scheme, source.dtype, factor, overflow))
            findings = _fill_on_gpu(parts, scheme, factor, lanes, waits)
        else:
            findings = 0
            for slab in slabs(parts, "values"):
                findings |= _fill(slab, scheme, factor, lanes, threads)
        if errors := findings and findings & _possible_errors(
            scheme, source.dtype, factor, overflow
        ):
            raise _error(errors, source, scheme, threads)
    return QuantizedTensor(
        restored(parts.codes, order),
        restored(parts.scales, order),
        scheme,
        axis,
        None if parts.zero_points is None else restored(parts.zero_points, order),
        factor if scheme.tensor_scale is True else None,
    )


def _plain_operand(x: object) -> Array:
    """Python numbers keep every digit, whatever the policy."""
    with policy(
        float_dtype="float64", int_dtype="int64", rounding="nearest_even", overflow="native"
    ):
        array: Array = operand(x)
    return array


def _tensor_scale(source: Array, scheme: Scheme, threads: int) -> float:
    if scheme.tensor_scale is not True or source.size == 0:
        return float(scheme.tensor_scale or 1)
    return recipes.derived_tensor_scale(scheme, _largest_finite(source, threads))


def _largest_finite(source: Array, threads: int) -> float:
    in_order = permuted(source, memory_order(source))
    lanes = recipes.lanes_for(source.dtype)
    if on_gpu(source.device):
        from tensorcore._backend.cuda.quantize import encode as gpu

        return gpu.largest_finite(in_order, lanes)
    return blocks.largest_finite(in_order, lanes, threads)


def _allocate(values: Array, scheme: Scheme) -> Parts:
    def new(format: DType, shape: tuple[int, ...]) -> Array:
        # With no values, a "tensor" block still has a scale that nothing would write.
        return allocate_shaped(type(values), format, shape, values.device, values.size == 0)

    shape = scales_shape(values.shape, scheme, values.ndim - 1)
    points = new(recipes.zero_point_format(scheme.element), shape) if scheme.zero_point else None
    return Parts(values, new(scheme.element, values.shape), new(scheme.scale, shape), points)


def _fill(parts: Parts, scheme: Scheme, factor: float, lanes: DType, threads: int) -> int:
    """Gives the findings."""
    recipe = recipes.recipe(scheme, parts.values.dtype, factor, lanes)
    block, rules = block_length(parts.values.shape, scheme), recipes.scale_rules(scheme, lanes)
    findings = blocks.quantize_blocks(*parts, block, lanes, recipe, rules, threads)
    if findings & blocks.BEYOND_FLOAT32:
        return _fill(parts, scheme, factor, recipes.FLOAT64, threads)
    return findings


@lru_cache(256)
def _possible_errors(scheme: Scheme, source: DType, factor: float, overflow: str) -> int:
    """The findings that would be errors. Where there can be none, the host need not wait."""
    errors = 0 if finfo(scheme.scale).has_nan else blocks.NOT_FINITE
    if overflow == "raise":
        errors |= blocks.NEGATIVE * recipes.may_lose_sign(scheme, source)
        errors |= blocks.SCALE_OVERFLOW * recipes.may_overflow_scale(scheme, source, factor)
    return errors


def _error(findings: int, source: Array, scheme: Scheme, threads: int) -> Exception:
    if findings & blocks.NOT_FINITE:
        return ValueError(
            f"the values hold NaN or infinity, and {scheme.scale} has no NaN to mark their blocks"
        )
    if findings & blocks.NEGATIVE:
        return ValueError(
            f"some values are negative, and {scheme.element} elements are unsigned; add zero_point "
            'to the scheme, use a signed element, or make them zero with overflow="saturate"'
        )
    return OverflowError(
        f"magnitudes up to {_largest_finite(source, threads):.6g} are too large for "
        f"{scheme.element} elements with {scheme.scale} scales; use a wider format for the scales, "
        'add tensor_scale to the scheme, or clamp them with overflow="saturate"'
    )


@lru_cache(256)
def _gpu_attempt(scheme: Scheme, source: DType, factor: float, lanes: DType) -> Any:
    from tensorcore._backend.cuda.quantize import encode as gpu

    recipe, rules = (
        recipes.recipe(scheme, source, factor, lanes),
        recipes.scale_rules(scheme, lanes),
    )
    return gpu.Attempt(lanes, recipe, rules, scheme.tensor_scale is True or frexp(factor)[0] != 0.5)


def _fill_on_gpu(parts: Parts, scheme: Scheme, factor: float, lanes: DType, waits: bool) -> int:
    """Gives the findings if it `waits` for them."""
    from tensorcore._backend.cuda.quantize import encode as gpu

    values = parts.values
    retries = lanes is recipes.FLOAT32 and recipes.may_pass_float32(values.dtype)
    # The CPU starts again in float64 a slab at a time, and the bits must be the same.
    by_slabs = retries and values.size > SLAB_VALUES and takes_slabs(values)
    all_lanes = [lanes, recipes.FLOAT64] if retries and not by_slabs else [lanes]
    attempts = [_gpu_attempt(scheme, values.dtype, factor, each) for each in all_lanes]
    block, order = block_length(values.shape, scheme), gpu.SumOrder(*blocks.SUM_ORDER)
    report = gpu.quantize_blocks(*parts, block, attempts, order)
    findings, retried = gpu.read_findings(report) if waits or by_slabs else (0, 0)
    if not findings & blocks.BEYOND_FLOAT32:
        return findings
    if by_slabs:
        for slab in slabs(parts, "values"):
            retried |= _fill_on_gpu(slab, scheme, factor, lanes, waits)
    return retried
