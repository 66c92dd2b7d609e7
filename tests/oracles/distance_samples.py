"""Rows to search. On those in `HARD`, a bound from a product is loose, or would be wrong."""

import numpy


def normal(rows, width, seed=0):
    return numpy.random.default_rng(seed).standard_normal((rows, width)).astype(numpy.float32)


def same(first, second):
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


def with_rows(values, rng, row):
    values[rng.integers(len(values), size=40)] = row
    return values


def with_entries(values, rng, entry):
    values[rng.integers(len(values), size=40), rng.integers(values.shape[1], size=40)] = entry
    return values


HARD = {
    "plain": lambda x, rng: x,
    "offset": lambda x, rng: x + 1e5,
    "clusters": lambda x, rng: x + 1e4 * x[rng.integers(3, size=len(x))],
    "duplicates": lambda x, rng: x[rng.integers(60, size=len(x))],
    "near duplicates": lambda x, rng: x[rng.integers(9, size=len(x))] + 1e-6 * x,
    "outlier columns": lambda x, rng: x * numpy.where(numpy.arange(x.shape[1]) % 50, 1, 1e4),
    "outlier rows": lambda x, rng: with_rows(x, rng, 1e30 * x[:40]),
    "subnormal": lambda x, rng: x * 1e-41,
    "tiny": lambda x, rng: x * 1e-30,
    "huge": lambda x, rng: x * 3e37,
    "all scales": lambda x, rng: x * 10 ** rng.uniform(-35, 35, (len(x), 1)),
    "lattice": lambda x, rng: x.round(),
    "zero rows": lambda x, rng: with_rows(x, rng, 0),
    "nan": lambda x, rng: with_entries(x, rng, numpy.nan),
    "infinite": lambda x, rng: with_entries(x, rng, -numpy.inf),
    "mostly nan": lambda x, rng: numpy.where(numpy.arange(len(x))[:, None] % 900, numpy.nan, x),
}
