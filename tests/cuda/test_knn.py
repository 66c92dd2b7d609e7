"""The GPU's search, with tiles so small that a few rows take every path."""

import distance_oracle as oracle
import numpy
import pytest
from distance_samples import HARD, normal, same

import tensorcore as tc
from tensorcore._backend.cuda.knn import (
    distances as measuring,
    pairwise,
    prefilter as prefiltering,
    search as neighbours,
)
from tensorcore._backend.cuda.runtime import driver, recording


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    sizes = {"TABLE_BYTES": 8000, "SPLIT_ROWS": 1, "PREFILTERED_QUERIES": 2, "PREFILTERED_ROWS": 1}
    for name, size in {**sizes, "ENOUGH_WARPS": 8}.items():
        monkeypatch.setattr(neighbours, name, size)
    monkeypatch.setattr(measuring, "BLOCK_VALUES", 2000)


@pytest.fixture
def pruned(monkeypatch):
    """The number of rows in each block that was prefiltered."""
    counts, prune = [], prefiltering.Prefilter.prune

    def counting(self, rows, *others):
        counts.append(rows.length)
        prune(self, rows, *others)

    monkeypatch.setattr(prefiltering.Prefilter, "prune", counting)
    return counts


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
@pytest.mark.parametrize("kind", HARD)
def test_prefiltered_and_direct_searches_agree_on_hard_data(kind, name, gpu, pruned):
    rng = numpy.random.default_rng(1)
    rows = HARD[kind](rng.standard_normal((1203, 11)), rng).astype(numpy.float32)
    queries, rows = rows[:4], rows[2:]
    there = tc.asarray(rows, device=gpu)
    direct = tc.knn(queries, there, 5, tc.Metric(name, fast=False))
    oracle.assert_nearest(direct, queries, rows, name)
    assert not pruned
    assert same(tc.knn(queries, there, 5, name), direct)
    assert len(pruned) > 1 and len(rows) <= sum(pruned) < 17 / 16 * len(rows)


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-170, 0), (1e-60, 0), (1, 1e13), (1e160, 0)])
def test_float64_beyond_float32(name, scale, offset, gpu):
    rows = numpy.random.default_rng(2).standard_normal((700, 6)) * scale + offset
    rows = tc.asarray(rows, device=gpu)
    direct = tc.knn(rows[:2], rows[1:], 3, tc.Metric(name, fast=False))
    assert same(tc.knn(rows[:2], rows[1:], 3, name), direct)


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
def test_the_prefilter_keeps_float64_rows_of_every_scale(name, gpu, pruned):
    rng = numpy.random.default_rng(3)
    rows = rng.standard_normal((400, 6))
    rows[::2] *= 10 ** rng.uniform(-320, 307, (200, 1))
    found = tc.knn(rows[:12], tc.asarray(rows, device=gpu), 4, name)
    expected = tc.knn(rows[:12], rows, 4, tc.Metric(name, fast=False))
    assert pruned and found[1].tolist() == expected[1].tolist()
    numpy.testing.assert_allclose(found[0].numpy(), expected[0].numpy(), rtol=1e-11)


@pytest.mark.parametrize("name", ["l2", "cosine", "inner_product"])
def test_rows_that_float16_cannot_tell_apart(name, gpu, monkeypatch):
    """In two columns, the rounding of a direction comes near its bound.

    The rows lie close together, and the centre is put far from them.
    """
    monkeypatch.setattr(neighbours, "RECORDED_WORK", 0)
    monkeypatch.setattr(neighbours, "find_centre", lambda *_: tc.zeros(2, "float64", device=gpu))
    rng = numpy.random.default_rng(3)
    angles = rng.uniform(0.53, 0.55, 1500)
    rows = numpy.stack([numpy.cos(angles), numpy.sin(angles)], axis=1)
    queries = rows[rng.integers(1500, size=8)] * 1.001
    found = tc.knn(queries, tc.asarray(rows, device=gpu), 4, name)
    oracle.assert_nearest(found, queries, rows, name)


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
def test_the_bound_prunes_most_rows(name, gpu, monkeypatch):
    """The last block's rows all become the best possible once their bounds are known. The one
    that is returned is then the first that was measured, and they are sorted from the farthest.
    """
    rows, prune = tc.asarray(normal(3000, 16) + 100, device=gpu), prefiltering.Prefilter.prune
    query = rows[:1] + tc.asarray(normal(1, 16, 1), device=gpu)
    decoy = query * (1000 if name == "inner_product" else 1)
    launch, last = measuring.DistanceComputer.run, []

    def swapping(computer, kernel, *arguments):
        if kernel.name == "prune_and_rerank" and last:
            block = last.pop()
            block.values[block.positions] = decoy
        launch(computer, kernel, *arguments)

    def marking(self, block, *others):
        last[:] = [block] * (block.start == 2000)
        prune(self, block, *others)

    best = float(tc.knn(query, rows[:2000], 1, name)[0][0, 0])
    rest = tc.pairwise_distance(query, rows[2000:], tc.Metric(name, fast=False)).numpy()[0]
    monkeypatch.setattr(neighbours, "ENOUGH_WARPS", 2)
    monkeypatch.setattr(measuring.DistanceComputer, "run", swapping)
    monkeypatch.setattr(neighbours, "RECORDED_WORK", 0)
    monkeypatch.setattr(prefiltering.Prefilter, "prune", marking)
    order = numpy.argsort(rest if name == "inner_product" else -rest)
    rows[2000:] = rows.numpy()[2000:][order]
    rows[2999] = rows[int(tc.knn(query, rows[:2000], 1, name)[1][0, 0])]
    found, indices = tc.knn(tc.broadcast_to(query, (2, 16)), rows, 1, name)
    assert float(found[0, 0]) != best and int(indices[0, 0]) > 2950


