"""Products and searches in each kind of scheme, beside the same in our plain int4 blocks."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy

import tensorcore as tc
from bench.harness import Contest, Row

INT4 = "int4:32:float16"
GPTQ = "uint4:128:float16:zero_point:permuted"
GGUF = ("q4_0", "q5_0", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs")
SCHEMES = (*GGUF, "nf4", "sign", "e4m3fn:128x128", GPTQ)
SIZE, DISTINCT_ROWS = 4096, 128
INDEX_SHAPE = (1 << 16, 512)


def normal(*shape: int) -> tc.Tensor:
    return tc.random.default_rng(shape[0]).normal(size=shape)


@cache
def weights(scheme: str) -> Any:
    """Some rows, repeated, since quantizing all would take longer than timing them."""
    rows = tc.quantize(normal(DISTINCT_ROWS, SIZE), scheme)
    return tc.QuantizedTensor.concat([rows] * (SIZE // DISTINCT_ROWS))


def product(scheme: str, rows: int, transposed: bool) -> Contest:
    x = normal(rows, SIZE)
    ours, plain = (q.T if transposed else q for q in (weights(scheme), weights(INT4)))
    expected = (x @ ours.dequantize()).numpy()
    assert numpy.linalg.norm((x @ ours).numpy() - expected) < 1e-5 * numpy.linalg.norm(expected)
    peer = partial(tc.matmul, x, plain)
    return Contest(partial(tc.matmul, x, ours), {"our int4": peer}, 2 * rows * SIZE * SIZE)


def search(scheme: str) -> Contest:
    values, query = normal(*INDEX_SHAPE), normal(INDEX_SHAPE[1])
    rows = tc.quantize(values, scheme)
    ours, peer = (
        partial(tc.FlatIndex(q).search, query, 10) for q in (rows, tc.quantize(values, INT4))
    )
    assert ours()[1].tolist() == tc.knn(query, rows.dequantize(), 10)[1].tolist()
    return Contest(ours, {"our int4": peer}, 2 * values.size)


def rows() -> Iterator[Row]:
    for scheme in SCHEMES:
        for count, transposed in [(1, True), (8, True), (64, True), (1, False)]:
            label = f"{'x @ w.T' if transposed else 'x @ w'}, {scheme}, {count} x {SIZE} x {SIZE}"
            yield Row(label, None, partial(product, scheme, count, transposed))
    for scheme in ("q4_k", "q6_k", "nf4", GPTQ):
        label = f"search, {scheme}, {INDEX_SHAPE[0]} x {INDEX_SHAPE[1]}, one query"
        yield Row(label, None, partial(search, scheme))
