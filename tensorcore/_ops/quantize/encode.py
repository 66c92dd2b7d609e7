"""From any real values to codes and scales."""

from functools import lru_cache, partial
from math import prod
from typing import Any, Literal, NamedTuple

import numpy

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans import quantize as plans
from tensorcore._backend.plans.fit import is_fitted, outer_format, plan_fit
from tensorcore._core.array import Array
from tensorcore._core.counters import Counters
from tensorcore._core.encoded import WHOLE_AXIS, BlockView
from tensorcore._core.policy.layer import CHOICES
from tensorcore._core.policy.resolve import policy
from tensorcore._core.views import (
    broadcast_view,
    memory_order,
    normalise_axis,
    permuted,
    split_lanes,
    subview,
)
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_complex
from tensorcore._dtypes.spellings import normalise
from tensorcore._ops.cast.convert import cast_into, copied
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import as_array, operand
from tensorcore._ops.quantize.importance import column_weights
from tensorcore._ops.quantize.layout import (
    CHUNK_VALUES,
    block_length,
    chunks,
    is_transposed,
    restored,
    working_order,
)
from tensorcore._ops.quantize.quantized import QuantizedTensor
from tensorcore._ops.quantize.tiles import tile_chunks
from tensorcore._quant import schemes
from tensorcore._quant.planes import Plane
from tensorcore._quant.ranges import FLOAT32, compute_type, derived_tensor_scale
from tensorcore._quant.schemes import Scheme


@in_default_float_mode
def quantize(
    x: object,
    /,
    scheme: str | Scheme,
    axis: int = -1,
    *,
    rounding: str = "nearest_even",
    overflow: Literal["raise", "saturate"] = "raise",
    importance: object = None,
    covariance: object = None,
    samples: int | None = None,
    rng: Counters | None = None,
) -> QuantizedTensor:
    """The values in a block-scaled format, with blocks along `axis`. The last may be short.

    Zeros stay zeros if a code stands for zero, and finite values come back finite in the format of
    `x`. A block that holds NaN or infinity gets a NaN scale, or a NaN super-scale if its scale is
    quantized.

    Elements round by `rounding`, which is any of a cast's modes, whatever the policy. "stochastic"
    draws from `rng`, or else from the current stream. It takes its scales by the rule "ceil",
    whatever the scheme's, since a value that clips would be biased.

    A value too large for the scale's format raises OverflowError, and a negative value that the
    scheme cannot hold raises ValueError. `overflow="saturate"` clamps both instead.

    `importance` has a number for each index along `axis`, such as the mean square of the input that
    a column of weights multiplies. Whatever the scheme's rule, scales are then searched for the
    least squared error weighted by it.

    `covariance` is `inputs.T @ inputs`, for the inputs that the weights `x` multiply along `axis`.
    Each column's error is then passed on to others that can cancel it in the output, so a value may
    not take its nearest code, nor a zero stay zero. `samples` is the number of those inputs: the
    fewer they are, the less their covariance is trusted. `x` must be finite.
    """
    scheme = schemes.scheme(scheme)
    if scheme.flat_scales:
        raise ValueError(
            "a scheme with flat_scales is only read from bitsandbytes' checkpoints; "
            "quantize to one without, such as nf4"
        )
    if not isinstance(overflow, str) or overflow not in ("raise", "saturate"):
        raise ValueError(f'overflow is "raise" or "saturate" when quantizing, not {overflow!r}')
    if rounding != "nearest_even" or rng is not None:
        rounding = _checked_rounding(rounding, rng, importance)
    source = split_lanes(x if isinstance(x, Array) else _plain_operand(x))
    if is_complex(source.dtype):
        raise TypeError(f"quantize takes real values, not {source.dtype}")
    if source.ndim == 0:
        raise ValueError("blocks run along an axis, and a 0-d tensor has none")
    axis = normalise_axis(axis, source.ndim)
    if covariance is not None:
        if importance is not None or rounding != "nearest_even":
            raise ValueError("covariance takes the place of importance and of rounding; give one")
        from tensorcore._ops.quantize.covariance import Covariance
        from tensorcore._ops.quantize.feedback import with_feedback

        if not isinstance(covariance, Covariance):
            covariance = split_lanes(_plain_operand(covariance))
        plainly = partial(quantize, source, scheme, axis, overflow=overflow)
        result: QuantizedTensor = with_feedback(source, scheme, axis, covariance, samples, plainly)
        return result
    if samples is not None:
        raise ValueError("samples counts the inputs of a covariance, and there is none")
    order = working_order(source, scheme, axis)
    values = permuted(source, order)
    tensor_scale = tensor_scale_for(source, scheme)
    planes = {p.role: _allocate(values, p) for p in scheme.planes if p.follows_axes}
    encoder, weights = _Encoder(scheme, tensor_scale, overflow == "saturate"), None
    if rounding == "stochastic":
        encoder = encoder._replace(scheme=_without_clipping(scheme))
    if importance is not None:
        encoder = encoder._replace(scheme=scheme.replace(scale_rule="search"))
        weights = permuted(_weights(importance, source, axis, encoder.scheme), order)
    if source.size:
        if scheme.block_rows > 1 and values.ndim > 1:
            errors = _fill_tiles(encoder, values, weights, planes)
        else:
            errors = _fill_rows(encoder, values, weights, planes)
        if errors:
            raise _error(errors, source, scheme)
    parts: dict[str, Any] = {role: restored(plane, order) for role, plane in planes.items()}
    if scheme.permuted:
        parts["permutation"] = numpy.arange(source.shape[axis], dtype=numpy.int32)
    q = QuantizedTensor(
        **parts,
        scheme=scheme,
        axis=axis,
        tensor_scale=tensor_scale if scheme.tensor_scale is True else None,
    )
    if rounding == "nearest_even" or source.size == 0:
        return q
    return _rounded_again(q, source, tensor_scale, rounding, rng)


