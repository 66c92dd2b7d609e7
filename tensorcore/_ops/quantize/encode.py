"""From any real values to codes and scales."""

from typing import Any, Literal

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans import quantize as plans
from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView
from tensorcore._core.policy.resolve import policy
from tensorcore._core.views import memory_order, normalise_axis, permuted, split_lanes
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_complex
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.quantize.layout import (
    CHUNK_VALUES,
    block_length,
    chunks,
    is_transposed,
    restored,
    working_order,
)
from tensorcore._ops.quantize.quantized import QuantizedTensor
from tensorcore._quant import schemes
from tensorcore._quant.planes import Plane
from tensorcore._quant.ranges import compute_type, derived_tensor_scale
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
    if not scheme.is_simple:
        raise NotImplementedError(f"there is no encoder for {scheme}")
    if not isinstance(overflow, str) or overflow not in ("raise", "saturate"):
        raise ValueError(f'overflow is "raise" or "saturate" when quantizing, not {overflow!r}')
    source = split_lanes(x if isinstance(x, Array) else _plain_operand(x))
    if is_complex(source.dtype):
        raise TypeError(f"quantize takes real values, not {source.dtype}")
    if source.ndim == 0:
        raise ValueError("blocks run along an axis, and a 0-d tensor has none")
    axis = normalise_axis(axis, source.ndim)
    order = working_order(source, scheme, axis)
    values = permuted(source, order)
    tensor_scale = _tensor_scale(source, scheme)
    planes: dict[str, Any] = {p.role: _allocate(values, p) for p in scheme.planes if p.block}
    if source.size:
        plan = plans.plan_quantize(scheme, source.dtype, tensor_scale, overflow == "saturate")
        view = BlockView(**planes, axis=values.ndim - 1, block=block_length(values.shape, scheme))
        if errors := _fill(values, view, plan) & plan.errors:
            raise _error(errors, source, scheme)
    return QuantizedTensor(
        **{role: restored(plane, order) for role, plane in planes.items()},
        scheme=scheme,
        axis=axis,
        tensor_scale=tensor_scale if scheme.tensor_scale is True else None,
    )


def _plain_operand(x: object) -> Array:
    """Python numbers keep every digit, whatever the policy."""
    with policy(
        float_dtype="float64", int_dtype="int64", rounding="nearest_even", overflow="native"
    ):
        array: Array = operand(x)
    return array


def _tensor_scale(source: Array, scheme: Scheme) -> float:
    if scheme.tensor_scale is not True or source.size == 0:
        return float(scheme.tensor_scale or 1)
    return derived_tensor_scale(scheme, largest_finite(source))


def largest_finite(source: Array) -> float:
    """The largest finite magnitude in an array that is not empty."""
    in_order = permuted(source, memory_order(source))
    return backend_of(source.device).largest_finite(in_order, compute_type(source.dtype))


def _allocate(values: Array, plane: Plane) -> Array:
    # With no values, a "tensor" block still has a scale that nothing would write.
    shape = plane.shape(values.shape, values.ndim - 1)
    return allocate_shaped(type(values), plane.dtype, shape, values.device, values.size == 0)


def _fill(values: Array, view: BlockView, plan: plans.QuantizePlan) -> int:
    """Returns the status flags."""
    backend = backend_of(values.device)
    if not is_transposed(values):
        return backend.quantize(values, view, plan, True)
    if not backend.quantizes_on_host:
        # A retry in float64 must cover the same chunk on every device, to give the same bits.
        flags = backend.quantize(values, view, plan, values.size <= CHUNK_VALUES)
        if not flags & plans.BEYOND_FLOAT32:
            return flags
    flags = 0
    for source, chunk in chunks(values, view):
        flags |= backend.quantize(copied(source), chunk, plan, True)
    return flags


def _error(flags: int, source: Array, scheme: Scheme) -> Exception:
    if flags & plans.NOT_FINITE:
        return ValueError(
            f"the values hold NaN or infinity, and {scheme.scale} has no NaN to mark their blocks"
        )
    if flags & plans.NEGATIVE:
        return ValueError(
            f"some values are negative, and {scheme.element} elements are unsigned; add zero_point "
            'to the scheme, use a signed element, or make them zero with overflow="saturate"'
        )
    return OverflowError(
        f"magnitudes up to {largest_finite(source):.6g} are too large for "
        f"{scheme.element} elements with {scheme.scale} scales; use a wider format for the scales, "
        'add tensor_scale to the scheme, or clamp them with overflow="saturate"'
    )
