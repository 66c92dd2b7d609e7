"""`range_search`, against a full ranking and against SciPy."""

import math

import distance_oracle as oracle
import numpy as np
import pytest
from distance_samples import HARD, normal

import tensorcore as tc
from tensorcore._ops.knn import radius as radius_search


def assert_matches_ranking(index, queries, radius, ranking):
    distances, ids = (part.numpy() for part in ranking)
    with np.errstate(over="ignore"):
        rounded = distances.dtype.type(radius)
    within = distances >= rounded if index.metric.name == "inner_product" else distances <= rounded
    expected = [np.append(0, within.sum(axis=1).cumsum()), distances[within], ids[within]]
    for ours, theirs in zip(index.range_search(queries, radius), expected, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)


@pytest.mark.parametrize("metric", oracle.METRICS, ids=repr)
@pytest.mark.parametrize("scale", [np.float32(1), 1e-200, 1e200])
@pytest.mark.large(keep_one_in=7)
def test_every_metric_at_a_rows_own_distance_and_just_short_of_it(metric, scale):
    rows = np.maximum(normal(200, 10), 0) * np.array(scale)
    index, ranking = tc.FlatIndex(rows, metric), tc.knn(rows[:3], rows, 200, metric)
    own = ranking[0].numpy()[0, 20]
    edges = [np.nextafter(own, own.dtype.type(side)) for side in (-np.inf, np.inf)]
    for radius in (own, *edges, 0, -1, 1e39, math.inf, -math.inf):
        if not math.isnan(radius):
            assert_matches_ranking(index, rows[:3], radius, ranking)


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.large(keep_one_in=12)
def test_the_prefilter_loses_nothing_on_hard_data(kind, name):
    rng = np.random.default_rng(1)
    rows = HARD[kind](rng.standard_normal((1100, 104)), rng).astype(np.float32)
    ranking = tc.knn(rows[:34], rows, 1100, tc.Metric(name, fast=False))
    radius = float(np.nan_to_num(np.sort(ranking[0].numpy()[:, 9])[12]))
    assert_matches_ranking(tc.FlatIndex(rows, name), rows[:34], radius, ranking)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.large
def test_results_too_large_for_one_pass_and_threads_that_share_the_rows(threads, monkeypatch):
    monkeypatch.setattr(radius_search, "PASS_MATCHES", 150)
    rows = normal(9000, 128)
    queries = tc.quantize(rows[:12], "int8:2", axis=0)
    table = oracle.distances(queries, rows, "l2")
    with tc.policy(threads=threads):
        offsets, distances, ids = tc.FlatIndex(rows).range_search(queries, 14)
    expected = [np.argsort(row)[: np.sum(row <= 14)] for row in table]
    assert min(map(len, expected)) < 75 and max(map(len, expected)) > 150
    assert offsets.tolist() == [0, *np.cumsum(list(map(len, expected)))]
    assert ids.tolist() == np.concatenate(expected).tolist()
    np.testing.assert_allclose(distances.numpy(), np.sort(table)[np.sort(table) <= 14], rtol=2e-7)


def test_the_radius_is_rounded_as_the_distances_are():
    bits = tc.asarray(np.tri(10, dtype=bool))
    assert tc.FlatIndex(bits, "hamming").range_search(bits[4], 0.1)[2].tolist() == [4, 3, 5]


@pytest.mark.cpu_only
def test_a_result_that_is_too_large_is_refused_before_it_is_made(monkeypatch):
    monkeypatch.setattr(radius_search, "_matches_in_half_the_memory", lambda: 3_000_000)
    rows = np.broadcast_to(normal(1, 8), (10**7, 8))
    with pytest.raises(MemoryError, match="more than 3,000,000 pairs"):
        tc.FlatIndex(rows[: 10**5], "l1", copy=False).range_search(rows, 1)


def test_limits_and_bad_arguments():
    index = tc.FlatIndex(tc.zeros((5, 1)))
    assert index.range_search([[0], [0]], tc.asarray(1.0), limit=10)[0].tolist() == [0, 5, 10]
    assert index.range_search(tc.zeros((0, 1)), 1)[0].tolist() == [0]
    for radius, limit, error, message in [
        (1, 9, MemoryError, "more than 9 pairs"),
        (1, -1, ValueError, "at least 0"),
        (1, 2.0, TypeError, "limit must be an integer"),
        (math.nan, None, ValueError, "NaN"),
        ("1", None, TypeError, "radius must be a number"),
        ([1, 2], None, TypeError, "radius must be a number"),
    ]:
        with pytest.raises(error, match=message):
            index.range_search([[0], [0]], radius, limit=limit)