def _rounded_again(
    q: QuantizedTensor, source: Array, tensor_scale: float, rounding: str, rng: Counters | None
) -> QuantizedTensor:
    from tensorcore._ops.quantize.covering import widened_extremes
    from tensorcore._ops.quantize.rounding import round_codes

    # Under a stochastic policy, the steps between would take random bits from the stream.
    with policy(rounding="nearest_even", overflow="native"):
        if rounding == "stochastic" and (q.scheme.zero_point or q.scheme.offset):
            planes = quantize(*widened_extremes(q, source), q.axis, overflow="saturate").planes()
            q = q._with_planes(q.planes() | planes | {"codes": q.codes})
            if q.scheme.tensor_scale is True:
                tensor_scale = to_scalar(planes["tensor_scale"])
        round_codes(q, source, tensor_scale, rounding, rng)
    return q


def _checked_rounding(rounding: object, rng: object, importance: object) -> str:
    name = normalise(rounding) if isinstance(rounding, str) else ""
    if name not in CHOICES["rounding"]:
        names = ", ".join(CHOICES["rounding"])
        raise ValueError(f"rounding must be one of {names}; not {rounding!r:.80}")
    if rng is not None and not isinstance(rng, Counters):
        raise TypeError(f"rng must come from tc.random.default_rng, and {rng!r:.80} does not")
    if name == "stochastic" and importance is not None:
        raise ValueError(
            "importance searches for scales that clip, which would bias stochastic rounding; "
            "give one or the other"
        )
    return name


@lru_cache(256)
def _without_clipping(scheme: Scheme) -> Scheme:
    return scheme.replace(scale_rule="ceil")


def _plain_operand(x: object) -> Array:
    """Python numbers keep every digit, whatever the policy."""
    with policy(
        float_dtype="float64", int_dtype="int64", rounding="nearest_even", overflow="native"
    ):
        array: Array = operand(x)
    return array


def _weights(importance: object, source: Array, axis: int, scheme: Scheme) -> Array:
    """A view with each value's weight, or its root for the kernels that multiply errors by it."""
    weights = column_weights(split_lanes(_plain_operand(importance)), source.shape[axis])
    weights = (weights if is_fitted(scheme) else numpy.sqrt(weights)).astype(numpy.float32)
    along_axis = weights.reshape(len(weights), *[1] * (source.ndim - 1 - axis))
    return broadcast_view(as_array(type(source), along_axis, FLOAT32, source.device), source.shape)