@pytest.mark.parametrize("k", [1, 31, 33, 70, 256, 257, 400])
def test_any_k_with_ties_and_a_mask(k, gpu):
    queries, rows = normal(2, 3, 1).round(), normal(800, 3).round()
    rows[5::9] = numpy.nan
    mask = numpy.arange(800) % 2 == 1
    found = tc.knn(queries, tc.asarray(rows, device=gpu), k, "sqeuclidean", mask=mask)
    assert found[1].device is gpu
    expected = tc.knn(queries, rows, k, "sqeuclidean", mask=mask)
    numpy.testing.assert_equal([x.numpy() for x in found], [x.numpy() for x in expected])


@pytest.mark.parametrize("name", ["cosine", "l1"])
def test_an_index_of_segments_in_several_formats_and_many_groups(name, gpu):
    queries, rows = normal(19, 40, 1), normal(330, 40)
    parts = [
        tc.asarray(rows[:100]).astype("int3"),
        tc.quantize(rows[100:220], "nvfp4"),
        tc.quantize(rows[220:300], "mxfp4", axis=0),
        tc.asarray(rows[300:])[::-1, ::-1],
    ]
    ours, theirs = tc.FlatIndex(parts[0].to_device(gpu), name), tc.FlatIndex(parts[0], name)
    for part in parts[1:]:
        ours.add(part.to_device(gpu))
        theirs.add(part)
    mask = numpy.arange(330) % 7 > 0
    found, expected = ours._ranked(queries, 6, mask), theirs._ranked(queries, 6, mask)
    assert found.indices.tolist() == expected.indices.tolist()
    numpy.testing.assert_allclose(found.scores.numpy(), expected.scores.numpy(), rtol=1e-13)


@pytest.mark.parametrize("name", ["l2", "inner_product"])
def test_ids_filters_and_radii_with_the_prefilter_and_with_sorting(name, gpu, monkeypatch):
    for constant in ("PREFILTERED_QUERIES", "PREFILTERED_ROWS"):
        monkeypatch.setattr(neighbours, constant, 2)
    monkeypatch.setattr(neighbours, "MOST_INSERTED_K", 5)
    rows, ids = normal(400, 6).round(), numpy.random.default_rng(0).permutation(400) - 200
    queries = rows[:9]
    indexes = [tc.FlatIndex(tc.asarray(rows, device=at), name, ids=ids) for at in (gpu, "cpu")]
    for index in indexes:
        index.remove(ids[::7])
        index.add(rows[:50])
    for only in ({}, {"among": ids[::10]}):
        for ask in (
            lambda index, only: index.search(queries, 1, **only),
            lambda index, only: index.search(queries, 9, **only),
            lambda index, only: index.range_search(queries, 2, **only),
        ):
            found, expected = (ask(index, only) for index in indexes)
            assert same(found, expected) and found[-1].size


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_a_precision_rounds_the_rows_as_on_the_cpu(precision, gpu):
    rows, metric = normal(500, 8) + 300, tc.Metric(precision=precision)
    found = tc.knn(rows[:3], tc.asarray(rows, device=gpu), 5, metric)
    assert same(found, tc.knn(rows[:3], rows, 5, metric))
    assert not same(found, tc.knn(rows[:3], rows, 5))


def recorded_searches(gpu):
    return [key[0] for key in driver.gpu(gpu).recordings].count(neighbours._plan_search)


