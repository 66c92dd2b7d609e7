"""The rows of the GPU benchmark. Each checks its result against the CPU's or NumPy's first."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy

import tensorcore as tc

Call = Callable[[], Any]

# What a row's speed is divided by, to be held against its target.
COPY, TORCH, TF32X3, TERAFLOP = "a device copy", "torch", "our tf32x3", "1 TFLOP/s"
CHECKED_VALUES = 1 << 14
NEIGHBOURS = 10
FP8, FP6, FP4 = "float8_e4m3fn", "float6_e3m2fn", "float4_e2m1fn"


class Sizes(NamedTuple):
    side: int  # casts, arithmetic and reductions take a square of this side
    product: int
    weights: tuple[int, int]
    search: tuple[int, int, int]  # queries, rows and their width


FULL = Sizes(16384, 4096, (16384, 8192), (10_000, 1_000_000, 128))
TINY = Sizes(32, 32, (32, 128), (12, 300, 16))


@dataclass
class Contest:
    ours: Call
    work: float  # bytes moved, or operations
    unit: str  # of 10^12 of that a second
    peer: Callable[[Any], Call] | None = None  # given torch, its call
    baseline: Call | None = None


class Row(NamedTuple):
    name: str
    against: str
    target: float | None
    setup: Callable[[Sizes], Contest]


def normal(shape: int | tuple[int, ...], dtype: str = "float32", seed: int = 0) -> Any:
    """On the default device."""
    return (2 * tc.random.default_rng(seed).normal(size=shape)).astype(dtype, copy=False)


def floats(x: Any) -> Any:
    return x.to_device("cpu").astype("float64").numpy()


def ends(x: Any) -> list[Any]:
    return [x[:CHECKED_VALUES].to_device("cpu"), x[-CHECKED_VALUES:].to_device("cpu")]


def relative_error(result: Any, exact: Any) -> float:
    return float(numpy.linalg.norm(floats(result) - exact) / numpy.linalg.norm(exact))


def in_torch(torch: Any, x: Any) -> Any:
    return torch.from_dlpack(x.astype("float32")).to(getattr(torch, x.dtype.name))


def cast(source: str, target: str, sizes: Sizes) -> Contest:
    x = normal(sizes.side**2, source)
    result = x.astype(target)
    assert [end.tobytes() for end in ends(result)] == [e.astype(target).tobytes() for e in ends(x)]

    def peer(torch: Any) -> Call:
        return partial(in_torch(torch, x).to, getattr(torch, target))

    has_peer = min(x.dtype.bits, result.dtype.bits) >= 8
    moved = x.nbytes + result.nbytes
    return Contest(partial(x.astype, target), moved, "TB/s", peer if has_peer else None)


def elementwise(name: str, arity: int, dtype: str, sizes: Sizes) -> Contest:
    inputs = [normal(sizes.side**2, dtype, seed) for seed in range(arity)]
    function, tolerance = getattr(tc, name), 2 * tc.finfo(dtype).eps if name == "exp" else 0
    for result, *parts in zip(*map(ends, (function(*inputs), *inputs)), strict=True):
        numpy.testing.assert_allclose(floats(result), floats(function(*parts)), rtol=tolerance)

    def peer(torch: Any) -> Call:
        return partial(getattr(torch, name), *(in_torch(torch, x) for x in inputs))

    moved, has_peer = (arity + 1) * inputs[0].nbytes, inputs[0].dtype.bits >= 16
    return Contest(partial(function, *inputs), moved, "TB/s", peer if has_peer else None)


def total(dtype: str, axis: int | None, sizes: Sizes) -> Contest:
    x = normal((sizes.side, sizes.side), dtype)
    result = tc.sum(x, axis=axis)
    exact = floats(tc.sum(x.to_device("cpu"), axis=axis, dtype="float64"))
    assert relative_error(result, exact) < max(1e-3, tc.finfo(result.dtype).eps)

    def peer(torch: Any) -> Call:
        return partial(in_torch(torch, x).sum, dim=axis)

    ours = partial(tc.sum, x, axis=axis)
    return Contest(ours, x.nbytes, "TB/s", peer if x.dtype.bits >= 16 else None)


def dense(dtype: str, tolerance: float, how: dict[str, Any], sizes: Sizes) -> Contest:
    side = sizes.product
    x, w = normal((side, side), dtype), normal((side, side), dtype, 1)
    ours = partial(tc.matmul, x, w.T, **how)
    error = relative_error(ours()[::61], floats(x[::61]) @ floats(w).T)
    assert error < tolerance, f"the relative error is {error:.2g}"

    def peer(torch: Any) -> Call:
        a, b = in_torch(torch, x), in_torch(torch, w)
        is_fast = how.get("allow_tf32") or how.get("precision") == "tf32"
        torch.set_float32_matmul_precision("high" if is_fast else "highest")
        return partial(torch.matmul, a, b.T)

    return Contest(ours, 2 * side**3, "TFLOP/s", peer)


def one_row(scheme: Any, transposed: bool, sizes: Sizes) -> Contest:
    """Each side takes three matrices in turn, so that the cache holds none."""
    x = normal((1, sizes.weights[transposed]), "float16")
    stored = [tc.quantize(normal(sizes.weights, seed=seed), scheme) for seed in (1, 2, 3)]
    weights = [q.T if transposed else q for q in stored]
    assert relative_error(x @ weights[0], floats(x) @ floats(weights[0].dequantize())) < 1e-3
    turns = itertools.cycle(weights)

    def peer(torch: Any) -> Call:
        wide = [in_torch(torch, q.dequantize("float16")) for q in stored]
        row, own = in_torch(torch, x), itertools.cycle(w.T if transposed else w for w in wide)
        return lambda: row @ next(own)

    return Contest(lambda: x @ next(turns), 2 * stored[0].size, "TFLOP/s", peer)


def neighbours(precision: str | None, sizes: Sizes) -> Contest:
    count, length, width = sizes.search
    queries, rows = normal((count, width), seed=1), normal((length, width))
    ours = partial(tc.knn, queries, rows, NEIGHBOURS, tc.Metric("l2", precision=precision))
    found = ours()[1][-8:].numpy()
    exact = tc.knn(queries[-8:].to_device("cpu"), rows.to_device("cpu"), NEIGHBOURS)[1].numpy()
    if precision == "tf32":
        assert (found[:, :, None] == exact[:, None]).any(axis=2).mean() > 0.9
    else:
        numpy.testing.assert_array_equal(found, exact)

    def peer(torch: Any) -> Call:
        asked, stored = in_torch(torch, queries), in_torch(torch, rows)
        torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")

        def search() -> list[Any]:
            norms = stored.square().sum(dim=1)
            scores = (torch.addmm(norms, part, stored.T, alpha=-2) for part in asked.split(1024))
            return [part.topk(NEIGHBOURS, largest=False) for part in scores]

        return search

    careful = partial(tc.knn, queries, rows, NEIGHBOURS, tc.Metric("l2", precision="tf32x3"))
    baseline = careful if precision == "tf32" else None
    return Contest(ours, 2 * count * length * width, "TFLOP/s", peer, baseline)


def share_of_a_copy(*dtypes: str) -> float:
    return 0.8 if all(tc.dtype(name).bits >= 8 for name in dtypes) else 0.5


def cast_rows() -> Iterator[Row]:
    pairs = [("float32", target) for target in ("bfloat16", "float16", FP8, FP6, FP4, "int4")]
    for pair in (*pairs, ("bfloat16", "float32"), (FP8, "float32"), (FP4, "float32")):
        yield Row(" to ".join(pair), COPY, share_of_a_copy(*pair), partial(cast, *pair))


def arithmetic_rows() -> Iterator[Row]:
    for dtype in ("float32", "bfloat16", FP8, FP4):
        target = share_of_a_copy(dtype)
        yield Row(f"{dtype} add", COPY, target, partial(elementwise, "add", 2, dtype))
        yield Row(f"{dtype} exp", COPY, target, partial(elementwise, "exp", 1, dtype))
        yield Row(f"{dtype} sum", COPY, target, partial(total, dtype, None))
    for dtype, axis in itertools.product(("float32", "bfloat16"), (0, 1)):
        yield Row(f"{dtype} sum along axis {axis}", COPY, 0.8, partial(total, dtype, axis))


def product_rows() -> Iterator[Row]:
    # Float32's own error at this depth is about 1.2e-6.
    products: list[tuple[str, str, float | None, str, float, dict[str, Any]]] = [
        ('"tf32"', TORCH, 0.95, "float32", 5e-4, {"precision": "tf32"}),
        ('"tf32x3"', TERAFLOP, 90, "float32", 2.5e-6, {"precision": "tf32x3"}),
        ("float16", TORCH, 0.95, "float16", 5e-4, {}),
        ("bfloat16", TORCH, 0.95, "bfloat16", 4e-3, {}),
        ("float32", TORCH, None, "float32", 2.5e-6, {"precision": "float32"}),
        ("allow_tf32", TORCH, 0.95, "float32", 5e-4, {"allow_tf32": True}),
    ]
    for name, against, least, *arguments in products:
        yield Row(f"matmul, {name}", against, least, partial(dense, *arguments))


def gemv_rows() -> Iterator[Row]:
    int4 = tc.Scheme(element="int4", block=32, scale="float16")
    for name, scheme in (("int4", int4), ("mxfp4", "mxfp4"), ("nvfp4", "nvfp4")):
        yield Row(f"one row @ {name}.T", TORCH, 2, partial(one_row, scheme, True))
        yield Row(f"one row @ {name}", TORCH, 2, partial(one_row, scheme, False))


def search_rows() -> Iterator[Row]:
    yield Row("kNN, exact", TORCH, 2, partial(neighbours, None))
    yield Row('kNN, "tf32x3"', TORCH, 2, partial(neighbours, "tf32x3"))
    yield Row('kNN, "tf32"', TF32X3, 2.5, partial(neighbours, "tf32"))


def rows() -> Iterator[Row]:
    """One of each kind in turn, so that a run that is cut off has some of each."""
    kinds = cast_rows(), arithmetic_rows(), product_rows(), gemv_rows(), search_rows()
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*kinds)))