def tensor_scale_for(source: Array, scheme: Scheme) -> float:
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


class _Encoder(NamedTuple):
    scheme: Scheme
    tensor_scale: float
    saturates: bool

    def view(self, planes: dict[str, Any], block: int) -> BlockView:
        super_block = self.scheme.super_block or WHOLE_AXIS
        axis = planes["codes"].ndim - 1
        return BlockView(**planes, axis=axis, block=block, super_block=super_block)

    def fill(
        self, values: Array, weights: Array | None, view: BlockView, retry: bool = True
    ) -> int:
        """Returns the status flags that are errors, and BEYOND_FLOAT32 if there was no `retry`."""
        backend, settings = backend_of(values.device), (self.tensor_scale, self.saturates)
        if is_fitted(self.scheme):
            fit = plan_fit(self.scheme, values.dtype, view.block, *settings, weights is not None)
            return backend.fit(values, view, fit, weights) & fit.errors
        plan = plans.plan_quantize(self.scheme, values.dtype, *settings)
        wanted = plan.errors | (0 if retry else plans.BEYOND_FLOAT32)
        return backend.quantize(values, view, plan, retry, weights) & wanted


def _fill_rows(
    encoder: _Encoder, values: Array, weights: Array | None, planes: dict[str, Array]
) -> int:
    view = encoder.view(planes, block_length(values.shape, encoder.scheme))
    if not is_transposed(values):
        return encoder.fill(values, weights, view)
    if not backend_of(values.device).quantizes_on_host:
        # A retry in float64 must cover the same chunk on every device, to give the same bits.
        flags = encoder.fill(values, weights, view, values.size <= CHUNK_VALUES)
        if not flags & plans.BEYOND_FLOAT32:
            return flags
    flags = 0
    row = None if weights is None else subview(weights, (0,) * (values.ndim - 1))
    for source, chunk in chunks(values, view):
        own = None if row is None else broadcast_view(row, source.shape)
        flags |= encoder.fill(copied(source), own, chunk)
    return flags


def _fill_tiles(
    encoder: _Encoder, values: Array, weights: Array | None, planes: dict[str, Array]
) -> int:
    """Read tile by tile, the values are ordinary blocks. Their codes then move into place."""
    flags = 0
    inputs = {"values": values} | ({} if weights is None else {"weights": weights})
    for targets in tile_chunks(inputs | planes, encoder.scheme):
        source, own = targets.pop("values"), targets.pop("weights", None)
        staged = {
            role: allocate_shaped(type(target), target.dtype, target.shape, target.device, False)
            for role, target in targets.items()
        }
        flags |= encoder.fill(source, own, encoder.view(staged, prod(source.shape[-2:])))
        for role, target in targets.items():
            cast_into(target, staged[role], "nearest_even", "native")
    return flags


def _error(flags: int, source: Array, scheme: Scheme) -> Exception:
    outer = outer_format(scheme)
    if flags & plans.NOT_FINITE:
        return ValueError(
            f"the values hold NaN or infinity, and {outer} has no NaN to mark their blocks"
        )
    if flags & plans.NEGATIVE and scheme.offset:
        return ValueError(
            f"some values are negative, and {outer} offsets are unsigned; use a signed format for "
            'the scales, or clamp them with overflow="saturate"'
        )
    if flags & plans.NEGATIVE and scheme.codebook:
        sign = "negative" if max(scheme.codebook) > 0 else "positive"
        return ValueError(
            f"some values are {sign}, and no value of the codebook is; add offset to the scheme, "
            'or clamp them with overflow="saturate"'
        )
    if flags & plans.NEGATIVE:
        return ValueError(
            f"some values are negative, and {scheme.element} elements are unsigned; add "
            f"{'offset' if scheme.is_affine else 'zero_point'} to the scheme, use a signed "
            'element, or make them zero with overflow="saturate"'
        )
    remedy = "scale the values down" if scheme.is_affine else "add tensor_scale to the scheme"
    return OverflowError(
        f"magnitudes up to {largest_finite(source):.6g} are too large for "
        f"{scheme.element} elements with {outer} scales; use a wider format for the scales, "
        f'{remedy}, or clamp them with overflow="saturate"'
    )