def test_a_repeated_search_is_replayed_and_never_as_another(gpu):
    """Each case differs from the first in one thing. The second lap has new values and memory."""

    def indexed(queries, rows, ids):
        return tc.FlatIndex(rows, ids=ids).search(queries, 3)

    def rounded(queries, rows):
        with tc.policy(precision="bfloat16"):
            return tc.knn(queries, rows, 3)

    def on_a_stream(queries, rows):
        with tc.Stream(rows.device):
            return tc.knn(queries, rows, 3)

    cases = [
        lambda x, y, lap: tc.knn(x, y, 3),
        lambda x, y, lap: tc.knn(x, y, 4),
        lambda x, y, lap: tc.knn(x[:1], y, 3),
        lambda x, y, lap: tc.knn(y[1:9], y, 3),
        lambda x, y, lap: tc.knn(x, y, 3, "sqeuclidean"),
        lambda x, y, lap: tc.knn(x, y, 3, "cosine"),
        lambda x, y, lap: tc.knn(x[:1], y, 3, tc.Metric("lp", p=3)),
        lambda x, y, lap: tc.knn(x[:1], y, 3, tc.Metric("lp", p=4)),
        lambda x, y, lap: tc.knn(x, y[::-1], 3),
        lambda x, y, lap: tc.knn(x, y.reshape(6, -1).T, 3),
        lambda x, y, lap: tc.knn(x, y.astype("bfloat16"), 3),
        lambda x, y, lap: tc.knn(x, y, 3, mask=numpy.arange(260) % 4 != lap),
        lambda x, y, lap: indexed(x, y, numpy.arange(260)[::-1] * (lap + 2)),
        lambda x, y, lap: rounded(x, y),
        lambda x, y, lap: on_a_stream(x, y),
    ]
    kept, recorded = [], []
    for lap in range(2):
        here = [tc.asarray(normal(count, 6, seed=count + lap)) for count in (8, 260)]
        kept.append([matrix.to_device(gpu) for matrix in here])
        for case in cases:
            found, expected = case(*kept[-1], lap), case(*here, lap)
            assert found[1].tolist() == expected[1].tolist()
            numpy.testing.assert_allclose(found[0].numpy(), expected[0].numpy(), 1e-6, 1e-12)
        recorded.append(recorded_searches(gpu))
    assert recorded == [len(cases) - 1] * 2  # a stream is no part of a recording


@pytest.mark.parametrize(("name", "queries"), [("l1", 1), ("cosine", 1), ("cosine", 3)])
def test_one_recording_serves_many_sizes_and_filters(name, queries, gpu, record):
    """Three queries are prefiltered. Rows past an index's end would be the nearest."""
    rows, rng = normal(1100, 5).round(1), numpy.random.default_rng(0)
    asked = rows[-queries:]
    there, ids = tc.asarray(rows, device=gpu), rng.permutation(1100) - 500

    def check(size, labels, **only):
        indexes = (tc.FlatIndex(x[:size], name, ids=labels, copy=False) for x in (there, rows))
        record.clear()
        found, expected = (index.search(asked, 3, **only) for index in indexes)
        assert not record.host_waited()
        assert found[1].tolist() == expected[1].tolist()
        numpy.testing.assert_allclose(found[0].numpy(), expected[0].numpy(), 1e-6, 1e-12)

    for extra in (0, 3, 1):
        size = 1088 - 21 * extra
        check(size, range(-extra, size - extra))
        check(size, ids[:size], mask=rng.permutation(size) < 900 + extra)
        check(size, ids[:size], among=rng.choice(ids[:size], 128 - extra, replace=False))
        assert recorded_searches(gpu) == 3


@pytest.mark.parametrize("name", ["l1", "correlation"])
def test_an_index_under_edits_is_replayed_segment_by_segment(name, gpu):
    """The largest segment has several buffers for each query, and the smallest is below `k`."""
    rows, counts = normal(500, 6).round(), []
    for extra in range(3):
        indexes = [tc.FlatIndex(tc.asarray(rows[:0], device=at), name) for at in (gpu, "cpu")]
        for index in indexes:
            for part in (rows[: 400 - extra], rows[400 : 440 + extra], rows[497 + extra :]):
                index.add(part)
            index.remove(range(extra + 1))
        found, expected = (index.search(rows[-3:] + 0.25, 5) for index in indexes)
        assert found[1].tolist() == expected[1].tolist()
        counts.append(recorded_searches(gpu))
    assert counts == [3] * 3


def test_a_recorded_search_of_several_groups(gpu, pruned, monkeypatch):
    monkeypatch.setattr(neighbours, "PREFILTERED_VALUES", 24)
    for seed in range(2):
        queries, rows = normal(7, 6, seed), normal(41, 6, seed + 2)
        found = tc.knn(queries, tc.asarray(rows, device=gpu), 2, "cosine")
        oracle.assert_nearest(found, queries, rows, "cosine")
        assert sum(pruned) == 2 * 42  # the size that 41 rounds up to


