"""Distances and neighbours by brute force, from SciPy and NumPy in float64."""

import numpy
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

import tensorcore as tc

PRODUCT_METRICS = ["l2", "cosine", "correlation", "inner_product"]
SET_METRICS = ["jaccard", "dice", "russell_rao"]
DISTRIBUTION_METRICS = ["hellinger", "jensen_shannon", "kl_divergence"]
SCIPY_NAMES = {"l2": "euclidean", "l1": "cityblock", "linf": "chebyshev", "lp": "minkowski"}
NAMES = [*PRODUCT_METRICS, *SET_METRICS, *DISTRIBUTION_METRICS]
NAMES += ["l1", "linf", "hamming", "canberra", "bray_curtis"]
METRICS = [tc.Metric(name) for name in NAMES]
METRICS += [tc.Metric("l2", squared=True), tc.Metric("lp", p=3), tc.Metric("lp", p=0.7)]


def stored(rows):
    if isinstance(rows, tc.QuantizedTensor):
        return rows.dequantize("float64").numpy()
    return tc.asarray(rows).astype("float64").numpy()


def distances(x, y, metric):
    metric = tc.Metric(metric) if isinstance(metric, str) else metric
    x, y, name = stored(x), stored(y), metric.name
    with numpy.errstate(all="ignore"):
        if name == "inner_product":
            return numpy.array([(y * row).sum(axis=1) for row in x])
        if name == "hellinger":
            return cdist(numpy.sqrt(x), numpy.sqrt(y)) / numpy.sqrt(2)
        if name == "kl_divergence":
            return numpy.array([rel_entr(row, y).sum(axis=1) for row in x])
    if name in SET_METRICS:
        x, y = x != 0, y != 0
    name = "sqeuclidean" if metric.squared else SCIPY_NAMES.get(name, name.replace("_", ""))
    with numpy.errstate(all="ignore"):
        table = cdist(x, y, name, **({"p": metric.p} if metric.p else {}))
    # For rows in proportion, SciPy may take the root of a sum that rounded below zero.
    return numpy.where(numpy.isnan(table), 0, table) if name == "jensenshannon" else table


def assert_nearest(found, x, y, metric, mask=None):
    """The rows found must be the oracle's, but for those that its own rounding cannot order."""
    metric = tc.Metric(metric) if isinstance(metric, str) else metric
    values, indices = (result.numpy() for result in found)
    table = distances(x, y, metric)
    allowed = numpy.arange(table.shape[1]) if mask is None else numpy.flatnonzero(mask)
    keys = -table if metric.name == "inner_product" else table
    best = allowed[numpy.argsort(keys[:, allowed], axis=1, kind="stable")][:, : indices.shape[1]]
    expected, got = (numpy.take_along_axis(table, at, axis=1) for at in (best, indices))
    floor = {"cosine": 1e-14, "correlation": 1e-14, "jensen_shannon": 1e-7}.get(metric.name, 0)
    numpy.testing.assert_allclose(got, expected, rtol=1e-12, atol=floor)
    with numpy.errstate(over="ignore"):
        rounded = expected.astype(values.dtype)
    numpy.testing.assert_allclose(values, rounded, rtol=2e-7, atol=max(floor, 2e-45))
    assert numpy.isin(indices, allowed).all()
    assert all(len(set(row)) == len(row) for row in indices.tolist())
