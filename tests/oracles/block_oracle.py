"""Block scaling in plain NumPy, from the written rules."""

import numpy as np
from oracle import is_integer, round_to, values_of

import tensorcore as tc


def normal(shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def limits(dtype):
    return tc.iinfo(dtype) if is_integer(dtype) else tc.finfo(dtype)


def per_block(ufunc, x, scheme, axis=-1):
    """One reduction for each block, in the shape of the scales."""
    if scheme.block == "tensor":
        return ufunc.reduce(x, None, keepdims=True)
    length = x.shape[axis]
    starts = np.arange(0, length, length if scheme.block == "row" else scheme.block)
    return ufunc.reduceat(x, starts, axis)


def spread(values, shape, scheme, axis=-1):
    """Each block's entry, at all of its places."""
    if isinstance(scheme.block, str):
        return np.broadcast_to(values, shape)
    return np.take(values, np.arange(shape[axis]) // scheme.block, axis)


def exact_values(q):
    """What the fields stand for, in float64."""
    codes = values_of(q.codes).astype(np.float64)
    if q.zero_points is not None:
        codes = codes - spread(values_of(q.zero_points), q.shape, q.scheme, q.axis)
    factor = 1 if q.tensor_scale is None else values_of(q.tensor_scale)
    with np.errstate(all="ignore"):
        return codes * spread(values_of(q.scales), q.shape, q.scheme, q.axis) * factor


def reference(x, scheme, axis=-1):
    """Saturated codes and scales for finite values, with no zero point or derived tensor scale."""
    x = np.asarray(x, np.float64)
    top, info = limits(scheme.element).max, tc.finfo(scheme.scale)
    factor = scheme.tensor_scale or 1
    held = np.abs(x) if limits(scheme.element).min < 0 else np.maximum(x, 0)
    largest = per_block(np.maximum, held, scheme, axis) / factor
    if info.mantissa_bits:
        rounding = "up" if scheme.scale_rule == "ceil" else "nearest_even"
        scales = largest / top
        if info.bits < 64:
            rounded, up = (
                round_to(scales, scheme.scale, how, "saturate") for how in (rounding, "up")
            )
            scales = np.where(scales < info.smallest_normal, up, rounded)
    else:
        if scheme.scale_rule == "even":
            step = top - round_to(top * (1 - 2**-30), scheme.element, "down")
            digits = np.frexp(top)[1] - np.frexp(step)[1] + 1
            digits = digits if top != 2.0 ** (np.frexp(top)[1] - 1) else 1
            fraction, exponent = np.frexp(largest)
            largest = np.ldexp(np.floor(fraction * 2**digits + 0.5), exponent - digits)
        scales = np.ldexp(1.0, np.frexp(largest)[1] - np.frexp(top)[1]) * (largest > 0)
        if scheme.scale_rule == "ceil":
            scales = np.where(largest > scales * top, 2 * scales, scales)
    scales = np.clip(scales, info.smallest_subnormal, info.max)
    with np.errstate(over="ignore"):
        scaled = x / factor / spread(scales, x.shape, scheme, axis)
    return round_to(scaled, scheme.element, overflow="saturate"), scales
