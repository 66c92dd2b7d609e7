"""Operands in any format and layout, and what their products must be, from NumPy in 64 bits."""

import ctypes
import mmap

import numpy as np
import oracle
import pytest

import tensorcore as tc

# M, K and N that between them reach every kernel, and each one's ragged edges.
SHAPES = [
    (1, 1, 1),
    (3, 5, 7),
    (13, 16, 11),
    (700, 3, 9),
    (1, 777, 1),
    (1, 259, 131),
    (2, 192, 70),
    (3, 65, 29),
    (7, 1093, 50),
    (4, 130, 533),
    (12, 130, 90),
    (45, 67, 2),
    (17, 1, 300),
    (19, 331, 37),
    (27, 531, 37),
    (70, 33, 83),
]
LAYOUTS = ("rows", "columns", "padded", "reversed")


def large_but(cases, *emulated):
    """Parameters, of which only those whose names are given run on the emulated GPU."""
    return [x if str(x) in emulated else pytest.param(x, marks=pytest.mark.large) for x in cases]


def sample(rng, shape, dtype):
    """Values that the format holds: its whole range if narrow, else well inside it."""
    dtype = tc.dtype(dtype)
    if dtype is tc.bool:
        return rng.integers(0, 2, shape)
    if oracle.is_integer(dtype):
        info = tc.iinfo(dtype)
        return rng.integers(info.min, min(info.max, 2**63 - 1), shape, endpoint=True)
    values = 2 * rng.standard_normal(shape)
    if not tc.finfo(dtype).signed:
        values = np.abs(values) + 0.01
    return oracle.round_to(values, dtype, overflow="saturate")


def laid_out(values, dtype, layout):
    """A tensor of these values whose last two axes have this layout in memory."""
    if layout == "rows":
        return tc.asarray(values).astype(dtype)
    if layout == "columns":
        return laid_out(np.swapaxes(values, -1, -2).copy(), dtype, "rows").mT
    if layout == "reversed":
        spaced = np.repeat(values[..., ::-1, ::-1], 2, axis=-1)
        return laid_out(spaced, dtype, "rows")[..., ::-1, ::-2]
    # The padding is NaN where the format has one, so that reading past a row shows.
    filler = np.nan if values.dtype.kind == "f" else 1
    margins = [(0, 0)] * (values.ndim - 2) + [(1, 1), (1, 2)]
    return laid_out(np.pad(values, margins, constant_values=filler), dtype, "rows")[..., 1:-1, 1:-2]


def at_the_edge(tensor, side):
    """A copy whose first or last byte is next to a page that cannot be read."""
    page, size = mmap.PAGESIZE, tensor.nbytes
    length = -(-size // page) * page
    memory = mmap.mmap(-1, length + 2 * page)
    start = page + (length - size) * side
    memory[start : start + size] = tensor.tobytes()
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (address, address + page + length):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    return tc.frombuffer(memoryview(memory)[start : start + size], tensor.dtype, shape=tensor.shape)


def assert_within_bound(result, a, b, note="", roundoff=2.0**-24):
    """The bound of docs/matmul.md, where `a` and `b` are the exact values of the operands."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    exact, info = a @ b, tc.finfo(result.dtype)
    bound = (min(a.shape[-1], 4096) + 8) * roundoff * (np.abs(a) @ np.abs(b))
    bound += (np.abs(exact) + bound) * float(info.eps) / 2 + float(info.smallest_subnormal)
    assert result.shape == exact.shape, note
    error = np.abs(oracle.values_of(result) - exact)
    assert (error <= bound).all(), f"{note}: wrong at {np.argwhere(~(error <= bound))[:3].tolist()}"


def relative_error(result, exact):
    return np.linalg.norm(np.asarray(result) - exact) / np.linalg.norm(exact)
