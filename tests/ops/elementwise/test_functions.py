"""Each vector function against float64, within the bound that the manual states."""

import re
from pathlib import Path

import numpy as np
import oracle
import pytest
from scipy import special

import tensorcore as tc

MANUAL = Path(__file__).parents[3] / "docs" / "arithmetic.md"
BOUNDS = {
    name: float(bound)
    for bound, names in re.findall(r"^\| ([\d.]+) \| (.*) \|$", MANUAL.read_text(), re.MULTILINE)
    for name in re.findall(r"`(\w+)`", names)
}
REFERENCES = {
    "erf": special.erf,
    "sigmoid": special.expit,
    "silu": lambda x: np.maximum(x, -1e300) * special.expit(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "gelu": lambda x: np.maximum(x, -1e300) * special.ndtr(x),
}
BINARY = ["atan2", "hypot", "pow", "remainder"]
UNARY = [name for name in BOUNDS if name not in BINARY]
EDGES = np.array([0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1e30, 1e-40, np.inf, -np.inf, np.nan])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def float32_inputs(seed, emulated):
    """Every 16-bit float, any bits, and a dense cover of where functions change their method."""
    rng = np.random.default_rng(seed)
    halves = np.arange(1 << 16, dtype=np.uint32)
    parts = [
        (halves << 16).view(np.float32),
        halves.astype(np.uint16).view(np.float16),
        rng.integers(0, 1 << 32, 50000, np.uint32).view(np.float32),
        *(rng.uniform(-reach, reach, 50000) for reach in (1.2, 12, 110)),
        np.arange(42000) * (np.pi / 2),
    ]
    return np.concatenate([part.astype(np.float32) for part in parts])[:: 61 if emulated else 1]


def assert_within(actual, exact, dtype, bound):
    info = tc.finfo(dtype)
    rounded = oracle.round_to(exact, dtype)
    special_value = ~np.isfinite(rounded) | (exact == 0)
    oracle.assert_same(actual[special_value], rounded[special_value])
    actual, exact = actual[~special_value], exact[~special_value]
    ulp = np.maximum(np.ldexp(info.eps, np.frexp(exact)[1] - 1), info.smallest_subnormal)
    errors = np.abs(actual - exact) / ulp
    assert errors.max() <= bound, f"{errors.max()} ulp at the value {exact[errors.argmax()]}"


def reference(name):
    return REFERENCES.get(name) or getattr(np, name)


def test_the_manual_lists_the_functions():
    assert len(UNARY) == 23 and set(BINARY) <= set(BOUNDS)


@pytest.mark.parametrize("name", UNARY)
def test_float32_is_within_its_bound(name, emulated):
    x = float32_inputs(0, emulated)
    actual = getattr(tc, name)(tc.asarray(x)).numpy().astype(np.float64)
    assert_within(actual, reference(name)(x.astype(np.float64)), tc.float32, BOUNDS[name])


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("dtype", [tc.bfloat16, tc.float16], ids=str)
@pytest.mark.large(keep_one_in=13)
def test_every_16_bit_input(name, dtype):
    t = oracle.from_codes(np.arange(1 << 16), dtype)
    actual = oracle.values_of(getattr(tc, name)(t))
    assert_within(actual, reference(name)(oracle.values_of(t)), dtype, 0.501)


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions_are_within_their_bounds(name, emulated):
    x, y = float32_inputs(1, emulated), float32_inputs(2, emulated)
    edges = [grid.ravel().astype(np.float32) for grid in np.meshgrid(EDGES, EDGES)]
    x = np.concatenate([x, x, x, edges[0]])
    y = np.concatenate([y, np.random.default_rng(3).permutation(y), np.rint(y), edges[1]])
    actual = getattr(tc, name)(tc.asarray(x), tc.asarray(y)).numpy().astype(np.float64)
    exact = reference(name)(x.astype(np.float64), y.astype(np.float64))
    assert_within(actual, exact, tc.float32, BOUNDS[name])


@pytest.mark.parametrize("name", [*BOUNDS, "logaddexp"])
def test_float64(name):
    x = np.concatenate([EDGES, np.random.default_rng(4).normal(size=100) * 3])
    inputs = (x[:, None], x) if name in (*BINARY, "logaddexp") else (x,)
    actual = getattr(tc, name)(*map(tc.asarray, inputs))
    np.testing.assert_allclose(actual.numpy(), reference(name)(*inputs), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floor_divide_logaddexp_and_nextafter(dtype):
    x = np.concatenate([EDGES, [0.1, 7], np.random.default_rng(5).normal(size=100)]).astype(dtype)
    a, b = tc.asarray(x)[:, None], tc.asarray(x)
    wide = x.astype(np.float64)
    quotient = wide[:, None] / wide
    ordinary = np.isfinite(wide) & (abs(quotient) < 2**50)
    expected = np.where(ordinary, wide[:, None] // wide, np.floor(quotient)).astype(dtype)
    oracle.assert_same(a // b, expected)
    oracle.assert_same(tc.nextafter(a, b), np.nextafter(x[:, None], x))
    np.testing.assert_allclose(tc.logaddexp(a, b), np.logaddexp(wide[:, None], wide), 3e-7, 3e-7)


def test_exact_results_are_exact():
    assert tc.log10(tc.asarray([1, 10, 1000, 1e10])).tolist() == [0, 1, 3, 10]
    assert tc.log2(tc.asarray([2.0**-149, 1, 1024])).tolist() == [-149, 0, 10]
    assert (tc.asarray([3.0, -2, 49, 10]) ** tc.asarray([4, 5, 0.5, 7])).tolist() == [
        81,
        -32,
        7,
        1e7,
    ]
