"""Matrix products. NumPy's float32 is a peer in every row, and a multiply-add counts as two."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import numkong
import numpy
import torch
from numpy.typing import NDArray

import tensorcore as tc
from bench import peaks, peers
from bench.harness import Call, Contest, Row

FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"
SCHEMES = {
    "mxfp4": tc.scheme("mxfp4"),
    "nvfp4": tc.scheme("nvfp4"),
    "int4 blocks": tc.Scheme("int4", block=32, scale="float16"),
}
NUMKONG_PACKED = {
    "float32": "f32",
    "bfloat16": "bf16",
    "float16": "f16",
    FP8: "e4m3",
    "int8": "int8",
}

# M, K and N.
Shape = tuple[int, int, int]
SQUARE, ONE_ROW = (1024, 1024, 1024), (1, 8192, 16384)

# The targets for those two shapes.
TARGETS = {
    "float32": (0.95, 0.95),
    "bfloat16": (0.95, 1.2),
    "float16": (0.95, 1.2),
    FP8: (0.95, 1.5),
    FP4: (1.5, 4),
    "int8": (1, 1),
    **dict.fromkeys(SCHEMES, (0.9, 2)),
}
# Widths that no peer multiplies. They meet float32 rows, and should not be slower than float32.
ODD_WIDTHS = ("float6_e3m2fn", "int3")
SWEEP_SHAPES = [
    *((rows, 4096, 4096) for rows in (1, 8, 16, 25, 64, 200)),
    (1, 8191, 16383),
    (1023, 1021, 1025),
    (127, 129, 131),
]
SWEEP_FORMATS = ("float32", "bfloat16", FP8, FP4, "int8", "mxfp4")
BATCHES = [(100_000, 4, 4, 4), (10_000, 16, 16, 16), (96, 128, 32, 128)]


@cache
def normal_values() -> NDArray[Any]:
    return 2 * peers.normal((1 << 20) + 7)


def sample(shape: tuple[int, ...], name: str, start: int = 0) -> NDArray[Any]:
    """Drawing all of the largest weights would take longer than timing them."""
    values = normal_values()[start:] * (20 if name == "int8" else 1)
    return numpy.resize(values.clip(-127, 127).astype(peers.numpy_dtype(name)), shape)


def threaded_numkong(x: NDArray[Any], w: NDArray[Any]) -> Call:
    """It has no threads of its own, so each core gets some weights, packed beforehand."""
    name, cores = NUMKONG_PACKED[x.dtype.name], len(os.sched_getaffinity(0))
    packed = [
        numkong.dots_pack(peers.to_numkong(part), name) for part in numpy.array_split(w, cores)
    ]
    rows, pool = peers.to_numkong(x), ThreadPoolExecutor(cores)
    return lambda: list(pool.map(partial(numkong.dots_packed, rows), packed))


def libraries(x: NDArray[Any], w: NDArray[Any]) -> dict[str, Call]:
    """Each peer's `x @ w.T` in this format, but for those that take seconds."""
    name, calls = x.dtype.name, {}
    if name in NUMKONG_PACKED:
        calls["NumKong"] = threaded_numkong(x, w)
        wide = "int32" if name == "int8" else "float32"
        calls["JAX"] = peers.jitted(
            lambda a, b: jax.numpy.matmul(a, b.T, preferred_element_type=wide),
            peers.to_jax(x),
            peers.to_jax(w),
        )
    # Without oneDNN's kernels, torch takes seconds over many rows of a narrow format.
    has_kernel = len(x) == 1 or tc.instruction_set().startswith("avx512")
    if name == "float32" or (name == "bfloat16" and has_kernel) or (name, len(x)) == ("float16", 1):
        calls["torch"] = partial(torch.nn.functional.linear, peers.to_torch(x), peers.to_torch(w))
    if name == "int8" and has_kernel:
        calls["torch"] = partial(torch._int_mm, peers.to_torch(x), peers.to_torch(w).T)
    return calls


