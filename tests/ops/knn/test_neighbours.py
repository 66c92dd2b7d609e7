"""knn and FlatIndex against float64 brute force."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import distance_oracle as oracle
import numpy
import pytest
from distance_samples import HARD, normal, same
from oracle import REAL

import tensorcore as tc
from tensorcore._backend.cpu.knn import dispatch


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.large
def test_prefiltered_and_direct_searches_agree_on_hard_data(kind, name):
    rng = numpy.random.default_rng(1)
    rows = HARD[kind](rng.standard_normal((4300, 104)), rng).astype(numpy.float32)
    queries, rows = rows[:140], rows[100:]
    direct = tc.knn(queries, rows, 7, tc.Metric(name, fast=False))
    oracle.assert_nearest([found[96:104] for found in direct], queries[96:104], rows, name)
    index = tc.FlatIndex(rows, name)
    for count, threads in [(1, 1), (5, 3), (40, 2), (140, 5)]:
        expected = [found[-count:] for found in direct]
        with tc.policy(threads=threads):
            assert same(index.search(queries[-count:], 7), expected)
            assert same(tc.knn(queries[-count:], rows, 7, name), expected)
    # Narrow rows are prefiltered as they are stored.
    narrow = tc.asarray(rows).astype("bfloat16")
    direct = tc.knn(queries[90:110], narrow, 7, tc.Metric(name, fast=False))
    assert same(tc.FlatIndex(narrow, name).search(queries[90:110], 7), direct)


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-170, 0), (1e-60, 0), (1, 1e13), (1e160, 0)])
@pytest.mark.large(keep_one_in=5)
def test_float64_beyond_float32(name, scale, offset):
    rows = numpy.random.default_rng(2).standard_normal((1500, 60)) * scale + offset
    direct = tc.knn(rows[:30], rows[9:], 5, tc.Metric(name, fast=False))
    assert direct[0].dtype is tc.float64
    if name != "inner_product" and not offset:
        assert same([direct[1]], [tc.knn(rows[:30] / scale, rows[9:] / scale, 5, name)[1]])
    assert same(tc.FlatIndex(rows[9:], name).search(rows[:30], 5), direct)
    assert same(tc.knn(rows[:30], rows[9:], 5, name), direct)


@pytest.mark.parametrize("name", ["l2", "cosine", "correlation"])
@pytest.mark.large
def test_the_prefilter_keeps_float64_rows_of_every_scale(name):
    rng = numpy.random.default_rng(3)
    rows = rng.standard_normal((4200, 64))
    rows[::3] *= 10 ** rng.uniform(-320, 307, (1400, 1))
    rows[1000:1030] = rows[:30]
    direct = tc.knn(rows[:130], rows, 5, tc.Metric(name, fast=False))
    assert direct[1][:, 0].tolist() == list(range(130))
    assert same(tc.knn(rows[:130], rows, 5, name), direct)
    for count in (2, 130):
        found = tc.FlatIndex(rows, name).search(rows[:count], 5)
        assert same(found, [part[:count] for part in direct])


@pytest.mark.parametrize(
    ("change", "last_copy"),
    [
        (lambda x: x * 1e20 + 1e22, "codes"),
        (lambda x: numpy.where(numpy.arange(128) < 2, numpy.sign(x) * 100, x), "stored"),
        (lambda x: numpy.where(numpy.arange(128) < 2, numpy.sign(x) * 100, x) + 1e5, "centred"),
        (lambda x: numpy.sign(x[:, :1]) * 1e7 + x, "none"),
    ],
)
@pytest.mark.cpu_only
def test_search_falls_back_only_as_far_as_it_must(change, last_copy, monkeypatch):
    rows, copies, find = change(normal(30_000, 128)), [], dispatch.find_neighbours
    monkeypatch.setattr(dispatch, "find_neighbours", lambda *given: copies.append(find(*given)))
    with tc.policy(threads=1):
        found = tc.FlatIndex(rows).search(rows[:20], 3)
    assert copies == [last_copy]
    oracle.assert_nearest(found, rows[:20], rows, "l2")


@pytest.mark.parametrize("name", oracle.PRODUCT_METRICS)
@pytest.mark.cpu_only
def test_plain_rows_are_prefiltered_by_their_codes(name, monkeypatch):
    rows, copies, find = normal(9000, 128), [], dispatch.find_neighbours
    monkeypatch.setattr(dispatch, "find_neighbours", lambda *given: copies.append(find(*given)))
    tc.FlatIndex(rows, name).search(rows[:20], 3)
    assert copies == ["codes"]


@pytest.mark.cpu_only
def test_rounding_errors_that_all_point_one_way():
    """Rows lose nearly half a step in every column, along the query: the bound's worst case."""
    rng = numpy.random.default_rng(3)
    codes = rng.integers(-100, 100, (3000, 128)).astype(numpy.float32)
    codes[:, 1::2] = -codes[:, ::2]
    rows = codes + rng.choice([-0.49, 0.49], (3000, 1)) * rng.uniform(0.9, 1, (3000, 1))
    rows[:, 0], rows[:, 1] = 127, -127
    rows[::2] = 0
    rows[:, 2] += rng.integers(-60, 1, 3000)
    rows, queries = rows.astype(numpy.float32), numpy.ones((1, 128), numpy.float32)
    found = tc.FlatIndex(rows, "inner_product").search(queries, 100)
    oracle.assert_nearest(found, queries, rows, "inner_product")