def test_the_blocks_of_a_recorded_search_share_their_buffers(gpu, pruned, monkeypatch):
    rows = tc.asarray(normal(2000, 4), device=gpu)
    sizes, run = [], recording.Recorder.new_array

    def noting(recorder, *given):
        array = run(recorder, *given)
        sizes[:] = [nbytes for nbytes, _, _ in recorder.buffers]
        return array

    monkeypatch.setattr(recording.Recorder, "new_array", noting)
    assert tc.knn(rows[:8], rows, 1)[1].tolist() == [[i] for i in range(8)]
    assert len(pruned) == 9 and neighbours.TABLE_BYTES < sum(sizes) < 3 * neighbours.TABLE_BYTES


@pytest.mark.parametrize("name", ["l2", "correlation", "inner_product"])
def test_column_major_rows_give_the_same_bits(name, gpu, pruned):
    rows = tc.asarray(normal(301, 37), device=gpu)
    by_column = rows.T.copy().T
    for count in (1, 5):
        found = tc.knn(by_column[:count], by_column, 3, name)
        assert same(found, tc.knn(rows[:count], rows, 3, name))
        oracle.assert_nearest(found, rows[:count].numpy(), rows.numpy(), name)
    assert pruned


@pytest.fixture
def multiplied(monkeypatch):
    """The shape of each block of distances that matmuls filled. They take small ones too."""
    shapes, fill = [], pairwise._fill_block
    sizes = {"FEWEST_ROWS": 1, "FEWEST_PAIRS": 1, "MOST_QUERIES": 6, "PRODUCT_BYTES": 1000}
    for name, size in sizes.items():
        monkeypatch.setattr(pairwise, name, size)
    monkeypatch.setattr(
        pairwise, "_fill_block", lambda *given: shapes.append(given[2].shape) or fill(*given)
    )
    return shapes


@pytest.mark.parametrize("name", ["l2", "sqeuclidean", "cosine", "correlation"])
@pytest.mark.parametrize("kind", HARD)
def test_distances_on_the_tensor_cores_keep_their_bound(kind, name, gpu, multiplied):
    rng = numpy.random.default_rng(1)
    rows = HARD[kind](rng.standard_normal((61, 11)), rng).astype(numpy.float32)
    rows = (rows.view(numpy.uint32) & 0xFFFFE000).view(numpy.float32)  # TF32 holds these
    there = tc.asarray(rows, device=gpu)
    expected = tc.pairwise_distance(rows[:9], rows, tc.Metric(name, fast=False)).numpy()
    tc.pairwise_distance(there[:9], there, name)
    assert not multiplied
    with tc.policy(allow_tf32=True):
        found = tc.pairwise_distance(there[:9], there, name).numpy()
    assert len(multiplied) > 2
    numpy.testing.assert_allclose(found, expected, 1e-3, 0 if name[0] != "c" else 1e-14)


@pytest.mark.parametrize("by_column", [False, True])
def test_far_rows_are_measured_by_the_matmuls_alone(by_column, gpu, multiplied, monkeypatch):
    """The rows are spoiled once their directions are known, so a direct sum would show."""
    x, y = (tc.asarray(normal(n, 1100, n) + 5).astype("float16") for n in (3, 9))
    gaps = x.numpy().astype(float)[:, None] - y.numpy().astype(float)
    queries, run = x.to_device(gpu), measuring.DistanceComputer.run
    rows = y.T.copy().to_device(gpu).T if by_column else y.to_device(gpu)

    def spoiling(computer, kernel, *arguments):
        if kernel.name == "finish_distances":
            queries[...] = 0
        run(computer, kernel, *arguments)

    monkeypatch.setattr(measuring.DistanceComputer, "run", spoiling)
    found = tc.pairwise_distance(queries, rows, tc.Metric(allow_tf32=True))
    # Without the cross terms, the error is above this.
    numpy.testing.assert_allclose(found.numpy(), numpy.linalg.norm(gaps, axis=2), 2e-6)


def test_operands_on_two_devices(gpu):
    here, there = tc.zeros((3, 2)), tc.zeros((3, 2), device=gpu)
    for call in (
        lambda: tc.knn(here, there, 1),
        lambda: tc.pairwise_distance(there, here),
        lambda: tc.FlatIndex(there).add(here),
        lambda: tc.knn(there, there, 1, mask=tc.ones(3, "bool")),
    ):
        with pytest.raises(ValueError, match=r"cuda:0.*cpu"):
            call()


def test_rows_with_a_tensor_scale_each_are_joined(gpu):
    rows = tc.random.default_rng(0).normal(size=(12, 32), device=gpu)
    pieces = [tc.quantize(row, "nvfp4") for row in rows]
    index = tc.FlatIndex(rows[:0])
    for piece in pieces:
        index.add(piece)
    assert len(index.__getstate__()["rows"]) <= 3
    exact = tc.stack([piece.dequantize("float64") for piece in pieces])
    found, expected = index.search(exact, 3), tc.knn(exact, exact, 3)
    assert [part.tolist() for part in found] == [part.tolist() for part in expected]
