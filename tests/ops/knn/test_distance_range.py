"""A distance that fits its format is found, though sums on the way to it would not fit.

The oracle is Python's decimal arithmetic, whose exponents have no such limit.
"""

import decimal
from decimal import Decimal

import numpy
import pytest

import tensorcore as tc

METRICS = [
    *map(tc.Metric, ["l2", "sqeuclidean", "l1", "linf", "cosine", "correlation", "inner_product"]),
    *map(tc.Metric, ["canberra", "bray_curtis", "hellinger", "jensen_shannon", "kl_divergence"]),
    *(tc.Metric("lp", p=p) for p in (0.7, 3, 16, 40.5, 5000)),
]
SCALES = {
    "float32": [1e-43, 1e-25, 1, 1e25, 3e38],
    "float64": [1e-320, 1e-200, 1e-76, 1, 2e75, 1e200, 1.7e308],
}


def entropy(x, y):
    return sum(a * (a / b).ln() for a, b in zip(x, y, strict=True))


def exact(x, y, metric):
    name = metric.name
    x, y = ([+Decimal(float(value)) for value in row] for row in (x, y))
    if name == "correlation":
        x, y = ([value - sum(row) / len(row) for value in row] for row in (x, y))
    if name == "hellinger":
        x, y = ([value.sqrt() for value in row] for row in (x, y))
    if name == "jensen_shannon":
        x, y = ([value / sum(row) for value in row] for row in (x, y))
    pairs = list(zip(x, y, strict=True))
    gaps, dot = [abs(a - b) for a, b in pairs], sum(a * b for a, b in pairs)
    square, middle = sum(gap * gap for gap in gaps), [(a + b) / 2 for a, b in pairs]
    formulas = {
        "l2": lambda: square if metric.squared else square.sqrt(),
        "l1": lambda: sum(gaps),
        "linf": lambda: max(gaps),
        "lp": lambda: sum(gap ** Decimal(metric.p) for gap in gaps) ** (1 / Decimal(metric.p)),
        "cosine": lambda: 1 - dot / (sum(a * a for a in x) * sum(b * b for b in y)).sqrt(),
        "inner_product": lambda: dot,
        "canberra": lambda: sum(abs(a - b) / (abs(a) + abs(b)) for a, b in pairs),
        "bray_curtis": lambda: sum(gaps) / sum(abs(a + b) for a, b in pairs),
        "hellinger": lambda: (square / 2).sqrt(),
        "jensen_shannon": lambda: (abs(entropy(x, middle) + entropy(y, middle)) / 2).sqrt(),
        "kl_divergence": lambda: entropy(x, y),
    }
    return float(formulas["cosine" if name == "correlation" else name]())


@pytest.mark.parametrize("dtype", SCALES)
@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_every_metric_between_rows_of_any_two_scales(metric, dtype):
    rng = numpy.random.default_rng(0)
    scales = numpy.array(SCALES[dtype])[:, None]
    x, y = (rng.uniform(0.1, 1, (len(s), 11)) * s for s in (scales, scales.repeat(2, axis=0)))
    if metric.name not in ("hellinger", "jensen_shannon", "kl_divergence", "inner_product"):
        y[::2, ::3] *= -1
    x, y = x.astype(dtype), y.astype(dtype)
    with decimal.localcontext(prec=30, Emax=10**8, Emin=-(10**8)), numpy.errstate(over="ignore"):
        expected = numpy.array([[exact(a, b, metric) for b in y] for a in x]).astype(dtype)
    limits = {
        "rtol": 1e-6 if dtype == "float32" else 1e-12,
        "atol": 11 * numpy.finfo(dtype).smallest_subnormal,
    }
    numpy.testing.assert_allclose(tc.pairwise_distance(x, y, metric).numpy(), expected, **limits)

    distances, indices = (found.numpy() for found in tc.knn(x, y, len(y), metric))
    ordered = numpy.sort(expected)[:, :: -1 if metric.name == "inner_product" else 1]
    numpy.testing.assert_allclose(distances, ordered, **limits)
    numpy.testing.assert_allclose(numpy.take_along_axis(expected, indices, 1), ordered, **limits)