def contest(name: str, shape: Shape, transposed: bool = True, all_peers: bool = False) -> Contest:
    rows, k, columns = shape
    stored = "float32" if name in SCHEMES or name in ODD_WIDTHS else name
    x = sample((rows, k), stored, start=1000)
    w = sample((columns, k) if transposed else (k, columns), stored)
    weights: Any = peers.to_tensorcore(w)
    if name in SCHEMES:
        weights = tc.quantize(weights, SCHEMES[name], axis=int(transposed))
    elif name in ODD_WIDTHS:
        weights = peers.to_tensorcore(w.clip(-4, 3)).astype(name)
    wide = peers.to_float32(weights)
    ours = partial(tc.matmul, peers.to_tensorcore(x), weights.T if transposed else weights)
    calls = {"NumPy": partial(numpy.matmul, peers.to_float32(x), wide.T if transposed else wide)}
    if all_peers and name not in SCHEMES:
        calls |= libraries(x, w)

    expected = calls["NumPy"]()
    for label, call in {"ours": ours, **calls}.items():
        result = call()
        parts = result if isinstance(result, list) else [result]
        error = numpy.hstack([peers.to_float32(part) for part in parts]) - expected
        tolerance = 1e-2 if "16" in name else 1e-5
        assert numpy.linalg.norm(error) < tolerance * numpy.linalg.norm(expected), label
    work = 2 * rows * k * columns
    limits = peaks.limits(work, weights.nbytes, in_bytes=all_peers and name == "int8")
    return Contest(ours, calls, work, limits=limits)


def complex_by_vector(transposed: bool) -> Contest:
    """A complex multiply-add counts as eight."""
    w = sample((4096, 8192), "float32").view("complex64")
    w, x = w.T if transposed else w, w[7].copy()
    ours = partial(tc.matmul, tc.asarray(w), tc.asarray(x))
    assert numpy.linalg.norm(ours().numpy() - w @ x) < 1e-5 * numpy.linalg.norm(w @ x)
    calls: dict[str, Call] = {"NumPy": partial(numpy.matmul, w, x)}
    limits = peaks.limits(8 * w.size, w.nbytes)
    return Contest(ours, calls, 8 * w.size, limits=limits)


def batched(count: int, rows: int, k: int, columns: int) -> Contest:
    a, b = peers.normal((count, rows, k)), peers.normal((count, k, columns), seed=1)
    ours = partial(tc.matmul, peers.to_tensorcore(a), peers.to_tensorcore(b))
    assert numpy.allclose(ours().numpy(), a @ b, atol=1e-4)
    calls = {
        "NumPy": partial(numpy.matmul, a, b),
        "torch": partial(torch.bmm, peers.to_torch(a), peers.to_torch(b)),
        "JAX": peers.jitted(jax.numpy.matmul, peers.to_jax(a), peers.to_jax(b)),
    }
    return Contest(ours, calls, 2 * count * rows * k * columns)


def sizes(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def rows() -> Iterator[Row]:
    for name, targets in TARGETS.items():
        for shape, target in zip((SQUARE, ONE_ROW), targets, strict=True):
            setup = partial(contest, name, shape, all_peers=True)
            yield Row(f"x @ w.T, {name}, {sizes(shape)}", target, setup)
    for name in ODD_WIDTHS:
        yield Row(f"x @ w.T, {name}, {sizes(ONE_ROW)}", 1, partial(contest, name, ONE_ROW))
    for shape in SWEEP_SHAPES:
        for name in SWEEP_FORMATS:
            yield Row(
                f"sweep: x @ w.T, {name}, {sizes(shape)}", None, partial(contest, name, shape)
            )
    for shape in (ONE_ROW, (8, 4096, 4096), SQUARE):
        for name in SWEEP_FORMATS:
            setup = partial(contest, name, shape, transposed=False)
            yield Row(f"sweep: x @ w, {name}, {sizes(shape)}", None, setup)
    for transposed, product in [(False, "w @ x"), (True, "w.T @ x")]:
        yield Row(
            f"{product}, complex64, 4096 x 4096", None, partial(complex_by_vector, transposed)
        )
    for batch in BATCHES:
        yield Row(f"batch, float32, {sizes(batch)}", None, partial(batched, *batch))
