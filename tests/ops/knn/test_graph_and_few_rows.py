"""`knn_graph`, and the search of few rows by many queries."""

import distance_oracle as oracle
import numpy
import pytest
from distance_samples import HARD, normal, same

import tensorcore as tc
from tensorcore._backend.cpu.knn import few_rows
from tensorcore._ops.knn import graph


@pytest.mark.parametrize(("count", "k"), [(2, 1), (60, 3), (60, 59), (700, 4)])
@pytest.mark.parametrize("name", ["l2", "inner_product", "l1"])
@pytest.mark.large(keep_one_in=3)
def test_no_row_is_its_own_neighbour_even_among_duplicates(name, count, k, monkeypatch):
    monkeypatch.setattr(graph, "BATCH_NEIGHBOURS", 1000)
    rows = normal(count, 100).round()
    rows[::5] = rows[0]
    table = oracle.distances(rows, rows, name)
    keys = -table if name == "inner_product" else table.copy()
    numpy.fill_diagonal(keys, numpy.inf)
    expected = keys.argsort(kind="stable")[:, :k]
    distances, indices = tc.knn_graph(rows, k, name)
    assert indices.tolist() == expected.tolist()
    assert distances.tolist() == numpy.float32(numpy.take_along_axis(table, expected, 1)).tolist()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_graph_of_quantized_rows(axis, monkeypatch):
    monkeypatch.setattr(graph, "BATCH_BYTES", 200)
    rows = tc.quantize(normal(40, 32), "nvfp4", axis=axis)
    assert same(tc.knn_graph(rows, 3), [part[:, 1:] for part in tc.knn(rows, rows, 4)])
    with pytest.raises(ValueError, match="k is 40, but each row has only 39 other rows"):
        tc.knn_graph(rows, 40)


@pytest.fixture
def packed(monkeypatch):
    """Whether each search that tried it could pack its rows."""
    outcomes, find = [], few_rows.find_among_few

    def recorded(*arguments):
        outcomes.append(find(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(few_rows, "find_among_few", recorded)
    return outcomes


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.cpu_only
def test_few_rows_of_hard_data(kind, name, packed):
    rng = numpy.random.default_rng(1)
    for width, count, k in [(3, 130, 1), (37, 200, 1), (70, 101, 9), (102, 300, 2)]:
        queries = HARD[kind](rng.standard_normal((601, width)), rng).astype(numpy.float32)
        rows = numpy.nan_to_num(queries[:count], nan=1, posinf=2, neginf=3)
        found = tc.knn(queries, rows, k, name)
        assert same(found, tc.knn(queries, rows, k, tc.Metric(name, fast=False)))
    assert len(packed) == 4 and (all(packed) or kind != "plain")


@pytest.mark.parametrize(
    ("count", "width", "k"), [(2, 1, 1), (64, 2, 32), (2000, 5, 2), (70, 999, 1)]
)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.cpu_only
def test_few_rows_of_any_shape_and_scale(count, width, k, scale, packed):
    queries = normal(max(count, 3_000_000 // count // (width + 32), 70), width, 1) * numpy.float64(
        scale
    )
    rows = normal(count, width) * numpy.float64(scale)
    queries[:6] *= [[0], [1e-300], [1e-9], [1e5], [1e200], [numpy.nan]]
    assert same(tc.knn(queries, rows, k), tc.knn(queries, rows, k, tc.Metric(fast=False)))
    assert packed == [True]


@pytest.mark.cpu_only
def test_few_rows_whose_rounding_errors_all_point_one_way(packed):
    """Each code is nearly half a step off, along or against the query: the bound's worst case."""
    rng, width = numpy.random.default_rng(0), 64
    signs = rng.choice([-1, 1], (400, width))
    codes = rng.permuted(numpy.tile([3999, 4001], (400, width // 2)), axis=1) * signs
    rows = numpy.float32(codes + 0.49 * rng.choice([-1, 1], (400, 1)))[abs(signs.sum(1)) == 4]
    rows = numpy.vstack([rows, -rows, 0 * rows])
    queries = numpy.ones((900, width), numpy.float32)
    direct = tc.knn(queries, rows, 3, tc.Metric("inner_product", fast=False))
    assert same(tc.knn(queries, rows, 3, "inner_product"), direct) and packed == [True]


@pytest.mark.parametrize("side", ["rows", "queries"])
@pytest.mark.cpu_only
def test_few_rows_whose_errors_as_bytes_all_point_one_way(side, packed):
    """Rounding to bytes takes the most from the nearest row's product, and adds to the next's."""
    rows, queries = numpy.zeros((512, 128), numpy.float32), numpy.zeros((512, 128), numpy.float32)
    if side == "rows":
        rows[:2], queries[:] = [[0.49], [0.51]], 16
        rows[0, 2:5], rows[:2, :2], queries[:, :2] = 2.49, [64, 0], [0, 127]
    else:
        signs = numpy.resize(numpy.float32([1, -1]), 128)
        rows[:2], queries[:] = [20 * signs, -19.8 * signs], 0.5 - 0.01 * signs
        queries[:, 0], queries[:, 1] = 127, 124.5
    rows[2:] = -rows[:2].sum(axis=0) / 2 * (numpy.arange(510) % 7 == 0)[:, None]
    oracle.assert_nearest(tc.knn(queries, rows, 1, "ip"), queries, rows, "inner_product")
    assert packed == [True]


@pytest.mark.parametrize("period", [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [1] * 2 + [0] * 128])
@pytest.mark.cpu_only
def test_few_rows_whose_products_fill_16_bits(period, packed):
    """A query that equals a row has the largest sums that their bytes allow."""
    rng = numpy.random.default_rng(0)
    signs = numpy.float32(rng.choice([-1, 1], (300, 130)) * numpy.resize(period, 130))
    rows, queries = numpy.vstack([signs, 0 * signs]), numpy.vstack([signs, signs])
    oracle.assert_nearest(tc.knn(queries, rows, 1, "ip"), queries, rows, "inner_product")
    assert packed == [True]


@pytest.mark.parametrize("width", [8, 128])
@pytest.mark.cpu_only
def test_few_rows_that_tie_or_nearly_tie_with_a_later_one(width, packed):
    rows = numpy.tile(normal(64, width), (4, 1))
    rows[128:] *= 1 + 1e-6 * normal(128, width, 2)
    queries, ids = normal(600, width, 1), numpy.arange(256)[::-1]
    found = tc.FlatIndex(rows, ids=ids).search(queries, 1)
    assert same(found, tc.knn(queries, rows[::-1], 1, tc.Metric(fast=False))) and packed == [True]


@pytest.mark.cpu_only
def test_few_rows_that_a_filter_leaves_in_an_edited_index(packed):
    rows, queries, ids = normal(900, 40).round(), normal(800, 40, 1), numpy.arange(900)[::-1]
    rows[::2] = rows[1::2]
    index = tc.FlatIndex(rows[:800], ids=ids[:800])
    index.add(rows[800:].astype(numpy.int8), ids=ids[800:])
    index.remove(range(0, 900, 9))
    mask = (numpy.arange(900) % 9 > 0) & (numpy.arange(900) < 200)
    found = index.search(queries, 2, among=range(200))
    assert packed == [True]
    oracle.assert_nearest(found, queries, rows[::-1], "l2", mask)
    assert same(found, tc.knn(queries, rows[::-1], 2, tc.Metric(fast=False), mask=mask))
