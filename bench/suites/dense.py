"""bfloat16 and int8 products and float32 sums, at round and odd sizes, against every peer."""

from collections.abc import Iterator
from functools import partial

from bench.harness import Row
from bench.suites.matmul import ONE_ROW, SQUARE, contest, sizes
from bench.suites.reductions import whole_sum

ODD, ODD_ROW = (1023, 1021, 1025), (1, 8191, 16383)
PRODUCTS = {
    "bfloat16": [SQUARE, ODD],
    "int8": [SQUARE, ODD, (1, 4096, 4096), (1, 4093, 4099), ONE_ROW, ODD_ROW],
}


def rows() -> Iterator[Row]:
    for name, shapes in PRODUCTS.items():
        for shape in shapes:
            setup = partial(contest, name, shape, all_peers=True)
            yield Row(f"x @ w.T, {name}, {sizes(shape)}", 1, setup)
    for power in (18, 25):
        for extra in (0, 37):
            label = f"sum of float32, 2^{power}" + f" + {extra}" * bool(extra)
            yield Row(label, 1, partial(whole_sum, "float32", (1 << power) + extra))