@pytest.mark.parametrize("metric", oracle.METRICS, ids=repr)
@pytest.mark.large(keep_one_in=6)
def test_every_metric(metric):
    rows = numpy.maximum(normal(1300, 33), 0)
    oracle.assert_nearest(tc.knn(rows[:50], rows[20:], 9, metric), rows[:50], rows[20:], metric)


@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.large(keep_one_in=9)
def test_every_format(dtype):
    queries, rows = normal(21, 131, 4), tc.asarray(2 * normal(700, 131)).astype(dtype)
    index = tc.FlatIndex(rows)
    for count in (1, 3, 21):
        oracle.assert_nearest(index.search(queries[:count], 4), queries[:count], rows, "l2")
    oracle.assert_nearest(index.search(rows[:5], 4), rows[:5], rows, "l2")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "scheme", [*tc.schemes(), tc.Scheme("uint4", block=48, zero_point=True)], ids=str
)
@pytest.mark.large(keep_one_in=9)
def test_block_scaled_rows(scheme, axis):
    queries, rows = normal(20, 600, 5), tc.quantize(normal(330, 600), scheme, axis=axis)
    index = tc.FlatIndex(rows, "cosine", copy=axis == 0)
    for count in (1, 20):
        oracle.assert_nearest(index.search(queries[:count], 3), queries[:count], rows, "cosine")


def test_scales_beyond_float32():
    scheme = tc.Scheme("int8", block="row", scale="float64", tensor_scale=True)
    codes, queries = (normal(600, 100) * 30).astype(numpy.int8), normal(8, 100, 1) * 30
    rows = tc.QuantizedTensor(codes, numpy.full(600, 1e-60), scheme, tensor_scale=1e60)
    oracle.assert_nearest(tc.FlatIndex(rows).search(queries, 3), queries, rows, "l2")