def distance(x, y, metric, dtype="float64"):
    x, y = numpy.array([x], dtype), numpy.array([y], dtype)
    found = tc.pairwise_distance(x, y, metric).item()
    numpy.testing.assert_equal(tc.knn(x, y, 1, metric)[0].item(), found)
    return found


@pytest.mark.parametrize("size", [1e200, 1e-200, 5e-324, 1.7e308])
def test_a_right_triangle(size):
    x, y = [size, 0], [size, size]
    assert distance(x, y, "l2") == distance(x, y, tc.Metric("lp", p=3)) == size
    assert distance(x, y, "cosine") == pytest.approx(1 - 0.5**0.5, rel=1e-15)
    assert distance(y, y, "l2") == distance(y, y, "cosine") == 0


def test_neighbours_keep_their_order_across_the_whole_range():
    sizes = numpy.ldexp(1.0, numpy.arange(-1020, 1024, 10))
    sizes = numpy.concatenate(
        [[0], sizes, numpy.nextafter(sizes, 0), numpy.nextafter(sizes, 1e308)]
    )
    for metric in ("l2", "sqeuclidean"):
        indices = tc.knn(numpy.zeros(1), sizes[:, None], len(sizes), metric)[1]
        assert indices.tolist() == numpy.argsort(sizes).tolist()
    assert tc.knn(numpy.zeros(1), sizes[:, None], len(sizes))[0].tolist() == sorted(sizes)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e30), ("float64", 1e200)])
def test_inner_products_that_overflow_and_then_cancel(dtype, size):
    assert distance([size, size], [size, -size], "ip", dtype) == 0
    if dtype == "float64":
        assert distance([size, size, 1], [size, -size, 5], "ip") == 5
    assert distance([size, size], [size, size], "ip", dtype) == numpy.inf
    assert distance([numpy.inf, 1], [1 / size, 1], "ip", dtype) == numpy.inf
    assert numpy.isnan(distance([numpy.inf, 1], [0, 1], "ip", dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("count", [1, 90])
def test_a_product_is_repaired_only_where_it_overflowed(dtype, count):
    top = 2.0 ** (1023 if dtype == "float64" else 127)
    x, y = numpy.ones((count, 3)), numpy.ones((100, 3))
    x[-1], y[:, 0], y[:, 2] = [top, top, -top], 1.5, 1.25
    y[::2] = [4, -1, 2]
    expected = numpy.tile([5, 3.75], (count, 50))
    expected[-1] = numpy.tile([top, 1.25 * top], 50)
    x, y = tc.asarray(x).astype(dtype), tc.asarray(y).astype(dtype)
    assert tc.pairwise_distance(x, y, "ip").tolist() == expected.tolist()


def test_divergences_at_the_ends_of_the_range():
    assert distance([1, 5e-324], [1, 0], "jensen_shannon") < 1e-150
    x, y = [1e308, 6e307, 6e307], [1e307, 1.6e308, 1.6e308]
    expected = 1e308 * (numpy.log(10) + 1.2 * numpy.log(0.375))
    assert distance(x, y, "kl_divergence") == pytest.approx(expected, rel=1e-14)


def test_quantized_rows_with_float64_scales():
    scheme = tc.Scheme("int8", block="row", scale="float64")
    rows = tc.QuantizedTensor(numpy.int8([[3, 4], [0, 1]]), numpy.full(2, 1e-200), scheme)
    assert tc.knn([0.0, 0.0], rows, 2)[1].tolist() == [1, 0]
    assert tc.knn([0.0, 1.0], rows, 2, "cosine")[0].tolist() == pytest.approx([0, 0.2])
