"""Awkward layouts, sizes and formats. None may take over 1.5 times NumPy's time in float32.

A row is an expression, which both libraries evaluate on views of the same values.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy

import tensorcore as tc
from bench.harness import Contest, Row

TARGET = 0.67
F32, BF16, FP8, FP6, INT4 = "float32", "bfloat16", "float8_e4m3fn", "float6_e3m2fn", "int4"

# Views of a 1021 x 1031 matrix, and work on two such views, `a` and `b`.
SQUARE = (1021, 1031)
VIEWS = ["[:, ::2]", "[:, ::3]", "[:, ::-1]", "[::2]", "[:, 1:-1]", ".T", "[:, :3]", "[:, :20]"]
ON_VIEWS = ["a + b", "a.copy()", "a.sum()", "a.sum(0)", "a.sum(1)", "a.max(1)"]

# An expression, and the shapes of `a` and `b`.
SHAPED: list[tuple[str, tuple[int, ...], tuple[int, ...]]] = [
    ("a + b.T", SQUARE, SQUARE[::-1]),
    ("a + b.T", (1024, 1024), (1024, 1024)),
    ("a + b.T", (200, 200), (200, 200)),
    ("a + b.T", (250_000, 4), (4, 250_000)),
    ("a + b.T", (4, 250_000), (250_000, 4)),
    ("a + b", SQUARE, (1031,)),
    ("a + b", SQUARE, (1021, 1)),
    ("a + b", (1021, 1), (1031,)),
    ("a + b", (350_000, 3), (3,)),
    ("a + b", (350_000, 3), (350_000, 1)),
    ("a + b", (100, 100, 100), (100, 1, 100)),
    ("a + b", (200, 200), (200,)),
    ("a * 2", SQUARE, ()),
    ("a > b", SQUARE, (1031,)),
    ("xp.where(a > 0, a, b)", SQUARE, SQUARE),
    ("xp.permute_dims(a, (2, 0, 1)).copy()", (600, 600, 3), ()),
    ("xp.permute_dims(a, (1, 2, 0)).copy()", (3, 600, 600), ()),
    ("xp.concat([a, b], axis=1)", (100_000, 5), (100_000, 5)),
    ("xp.tile(a, (1, 3))", (60_000, 4), ()),
    ("a + b", (50_000, 3, 4), (50_000, 1, 4)),
    ("xp.abs(a) ** 0.5", SQUARE, ()),
    ("a.T @ a", (60_000, 4), ()),
    ("xp.add(a[::2], b[::2], out=a[::2])", (1 << 20,), (1 << 20,)),
]
REDUCTIONS = [
    "a.sum({})",
    "a.max({})",
    "a.argmax({})",
    "a.var({})",
    "xp.cumulative_sum(a, axis={})",
]
REDUCED = [(1021, 1031), (350_000, 3), (65_000, 16), (25_000, 40), (10_000, 100), (3, 350_000)]
OTHER_REDUCTIONS = [
    ("a.min(0)", (2, 500_000)),
    ("a.sum(0)", (12, 80_000)),
    ("a.prod(0)", (3, 350_000)),
    ("a.any(1)", (300, 3, 1000)),
    ("a.sum(1)", (1000, 64)),
    ("a.argmin(1)", (1000, 64)),
    ("a.argmin()", (65_000,)),
    ("a.argmax(1)", (300, 400)),
    ("a.argmax(0)", (1021, 1031)),
    ("a.argmax()", (4000,)),
    ("a.argmax()", (30_000,)),
    ("a.sum(0)", (12, 8000)),
    ("a.prod(0)", (12, 80_000)),
    ("a.mean(0)", (1021, 1031)),
    ("a.mean(1)", (1000, 64)),
    ("a.std(1)", (1000, 64)),
    ("xp.linalg.vector_norm(a, axis=0)", (3, 350_000)),
    ("xp.linalg.vector_norm(a, axis=1)", (1000, 64)),
    ("xp.count_nonzero(a)", (8,)),
]
SIZES = [8, 300, 4000, 16_385, 49_000, 50_000, 66_000, 140_000]
BY_SIZE = ["a + b", "a * 2", "xp.exp(a)", "a.copy()", "a.sum()", "a.max()"]
MIXED = [(F32, BF16), (BF16, "float16"), (BF16, FP8), (FP8, INT4), (F32, "int8"), (FP6, FP6)]


def operands(shape: tuple[int, ...], format: str, view: str, seed: int) -> tuple[Any, Any]:
    values = numpy.random.default_rng(seed).standard_normal(shape, dtype=numpy.float32)
    ours = tc.asarray(values).astype(format)
    theirs = ours.astype(F32).numpy().copy()
    return eval(f"x{view}", {"x": ours}), eval(f"x{view}", {"x": theirs})


def contest(
    expression: str, shapes: list[tuple[int, ...]], formats: tuple[str, str], view: str = ""
) -> Contest:
    a, b = (operands(shapes[seed], formats[seed], view, seed) for seed in range(2))
    ours = eval(f"lambda: {expression}", {"xp": tc, "a": a[0], "b": b[0]})
    theirs = eval(f"lambda: {expression}", {"xp": numpy, "a": a[1], "b": b[1]})
    result, expected = ours(), theirs()
    narrowed = tc.asarray(expected).astype(result.dtype)
    values = (x.astype("float64").numpy() for x in (result, narrowed))
    assert numpy.isclose(*values, 0.02, 0.1).mean() > 0.95  # some narrow integers wrap
    return Contest(ours, {"NumPy": theirs}, turn_seconds=0.005)


def row(expression: str, shapes: list[tuple[int, ...]], *formats: str, view: str = "") -> Row:
    used = shapes if " b" in expression else shapes[:1]
    sizes = " and ".join(dict.fromkeys(" x ".join(map(str, shape)) for shape in used))
    name = f"`{expression}`, {' and '.join(dict.fromkeys(formats))}, {sizes}"
    pair = (formats[0], formats[-1])
    setup = partial(contest, expression, [shapes[0], shapes[-1]], pair, view)
    return Row(f"{name}, viewed as `{view}`" if view else name, TARGET, setup)


def rows() -> Iterator[Row]:
    for format in (F32, BF16, INT4):
        for view in VIEWS:
            for expression in ON_VIEWS:
                yield row(expression, [SQUARE], format, view=view)
        for expression, *shapes in SHAPED:
            yield row(expression, shapes, format)
    for format in (F32, BF16):
        for shape in REDUCED:
            for expression in REDUCTIONS:
                for axis in (0, 1):
                    yield row(expression.format(axis), [shape], format)
    for format in (F32, BF16):
        for size in SIZES:
            for expression in BY_SIZE:
                yield row(expression, [(size,)], format)
    for format in (INT4, "int3", "float4_e2m1fn", FP6, FP8):
        yield row("a * b", [SQUARE], format)
        if format != INT4:
            yield row("a + b", [SQUARE], format, view=".T")
    for formats in MIXED:
        for size in (16_385, 1 << 20):
            yield row("a + b", [(size,)], *formats)
    for format in (F32, FP8, FP6, "int8", "int32", "float64"):
        for expression, shape in OTHER_REDUCTIONS:
            yield row(expression, [shape], format)
