"""Ids, edits and filters, against a plain dictionary and SciPy."""

import gc
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distance_samples import normal, same
from scipy.spatial.distance import cdist

import tensorcore as tc
from tensorcore._index import contents

LEAST, MOST = -(2**63), 2**63 - 1
SCIPY_NAMES = {"l2": "euclidean", "l1": "cityblock"}


class Model:
    """A dictionary of rows. They hold small integers, so ties are many and every sum is exact."""

    def __init__(self, rng, metric, storage, width, path):
        self.rng, self.metric, self.width, self.path = rng, metric, width, path
        self.index = tc.FlatIndex(tc.zeros((0, width)), metric, storage=storage)
        self.rows, self.next_id, self.device = {}, 0, tc.zeros(1).device

    def new_rows(self, count):
        rows = self.rng.integers(-2, 3, (count, self.width)).astype(np.float32)
        rows[:, 0] = 7  # so that int4 has a scale of 1
        rows[self.rng.random(count) < 0.2] = rows[:1]
        return rows

    def some_ids(self):
        share = self.rng.choice([0, 0.01, 0.1, 0.6, 1], p=[0.1, 0.35, 0.3, 0.2, 0.05])
        ids = self.rng.permutation(np.array(list(self.rows), np.int64))
        return ids[: int(np.ceil(share * len(ids)))]

    def step_add(self):
        rows = self.new_rows(self.rng.choice([0, 1, 2, 30, 250]))
        ids = self.index.add(rows.astype(self.rng.choice(["float32", "float32", "int8"])))
        assert ids.tolist() == list(range(self.next_id, self.next_id + len(rows)))
        self.store(ids.tolist(), rows)

    def step_add_or_replace(self):
        new = self.rng.integers(-(10**6), 10**6, self.rng.choice([1, 40, 300]))
        ids = self.rng.permutation(np.union1d(self.some_ids(), new))
        rows = self.new_rows(len(ids))
        assert self.index.add(rows, ids=ids).tolist() == ids.tolist()
        self.store(ids.tolist(), rows)

    def store(self, ids, rows):
        for id, row in zip(ids, rows, strict=True):
            self.rows.pop(id, None)
            self.rows[id], self.next_id = row, max(self.next_id, id + 1)

    def step_remove(self):
        ids = self.some_ids()
        with pytest.raises(KeyError, match="not in the index"):
            self.index.remove([*self.some_ids(), MOST])
        assert self.index.remove(ids) == len(ids)
        for id in ids.tolist():
            del self.rows[id]
        assert not any(id in self.index for id in ids[:3])

    def step_get(self):
        ids = self.some_ids()[:50].repeat(2)
        assert self.index.get(ids).tolist() == [self.rows[id].tolist() for id in ids.tolist()]

    def step_reopen(self):
        if self.rng.random() < 0.3:
            self.index = pickle.loads(pickle.dumps(self.index))
        else:
            self.index.save(self.path)
            self.index = tc.FlatIndex.load(self.path, device=self.device)

    def check_queries(self):
        queries, ids = self.new_rows(self.rng.choice([1, 5, 40])), np.array(list(self.rows), int)
        rows, allowed, filters = np.array(list(self.rows.values())), np.ones(len(ids), bool), {}
        if self.rng.random() < 0.4:
            allowed = filters["mask"] = self.rng.random(len(ids)) < self.rng.choice([0.03, 0.7])
        if self.rng.random() < 0.4:
            filters["among"] = [*self.some_ids(), *self.some_ids(), LEAST]
            allowed = allowed & np.isin(ids, filters["among"])
        rows, ids = rows.reshape(-1, self.width)[allowed], ids[allowed]
        if self.metric == "inner_product":
            keys = -(table := queries @ rows.T)
        else:
            keys = table = np.float32(cdist(queries, rows, SCIPY_NAMES[self.metric]))
        order = np.lexsort((np.broadcast_to(ids, keys.shape), keys))
        table, keys = np.take_along_axis(table, order, 1), np.take_along_axis(keys, order, 1)

        k = self.rng.choice([1, 7, 300])
        distances, found = self.index.search(queries, k, partial=True, **filters)
        assert (distances.tolist(), found.tolist()) == (
            table[:, :k].tolist(),
            ids[order[:, :k]].tolist(),
        )
        if len(ids):
            place = self.rng.integers(min(len(ids), 30))
            within = keys <= keys[0, place]
            offsets, distances, found = self.index.range_search(queries, table[0, place], **filters)
            assert offsets.tolist() == [0, *within.sum(axis=1).cumsum()]
            assert (distances.tolist(), found.tolist()) == (
                table[within].tolist(),
                ids[order][within].tolist(),
            )


