"""A few float32 rows by weights in each family of formats, beside our own float32 weights."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy

import tensorcore as tc
from bench import peaks
from bench.harness import Call, Contest, Row

SIZE = 4096
ROW_COUNTS = (1, 4, 8, 16)
PLAIN = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2fnuz",
    "float8_e3m4",
    "float8_e8m0fnu",
    "float6_e3m2fn",
    "float4_e2m1fn",
    "int16",
    "int8",
    "int3",
)
REGISTERED = {"e5m6": (5, 6), "e6m9": (6, 9)}
SCHEMES = {
    **{name: tc.scheme(name) for name in ("mxfp4", "mxfp6_e2m3", "mxfp8_e4m3")},
    "int8 by row": tc.Scheme("int8", block="row"),
    "uint4 by 32 from zero": tc.Scheme("uint4", block=32, scale="float16", zero_point=True),
    "uint8 by 64 from zero": tc.Scheme("uint8", block=64, zero_point=True),
    "int4 by 24": tc.Scheme("int4", block=24, scale="float16"),
    "int8 by 100": tc.Scheme("int8", block=100),
}


@cache
def normal(rows: int) -> tc.Tensor:
    return tc.random.default_rng(rows).normal(size=(rows, SIZE))


def narrowed(name: str) -> Any:
    if name in SCHEMES:
        return tc.quantize(normal(SIZE), SCHEMES[name])
    if name in REGISTERED:
        exponent_bits, mantissa_bits = REGISTERED[name]
        tc.register_float(name, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)
    return tc.clip(abs(normal(SIZE)), 0.01, 3).astype(name)


def contest(name: str, rows: int, transposed: bool) -> Contest:
    x, narrow = normal(rows), narrowed(name)
    wide = narrow.dequantize() if name in SCHEMES else narrow.astype(tc.float32)
    if transposed:
        narrow, wide = narrow.T, wide.T
    expected = (x @ wide).numpy()
    assert numpy.linalg.norm((x @ narrow).numpy() - expected) < 1e-5 * numpy.linalg.norm(expected)
    work = 2 * rows * SIZE * SIZE
    calls: dict[str, Call] = {"our float32": partial(tc.matmul, x, wide)}
    return Contest(
        partial(tc.matmul, x, narrow), calls, work, limits=peaks.limits(work, narrow.nbytes)
    )


def rows() -> Iterator[Row]:
    for name in (*PLAIN, *REGISTERED, *SCHEMES):
        for transposed, product in [(True, "x @ w.T"), (False, "x @ w")]:
            for count in ROW_COUNTS:
                label = f"{product}, {name}, {count} x {SIZE} x {SIZE}"
                yield Row(label, 1, partial(contest, name, count, transposed))