@pytest.mark.parametrize("width", [1, 2, 9, 513, 2100, 9000, 70_000])
@pytest.mark.large
def test_any_width_and_layout(width):
    rows = normal(min(9000, 3_000_000 // width), width)
    for view in (rows, numpy.asfortranarray(rows), rows[::-2, ::-1]):
        for count in (2, 19):
            queries = normal(count, width, 6)
            oracle.assert_nearest(
                tc.FlatIndex(view, copy=False).search(queries, 2), queries, view, "l2"
            )


@pytest.mark.parametrize("width", [24, 128, 384, 1000])
@pytest.mark.parametrize("name", ["hamming", "jaccard"])
@pytest.mark.large
def test_one_bit_rows_break_ties_by_index(name, width):
    bits = tc.asarray(normal(3001, width) > 0).astype("uint1")
    table = oracle.distances(bits[:35], bits, name)
    for count in (1, 35):
        indices = tc.knn(bits[:count], bits, 20, name)[1].numpy()
        assert (indices == numpy.argsort(table[:count], axis=1, kind="stable")[:, :20]).all()


@pytest.mark.parametrize("k", [1, 2, 150, 400, 2500, 4999, 5000])
@pytest.mark.large
def test_any_k(k):
    queries, rows = normal(6, 100, 7), normal(5000, 100)
    oracle.assert_nearest(tc.FlatIndex(rows).search(queries, k), queries, rows, "l2")


@pytest.mark.large
def test_many_queries_and_few_rows():
    queries, rows = normal(5003, 12, 8), normal(40, 12)
    oracle.assert_nearest(tc.knn(queries, rows, 2), queries, rows, "l2")


@pytest.mark.large
def test_many_groups_of_queries_and_many_rows():
    queries, rows = normal(1100, 4, 8), normal(60_000, 4)
    found = [result[::50] for result in tc.knn(queries, rows, 2)]
    oracle.assert_nearest(found, queries[::50], rows, "l2")


@pytest.mark.parametrize("name", ["l2", "l1"])
@pytest.mark.parametrize("share", [0.002, 0.5])
@pytest.mark.large
def test_mask(name, share):
    queries, rows = normal(20, 100, 9), normal(6000, 100)
    mask = numpy.random.default_rng(0).random(6000) < share
    index = tc.FlatIndex(rows, name)
    oracle.assert_nearest(index.search(queries, 5, mask), queries, rows, name, mask)
    oracle.assert_nearest(tc.knn(queries, rows, 5, name, mask=mask), queries, rows, name, mask)
    with pytest.raises(ValueError, match=f"allows only {mask.sum()} rows"):
        index.search(queries, int(mask.sum()) + 1, mask)


@pytest.mark.parametrize("k", [1, 10, 11, 32, 33])
@pytest.mark.parametrize("name", ["l2", "inner_product"])
@pytest.mark.cpu_only
def test_groups_of_queries_share_the_codes_of_the_allowed_rows(name, k):
    """Rows of small integers tie often, and the segments end inside a block."""
    rng = numpy.random.default_rng(k)
    rows, ids = normal(9001, 101).round(), rng.permutation(9001)
    rows[1::7] = rows[:-1:7]
    queries, mask = rows[:133] + normal(133, 101, 1).round(), rng.random(9001) < 0.35
    index = tc.FlatIndex(rows[:8000], name, ids=ids[:8000])
    index.add(rows[8000:].astype(numpy.int8), ids=ids[8000:])
    by_id, direct = ids.argsort(), tc.Metric(name, fast=False)
    expected = tc.knn(queries, rows[by_id], k, direct, mask=mask[by_id])
    with tc.policy(threads=3):
        assert same(index.search(queries, k, mask), expected)
        assert same(index.search(queries, k, among=ids[mask]), expected)
        assert same(tc.knn(queries, rows[by_id], k, name, mask=mask[by_id]), expected)


def test_case_26_at_any_batch_size():
    rows, query = numpy.zeros((3, 128), numpy.float32), numpy.zeros((1, 128), numpy.float32)
    rows[:, 0], query[0, 0] = [8195, 8193, 8192], 8192
    for count in (1, 1100):
        values, indices = tc.knn(query.repeat(count, 0), rows, 3, "sqeuclidean")
        assert indices.tolist() == [[2, 1, 0]] * count
        assert values.tolist() == [[0, 1, 9]] * count


@pytest.mark.parametrize("metric", oracle.METRICS, ids=repr)
@pytest.mark.large
def test_case_30_equal_rows_come_in_order(metric):
    for count, threads in [(10, 1), (10, 4), (9000, 4)]:
        rows = numpy.tile(numpy.arange(1, 8, dtype=numpy.float32), (count, 1))
        with tc.policy(threads=threads):
            assert tc.FlatIndex(rows, metric).search(rows[:2], 3)[1].tolist() == [[0, 1, 2]] * 2


@pytest.mark.large
def test_add_in_pieces_of_any_size_and_format():
    queries, rows = normal(9, 128, 10), normal(5000, 128).round(1)
    rows[3000:4000] = rows[3000:4000].round()
    index = tc.FlatIndex(rows[:0])
    for row in range(300):
        index.add(rows[row : row + 1])
    for piece in (rows[300:3000], rows[:0], rows[3000:4000].astype(numpy.int8), rows[4000:]):
        index.add(piece)
    assert (len(index), index.width) == (5000, 128)
    assert same(index.search(queries, 30), tc.knn(queries, rows, 30))
    mask = numpy.arange(5000) % 3 == 0
    assert same(index.search(queries, 30, mask), tc.knn(queries, rows, 30, mask=mask))


@pytest.mark.parametrize(
    ("scheme", "axis", "most_segments"),
    [
        (tc.scheme("mxfp4"), 1, 9),
        (tc.Scheme("uint4", block=48, zero_point=True), 1, 9),
        (tc.Scheme("uint8", block="tensor", zero_point=True), 1, 9),
        (tc.scheme("nvfp4").replace(tensor_scale=0.01), 1, 9),
        (tc.scheme("nvfp4"), 1, 9),
        (tc.Scheme("uint4", block="tensor", zero_point=True, tensor_scale=True), 1, 9),
        (tc.Scheme("int4", scale="float64", tensor_scale=True), 1, 100),
        (tc.Scheme("int8", block=2), 0, 100),
    ],
)
@pytest.mark.large
def test_quantized_rows_added_a_few_at_a_time(scheme, axis, most_segments):
    queries, rows = normal(5, 128, 1), normal(300, 128)
    pieces = [tc.quantize(rows[row : row + 3], scheme, axis=axis) for row in range(0, 300, 3)]
    index = tc.FlatIndex(pieces[0])
    for piece in pieces[1:]:
        index.add(piece)
    assert len(index) == 300 and len(index.__getstate__()["rows"]) <= most_segments
    distances = numpy.hstack([tc.pairwise_distance(queries, piece).numpy() for piece in pieces])
    found, indices = index.search(queries, 20)
    assert indices.tolist() == distances.argsort(kind="stable")[:, :20].tolist()
    numpy.testing.assert_allclose(found.numpy(), numpy.sort(distances)[:, :20], rtol=1e-5)


@pytest.mark.large
@pytest.mark.parametrize("metric", ["l2", "cosine", "inner_product"])
def test_rows_with_a_tensor_scale_each_are_joined_with_no_change(metric):
    queries = normal(150, 64, 1).astype(numpy.float64)
    sizes = 10.0 ** numpy.random.default_rng(0).uniform(-3, 3, (700, 1))
    pieces = [tc.quantize(row, "nvfp4") for row in (normal(700, 64) * sizes).astype(numpy.float32)]
    index = tc.FlatIndex(tc.zeros((0, 64)), metric)
    for piece in pieces:
        index.add(piece)
    assert len(index.__getstate__()["rows"]) <= 10
    exact = tc.stack([piece.dequantize("float64") for piece in pieces])
    assert same(index.search(queries, 5), tc.knn(queries, exact, 5, metric))


@pytest.mark.cpu_only
def test_an_addition_does_not_visit_the_segments_that_cannot_be_joined():
    pieces = [tc.ones((1, 4), dtype) for dtype in ("float32", "int8")]
    index = tc.FlatIndex(pieces[0], "l1")
    for row in range(1, 5000):
        index.add(pieces[row % 2])
    tracemalloc.start()
    try:
        index.add(pieces[0])
        assert tracemalloc.get_traced_memory()[1] < 8 * 5000  # a pointer to each
    finally:
        tracemalloc.stop()
    assert index.search([1, 1, 1, 1], 5001)[1].tolist() == list(range(5001))


@pytest.mark.parametrize("make", [normal, lambda *shape: tc.asarray(normal(*shape))])
def test_an_index_owns_its_rows(make):
    rows = make(50, 4)
    index = tc.FlatIndex(rows)
    expected = index.search(normal(3, 4), 5)
    rows[...] = 0
    assert same(index.search(normal(3, 4), 5), expected)


@pytest.mark.parametrize("shape", [(4,), (1, 4), (2, 4)])
def test_one_buffer_may_be_added_again_and_again(shape):
    index, buffer = tc.FlatIndex(tc.zeros((0, 4))), tc.zeros(shape)
    for value in range(5):
        buffer[...] = value
        index.add(buffer)
    expected = numpy.repeat([0, 4, 8, 12, 16], len(index) // 5)
    assert index.search([0, 0, 0, 0], len(index))[0].tolist() == (expected / 2).tolist()


@pytest.mark.parametrize("field", ["codes", "scales", "zero_points", "tensor_scale"])
def test_an_index_owns_every_plane_of_quantized_rows(field):
    scheme = tc.Scheme("uint4", block=8, zero_point=True, tensor_scale=True)
    queries, rows = normal(3, 16, 1), tc.quantize(normal(20, 16), scheme)
    index = tc.FlatIndex(rows)
    expected = index.search(queries, 5)
    getattr(rows, field)[...] = 1
    index.add(rows)
    assert same(index.search(queries, 5, numpy.arange(40) < 20), expected)


@pytest.mark.cpu_only
def test_an_index_outlives_its_file_and_its_pickles_buffers(tmp_path):
    rows, buffers = normal(50, 4), []
    numpy.save(tmp_path / "rows.npy", rows)
    index = tc.FlatIndex(numpy.load(tmp_path / "rows.npy", mmap_mode="r"))
    numpy.save(tmp_path / "rows.npy", -rows)
    data = pickle.dumps(index, 5, buffer_callback=lambda part: buffers.append(bytearray(part)))
    loaded = pickle.loads(data, buffers=buffers)
    buffers[0][:] = bytes(rows.nbytes)
    for each in (index, loaded):
        assert same(each.search(rows[:3], 5), tc.knn(rows[:3], rows, 5))


def test_rows_are_shared_on_request():
    rows = tc.asarray(normal(1000, 8))
    narrow = rows.astype("float16")
    before = tc.memory_stats()["allocated_bytes"]
    index = tc.FlatIndex(rows, "l1", copy=False)
    index.add(narrow, copy=False)
    assert tc.memory_stats()["allocated_bytes"] <= before and len(index) == 2000


@pytest.mark.cpu_only
def test_pickle_and_mapped_rows(tmp_path):
    queries, rows = normal(3, 128, 11), normal(900, 128)
    tc.save(tmp_path / "rows.safetensors", {"rows": tc.asarray(rows)})
    index = tc.FlatIndex(tc.load(tmp_path / "rows.safetensors")["rows"], "cosine", copy=False)
    assert same(index.search(queries, 5), tc.knn(queries, rows, 5, "cosine"))
    index.add(tc.quantize(queries, "mxint8"))
    data = pickle.dumps(index)
    assert b"_ops" not in data and len(data) < 1.01 * rows.nbytes
    assert same(pickle.loads(data).search(queries, 5), index.search(queries, 5))


def test_one_query_as_a_vector_and_none():
    rows = normal(30, 4)
    assert tc.knn(rows[4], rows, 1)[1].tolist() == [4]
    assert tc.knn(tc.quantize(rows[4], "mxint8"), rows, 1)[1].tolist() == [4]
    assert tc.knn(rows[:0], rows, 3)[1].shape == (0, 3)


def test_scores_are_the_ranked_values():
    rows = normal(600, 128)
    values, indices, scores = tc.FlatIndex(rows, "inner_product")._ranked(rows[:3], 4)
    table = oracle.distances(rows[:3], rows, "inner_product")
    expected = numpy.take_along_axis(table, indices.numpy(), axis=1)
    numpy.testing.assert_allclose(-scores.numpy(), expected, rtol=1e-14)
    assert same([values], [(-scores).astype("float32")])


@pytest.mark.large
def test_precision_follows_the_policy_of_each_search():
    rows = normal(2000, 128) + 300
    index, rounded = tc.FlatIndex(rows), tc.asarray(rows).astype("bfloat16")
    with tc.policy(precision="bfloat16"):
        coarse, found = tc.FlatIndex(rows), index.search(rows[:20], 5)
        assert same(coarse.search(rows[:20], 5), found)
    assert same(found, tc.knn(rounded[:20], rounded, 5))
    assert same(coarse.search(rows[:20], 5), index.search(rows[:20], 5))
    assert not same(found, index.search(rows[:20], 5))


@pytest.mark.large
def test_threads_search_while_another_adds():
    rows = normal(4000, 128)
    index, expected = tc.FlatIndex(rows), tc.knn(rows[:20], rows, 5)
    with ThreadPoolExecutor(5) as pool:
        adding = [pool.submit(index.add, rows[:900] + 100) for _ in range(6)]
        assert all(pool.map(lambda _: same(index.search(rows[:20], 5), expected), range(40)))
    assert all(len(future.result()) == 900 for future in adding) and len(index) == 9400


@pytest.mark.parametrize("shape", [(300, 10**8), (10**6, 2000)])
@pytest.mark.cpu_only
def test_ctrl_c_stops_a_search_that_would_take_hours(shape):
    queries, rows = (numpy.broadcast_to(abs(normal(1, 512)), (count, 512)) for count in shape)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            tc.knn(queries, rows, 1, "kl_divergence")
    finally:
        timer.join()


@pytest.mark.parametrize(("dtype", "width"), [("float32", 100), ("float32", 8), ("int4", 384)])
@pytest.mark.large
def test_an_index_adds_at_most_30_percent(dtype, width):
    rows = tc.asarray(normal(20_000, width)).astype(dtype)
    before = tc.memory_stats()["allocated_bytes"]
    index = tc.FlatIndex(rows, copy=False)
    assert tc.memory_stats()["allocated_bytes"] - before <= 0.301 * rows.nbytes
    assert index.search(rows[5], 1)[0].tolist() == [0]


@pytest.mark.cpu_only
def test_scratch_memory_is_bounded():
    """The peak is the process's, so this needs one of its own."""
    script = """
import numpy, tensorcore as tc
rows = tc.broadcast_to(tc.asarray(numpy.arange(384) % 7, dtype="int4"), (60_000, 384))
queries = numpy.ones((600, 384), numpy.float32)
for threads in (2, 64):
    with tc.policy(threads=threads):
        tc.knn(queries, rows, 10, mask=numpy.arange(60_000) < 100)
        tc.pairwise_distance(queries, rows[:2000])
print(tc.memory_stats()["peak_bytes"])
"""
    peak = int(subprocess.check_output([sys.executable, "-c", script]))
    assert peak <= 600 * 2000 * 4 + (64 << 20)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((tc.zeros((1, 4)), 1), ValueError, "4 columns in queries, and 3 in rows"),
        ((tc.zeros((1, 1, 3)), 1), ValueError, "matrix"),
        ((tc.zeros((1, 3)), 0), ValueError, "at least 1"),
        ((tc.zeros((1, 3)), 6), ValueError, "only 5 rows"),
        ((tc.zeros((1, 3)), 1.0), TypeError, "integer"),
        ((tc.zeros((1, 3)), 1, [True] * 4), ValueError, "one per row"),
        ((tc.zeros((1, 3)), 1, [0, 1, 2, 3, 4]), TypeError, "bool"),
    ],
)
@pytest.mark.cpu_only
def test_bad_searches(arguments, error, message):
    with pytest.raises(error, match=message):
        tc.FlatIndex(tc.zeros((5, 3))).search(*arguments)


def test_empty_index_and_bad_addition():
    index = tc.FlatIndex(tc.zeros((0, 3)))
    with pytest.raises(ValueError, match="empty"):
        index.search(tc.zeros((1, 3)), 1)
    with pytest.raises(ValueError, match="2 columns in the new rows, and 3"):
        index.add(tc.zeros((1, 2)))