@pytest.mark.parametrize(
    ("seed", "metric", "storage", "width"),
    [
        (0, "l2", None, 104),
        (1, "inner_product", "float32", 128),
        (2, "l1", "int4", 5),
        (3, "l2", "int4:row", 131),
    ],
)
def test_any_sequence_of_steps_agrees_with_a_dictionary(
    seed, metric, storage, width, tmp_path, monkeypatch, pytestconfig
):
    monkeypatch.setattr(contents, "SMALL_BYTES", 20_000)
    monkeypatch.setattr(contents, "JOINED_AT_ONCE", 3)
    model = Model(np.random.default_rng(seed), metric, storage, width, tmp_path / "index")
    steps = [getattr(model, name) for name in dir(model) if name.startswith("step_")]
    for _ in range(12 if pytestconfig.getoption("--device") == "emulated" else 90):
        model.rng.choice(steps)()
        assert (len(model.index), model.index.ids.tolist()) == (len(model.rows), list(model.rows))
        with tc.policy(threads=int(model.rng.integers(1, 4))):
            model.check_queries()


def test_ids_span_int64_and_come_in_any_container():
    index = tc.FlatIndex(tc.ones((3, 2)), ids=[MOST, LEAST, 0])
    assert index.search([1, 1], 3)[1].tolist() == [LEAST, 0, MOST]
    for ids in (0, np.uint8(0), {0}, (0, 0), range(1), tc.asarray([0], "int4")):
        assert index.search([1, 1], 3, among=ids, partial=True)[1].tolist() == [0]
    assert tc.FlatIndex(tc.ones((2, 2)), ids=range(0, 2**60 + 1, 2**60)).ids.tolist() == [0, 2**60]
    assert MOST in index and index.ids[1] in index
    assert not any(other in index for other in (1, 2**63, "0", None, 0.5))
    assert index.get(LEAST).shape == (2,) and index.get([]).shape == (0, 2)
    with pytest.raises(OverflowError, match="pass ids="):
        index.add([1, 1])
    assert pickle.loads(pickle.dumps(tc.FlatIndex([[1]], ids=MOST))).ids.tolist() == [MOST]


def test_the_ids_of_a_search_give_their_rows_and_an_iterator_is_a_filter():
    rows = normal(30, 4)
    index = tc.FlatIndex(rows)
    _, ids = index.search(rows[:5], 3, among=(id for id in range(30) if id % 2))
    assert (np.array(ids.tolist()) % 2).all()
    assert index.get(ids).tolist() == rows[np.array(ids.tolist())].tolist()
    assert index.get(ids[:, :0]).shape == (5, 0, 4)


def test_default_ids_are_never_used_twice_and_the_caller_cannot_change_ids():
    given = np.array([5, 2])
    index = tc.FlatIndex(tc.zeros((0, 1)))
    index.add([[1], [2]], ids=given)[...] = 0
    given[...] = index.ids[...] = 0
    assert index.ids.tolist() == [5, 2]
    assert index.remove([5, 2, 9], missing_ok=True) == 2
    assert index.add([3]).tolist() == [6]


@pytest.mark.parametrize(
    ("rows", "ids", "error", "message"),
    [
        ([[1], [2]], [0, 0], ValueError, "0 is given twice"),
        ([[1], [2]], [0], ValueError, "2 rows, but 1 ids"),
        ([[1], [2]], [[0, 1]], ValueError, "must be a vector"),
        ([[1], [2]], [0, 1.5], TypeError, "must be integers"),
        ([[1], [2]], [True, False], TypeError, "must be integers"),
        ([[1], [2]], tc.asarray([0, 1], "uint1"), TypeError, "not flags"),
        ([[1], [2]], ["a", None], TypeError, "must be integers"),
        ([[1], [2]], [-1, 2**63], OverflowError, "must fit int64"),
        ([[1], [2]], np.uint64([0, 2**63]), OverflowError, "must fit int64"),
        ([[1], [200]], [0, 1], OverflowError, "200"),
        ([[1, 2]], [0], ValueError, "widths differ"),
    ],
)
def test_a_refused_edit_changes_nothing(rows, ids, error, message):
    index = tc.FlatIndex([[5], [6]], storage="int8")
    with pytest.raises(error, match=message):
        index.add(rows, ids=ids)
    assert index.get(index.ids).tolist() == [[5], [6]]


