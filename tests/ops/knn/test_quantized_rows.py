"""Searches of rows with codebooks, offsets, quantized scales, tiles and permutations."""

import gc

import distance_oracle as oracle
import numpy
import pytest
from distance_samples import normal, same
from plane_oracle import UNNAMED, plane_values, random_tensor

import tensorcore as tc

SCHEMES = {**{name: tc.scheme(name) for name in ("q4_k", "q6_k", "nf4", "sign")}, **UNNAMED}
EMULATED = ("q4_k", "tiles", "permuted")
every_scheme = pytest.mark.parametrize(
    "scheme",
    [
        pytest.param(scheme, id=name, marks=[pytest.mark.large] * (name not in EMULATED))
        for name, scheme in SCHEMES.items()
    ],
)


@every_scheme
@pytest.mark.parametrize("axis", [0, 1])
def test_distances_are_those_of_the_values(scheme, axis):
    for shape in [(40, 70), (3, 1100)]:
        q = random_tensor(scheme, shape, axis)
        values, x = plane_values(q, "float64"), normal(2, shape[1])
        for metric in ("l2", "l1", "inner_product"):
            expected = oracle.distances(x, values, metric)
            tolerance = 1e-5 * abs(expected).max()
            for found in tc.pairwise_distance(x, q, metric), tc.pairwise_distance(q, x, metric).T:
                numpy.testing.assert_allclose(found.numpy(), expected, atol=tolerance)
        oracle.assert_nearest(tc.knn(q, q, 3), values, values, "l2")


@every_scheme
@pytest.mark.parametrize(("axis", "metric"), [(1, "l2"), (1, "inner_product"), (0, "cosine")])
@pytest.mark.large
def test_prefiltered_searches_are_exact(scheme, axis, metric):
    q = random_tensor(scheme, (700, 300), axis)
    values = plane_values(q, "float64")
    queries = numpy.float32(values[:40] + values.std() * normal(40, 300))
    direct = tc.knn(queries, q, 5, tc.Metric(metric, fast=False))
    oracle.assert_nearest([found[:4] for found in direct], queries[:4], values, metric)
    index = tc.FlatIndex(q, metric)
    gc.collect()
    for count, threads in [(1, 1), (5, 3), (40, 2)]:
        expected = [found[:count] for found in direct]
        with tc.policy(threads=threads):
            assert same(index.search(queries[:count], 5), expected)
            assert same(tc.knn(queries[:count], q, 5, metric), expected)


@every_scheme
def test_an_index_takes_additions_of_other_planes(scheme):
    parts = [random_tensor(scheme, (rows, 64), seed=rows) for rows in (20, 21, 7)]
    index = tc.FlatIndex(parts[0])
    for part in parts[1:]:
        index.add(part)
    values, queries = numpy.vstack([plane_values(part, "float64") for part in parts]), normal(3, 64)
    oracle.assert_nearest(index.search(queries, 48), queries, values, "l2")
