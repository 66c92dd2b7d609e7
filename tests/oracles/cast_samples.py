"""Formats and values at which casts go wrong."""

import random
from typing import NamedTuple

import numpy as np
import oracle

import tensorcore as tc


class Custom(NamedTuple):
    """A format that is registered only when a test runs, so that collection leaves no trace."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str
    signed: bool = True

    def __str__(self):
        return "e{}m{}_bias{}_{}_{}".format(*self).replace("-", "n")


def resolve(dtype):
    if isinstance(dtype, Custom):
        return tc.register_float(str(dtype), **dtype._asdict())
    return tc.dtype(dtype)


def random_formats(count):
    """Biases cluster where a format starts or stops fitting float32, or a faster kernel."""
    rng, found = random.Random(1), {}
    while len(found) < count:
        exponent_bits, signed = rng.randint(1, 8), rng.random() < 0.7
        mantissa_bits = rng.randint(0, min(rng.choice([1, 4, 9]), 12 - exponent_bits))
        top = 1 << exponent_bits
        bias = rng.choice([top // 2, top // 2, 0, 127, top - 128, top - 100, -100, 300, -200])
        specials = ["finite"] + ["ieee"] * (mantissa_bits > 0) + ["fnuz"] * signed
        specials = rng.choice(specials + ["fn"] * (exponent_bits + mantissa_bits > 1))
        found[Custom(exponent_bits, mantissa_bits, bias + rng.randint(-2, 2), specials, signed)] = 1
    return list(found)


REGISTERED = [
    Custom(3, 3, 3, "finite"),
    Custom(1, 0, 0, "finite", signed=False),
    Custom(1, 0, 1, "fnuz"),
    Custom(1, 1, 0, "ieee"),
    Custom(5, 0, 15, "fn"),
    Custom(8, 0, 127, "fn", signed=False),
    Custom(5, 3, 15, "ieee"),
    Custom(5, 6, 15, "ieee", signed=False),
    Custom(8, 4, 127, "finite"),
    Custom(6, 7, 31, "fnuz"),
    Custom(8, 6, 128, "fn"),
    Custom(1, 15, 127, "finite", signed=False),
    Custom(5, 10, 15, "ieee"),
    Custom(8, 2, 499, "ieee"),
    Custom(8, 2, -244, "finite"),
]


def with_neighbours(points, source_type):
    """The points of both signs in a NumPy float type, the values beside them, and its extremes."""
    info = np.finfo(source_type)
    extremes = [0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    with np.errstate(over="ignore"):
        points = np.concatenate([points, extremes]).astype(source_type)
        points = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, 0)])
    return np.concatenate([points, -points])


def rounding_points(dtype):
    """Every magnitude of a format of up to 16 bits, a few beyond, and the midpoints of them all."""
    values = oracle.decode(np.arange(1 << dtype.bits), dtype).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    top = max(values[-1], 1 if oracle.is_integer(dtype) else tc.finfo(dtype).smallest_normal)
    step = 1 if oracle.is_integer(dtype) else 2.0 ** np.floor(np.log2(top)) * tc.finfo(dtype).eps
    beyond = [values[-1] + step, values[-1] + 2 * step, top * 2, top * 4, values[1] / 2]
    values = np.unique(np.concatenate([values, beyond]))
    return np.concatenate([values, (values[1:] + values[:-1]) / 2])


def sample_codes(dtype, count, seed=0):
    """Codes that reach every range of a real format, and its edges first."""
    rng = np.random.default_rng(seed)
    if dtype is tc.bool:
        return rng.integers(0, 2, count).astype(np.uint64)
    if dtype.bits <= 8:
        return np.resize(rng.permutation(1 << dtype.bits), count).astype(np.uint64)
    mask = np.uint64(2**dtype.bits - 1)
    codes = rng.integers(0, 2**64, count, np.uint64) & mask
    if oracle.is_integer(dtype):
        codes >>= rng.integers(0, dtype.bits, count, np.uint64)
        codes[::2] = ~codes[::2] & mask
    elif dtype.bits >= 32:
        usual = rng.normal(size=count) * 2.0 ** rng.integers(-12, 20, count)
        codes[::2] = usual.astype(dtype.name).view(f"u{dtype.bits // 8}")[::2]
    half = 1 << dtype.bits - 1
    edges = [0, 1, half - 1, half, half + 1, int(mask)]
    if not oracle.is_integer(dtype):
        top = half - (1 << tc.finfo(dtype).mantissa_bits)
        edges += [top, top - 1, top + half, top + 1]
    codes[: len(edges)] = [edge & int(mask) for edge in edges[:count]]
    return codes