def test_an_edit_that_fails_at_its_last_step_changes_nothing(monkeypatch):
    def fail(*arguments, **keywords):
        raise MemoryError

    rows = normal(100, 4)
    index = tc.FlatIndex(rows)
    index.remove(0)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(contents.Contents, "prepared", fail)
        index.add(rows[:3], ids=[1, 2, 3])
    index.remove([3, 50])
    assert index.ids.tolist() == [1, 2, *range(4, 50), *range(51, 100)]
    assert 1 in index and index.search(rows[1:3], 1)[1].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "storage",
    ["BF16", "e4m3fn", "int8:row", "nvfp4", "Q4_K", "sign", "e4m3fn:16x16", "mxfp4:search"],
)
def test_storage(storage, tmp_path):
    rows = normal(40, 256)
    is_plain = storage in ("BF16", "e4m3fn")
    expected = tc.asarray(rows).astype(storage) if is_plain else tc.quantize(rows, storage)
    values = expected if is_plain else expected.dequantize()
    with tc.policy(rounding="toward_zero"):
        tc.FlatIndex(rows[:0], storage=storage).save(tmp_path / "index")
        index = tc.FlatIndex.load(tmp_path / "index", device=values.device)
        index.add(rows)
    assert index.storage == (expected.dtype if is_plain else expected.scheme)
    assert same(index.search(rows[:3], 5), tc.knn(rows[:3], expected, 5))
    index.remove(range(0, 40, 2))
    assert same([index.get(index.ids)], [values[1::2]])


def test_rows_with_flat_scales_are_kept_and_saved_but_are_no_storage(tmp_path):
    inner = tc.Scheme("uint8", block=4, codebook=np.linspace(0, 1, 256).tolist())
    scheme, rng = tc.scheme("nf4").replace(scale=inner, flat_scales=True), np.random.default_rng(0)
    rows = tc.QuantizedTensor(
        tc.asarray(rng.integers(0, 16, (10, 192))).astype("uint4"),
        rng.integers(0, 256, (10, 3), np.uint8),
        scheme,
        super_scales=rng.random(8, np.float32),
        scale_offset=tc.asarray(0.25, dtype="float32"),
    )
    with pytest.raises(ValueError, match="flat_scales, so it cannot be the storage"):
        tc.FlatIndex(rows, storage=scheme)
    index, values = tc.FlatIndex(rows), rows.dequantize()
    for removed in ([], [3]):
        index.remove(removed)
        index.save(tmp_path / "index")
        opened = tc.FlatIndex.load(tmp_path / "index", device=values.device)
        assert same([opened.get(index.ids)], [values[index.ids]])
        assert same(
            opened.search(values, 2),
            tc.knn(values, values, 2, mask=np.isin(range(10), index.ids.tolist())),
        )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("storage", ["int8:tensor", "e4m3fn:4x4", "int8:row", "nvfp4"])
def test_a_row_that_is_not_finite_spoils_no_other(storage, bad):
    rows = normal(3, 16)
    index = tc.FlatIndex(rows[:0], storage=storage)
    rows[0, 0] = bad
    if storage in ("int8:tensor", "e4m3fn:4x4"):
        with pytest.raises(ValueError, match="NaN or infinity"):
            index.add(rows)
        index.add(rows[:1])
        rows = rows[1:]
    index.add(rows)
    assert index.search(rows[-2:], 3)[1].tolist() == [[1, 2, 0], [2, 1, 0]]


def test_single_rows_in_tiles_are_joined_and_keep_their_values():
    rows = normal(32, 16)
    index = tc.FlatIndex(rows[:0], storage="e4m3fn:8x8")
    for row in rows:
        index.add(row)
    assert len(index._contents.segments) <= 5
    expected = [tc.quantize(row[None], "e4m3fn:8x8").dequantize().tolist()[0] for row in rows]
    assert index.get(index.ids).tolist() == expected


