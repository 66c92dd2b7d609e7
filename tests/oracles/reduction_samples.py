"""Inputs that reach each arrangement of the reduction loop, in any format."""

import numpy
from oracle import REAL

import tensorcore as tc
from tensorcore._core.views import broadcast_view, permuted, subview

# Shape and axes: one long row, short rows, narrow and wide columns, several axes, rows in parts.
LAYOUTS = [
    ((), None),
    ((1,), 0),
    ((7,), 0),
    ((257,), 0),
    ((5000,), 0),
    ((70001,), 0),
    ((700, 3), 1),
    ((37, 100), 1),
    ((40, 64), 1),
    ((3, 2050), 1),
    ((700, 3), 0),
    ((23001, 3), 0),
    ((130, 17), 0),
    ((19, 300), 0),
    ((11, 2100), 0),
    ((131, 1030), 0),
    ((9, 50, 5), 1),
    ((70, 3, 4), 1),
    ((6, 7, 45), (0, 2)),
    ((6, 7, 45), None),
    ((6, 7), ()),
]
VIEWS = ["contiguous", "transposed", "reversed", "stepped", "inset", "broadcast"]

ODD_FLOAT = tc.register_float("reduced_e5m6", exponent_bits=5, mantissa_bits=6)
# Its values lie beyond float32's range.
HUGE_FLOAT = tc.register_float("reduced_huge", exponent_bits=8, mantissa_bits=3, bias=100)
REAL_FORMATS = [*REAL, ODD_FLOAT, HUGE_FLOAT]
COMMON_FORMATS = ["float32", "float64", "bfloat16", "float8_e4m3fn", "int4", "int64"]


def is_float(dtype):
    return not ("int" in str(dtype) or "bool" in str(dtype))


def exact(tensor):
    """The values, as float64 or a 64-bit integer."""
    name = tensor.dtype.scalar.name
    wide = "float64" if is_float(name) else "uint64" if name.startswith("u") else "int64"
    return tensor.astype(tc.dtype(wide).with_lanes(tensor.dtype.lanes)).numpy()


def tensor_of(values, dtype):
    return tc.asarray(numpy.asarray(values)).astype(dtype, overflow="native")


def random_values(rng, shape, dtype):
    if not is_float(dtype):
        low = 0 if str(dtype) == "bool" else -(2**63)
        return rng.integers(low, 2 if low == 0 else 2**63, shape)
    values = rng.standard_normal(shape) + 0.25
    return values if tc.finfo(dtype).signed else abs(values) + 2**-20


def sample(shape, dtype, view="contiguous", seed=0, make=random_values):
    """A seeded tensor of this shape, laid out in memory as `view` says."""
    rng = numpy.random.default_rng(seed)
    if view == "transposed":
        base = tensor_of(make(rng, shape[::-1], dtype), dtype)
        return permuted(base, range(len(shape))[::-1])
    if view == "broadcast":
        return broadcast_view(tensor_of(make(rng, shape[1:], dtype), dtype), shape)
    key, stored = {
        "contiguous": (slice(None), shape),
        "reversed": (slice(None, None, -1), shape),
        "stepped": (slice(None, None, 2), [2 * n for n in shape]),
        "inset": (slice(1, -2), [n + 3 for n in shape]),
    }[view]
    return subview(tensor_of(make(rng, stored, dtype), dtype), (key,) * len(shape))