def test_mixed_formats_are_returned_exactly():
    index = tc.FlatIndex(np.int32([[2**24 + 1]]))
    index.add(np.float32([0.5]))
    assert index.get([0, 1]).tolist() == [[2**24 + 1], [0.5]]


def test_too_few_rows():
    index = tc.FlatIndex(normal(5, 2))
    with pytest.raises(ValueError, match="k is 3, but the filter allows only 2 rows"):
        index.search([0, 0], 3, among=[1, 2, 77])
    assert index.search(normal(4, 2), 3, among=[], partial=True)[1].shape == (4, 0)
    index.remove(index.ids)
    assert index.search([0, 0], 3, partial=True)[0].shape == (0,)
    assert index.search([0, 0], 3, mask=[], partial=True)[0].shape == (0,)
    assert [part.tolist() for part in index.range_search([0, 0], 9)] == [[0, 0], [], []]


@pytest.mark.cpu_only
def test_a_search_during_edits_sees_one_state():
    """Each edit moves 40 rows to one new distance, so a mixed state would show two, or too few."""
    index, done = tc.FlatIndex(normal(600, 128) + 1000), threading.Event()
    ids = np.arange(0, 600, 15)
    index.add(np.zeros((40, 128), np.float32), ids=ids)

    def read():
        while not done.is_set():
            distances, found = index.search(np.zeros(128, np.float32), 40)
            assert len(set(distances.tolist())) == 1 and found.tolist() == ids.tolist()
            assert len(np.unique(index.get(ids).numpy())) == 1 and len(index) == 600

    def write():
        for value in range(60):
            index.add(np.full((40, 128), value, np.float32), ids=ids)

    with ThreadPoolExecutor(4) as pool:
        readers, writers = [[pool.submit(job) for _ in range(2)] for job in (read, write)]
        errors = [each.exception() for each in writers]
        done.set()
    assert errors + [each.exception() for each in readers] == [None] * 4


@pytest.mark.cpu_only
def test_memory_stays_flat_over_a_million_edits():
    rng, rows, used = np.random.default_rng(0), normal(10_000, 16), []

    def edit(index):
        ids = rng.permutation(10_000)[:1000]
        index.remove(ids)
        index.add(rows[ids], ids=ids)

    # The modules that edits import at first use must not count as the index's memory.
    index = tc.FlatIndex(rows)
    for _ in range(30):
        edit(index)
    del index
    before = tc.memory_stats()["allocated_bytes"]
    tracemalloc.start()
    try:
        index = tc.FlatIndex(rows)
        for _ in range(5):
            peak = 0
            for _ in range(100):
                edit(index)
                peak = max(peak, tc.memory_stats()["allocated_bytes"] - before)
            gc.collect()  # empties Python's free lists, which fill slowly up to their limit
            used.append(peak + tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(used) < 2.6 * rows.nbytes and used[-1] < 1.1 * used[0]
    assert same(index.search(rows[:9], 5), tc.knn(rows[:9], rows, 5))


@pytest.mark.cpu_only
def test_small_edits_and_filters_copy_nothing_of_a_large_index():
    rows = normal(200_000, 4)
    index = tc.FlatIndex(rows, ids=np.random.default_rng(0).permutation(200_000))
    index.remove(0)
    before = tc.memory_stats()["allocated_bytes"]
    tracemalloc.start()
    try:
        index.add(rows[:2], ids=[1, 2])
        index.remove(3)
        index.get([4, 5])
        index.search(rows[0], 2, among=[1, 6, 7])
        assert tracemalloc.get_traced_memory()[1] < 50_000
    finally:
        tracemalloc.stop()
    assert tc.memory_stats()["allocated_bytes"] - before < 50_000


def test_equal_additions_leave_few_segments(monkeypatch):
    monkeypatch.setattr(contents, "SMALL_BYTES", 8)
    index = tc.FlatIndex(tc.zeros((0, 4)), "l1")
    for value in range(300):
        index.add(np.full(4, value, np.float32))
    assert len(index._contents.segments) < 30
    assert index.get(range(300))[:, 0].tolist() == list(range(300))
