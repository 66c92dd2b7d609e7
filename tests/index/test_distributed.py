"""`ShardedIndex`, on a cluster of worker processes that listens on the loopback address only."""

import gc
import os
import pickle
import signal
import sys
import time
from contextlib import contextmanager, suppress
from operator import methodcaller
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import tensorcore as tc
from tensorcore import distributed as sharding
from tensorcore._index import shard_tasks
from tensorcore.distributed import ShardedIndex

distributed = pytest.importorskip("distributed")

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.standard_normal((3000, 64)).astype(np.float32)
QUERIES = RANDOM.standard_normal((40, 64)).astype(np.float32)


@contextmanager
def local_client():
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=100,
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


@pytest.fixture(autouse=True)
def time_limit():
    """Dask waits for workers for ever."""
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the cluster has stalled"))
    signal.alarm(120)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def saved(tmp_path):
    """Writes NumPy arrays as .npy files, and tensors as safetensors."""

    def save(*shards):
        paths = []
        for number, rows in enumerate(shards):
            if isinstance(rows, np.ndarray):
                paths.append(tmp_path / f"{number}.npy")
                np.save(paths[-1], rows)
            else:
                paths.append(tmp_path / f"{number}.safetensors")
                tc.save(paths[-1], {"rows": rows})
        return paths

    return save


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert isinstance(ours, tc.Tensor)
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


def held(client):
    """The files of the shards that each worker keeps."""

    def names(dask_worker):
        values = list(dask_worker.data.values())
        return {value.path.name for value in values if isinstance(value, shard_tasks.ShardFile)}

    return client.run(names)


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


@pytest.mark.parametrize("metric", ["l2", "cosine", "inner_product", tc.Metric("lp", p=3)])
def test_the_answer_is_that_of_one_index(client, saved, metric):
    cuts = [0, 1, 4, 4, 1500, 1510, 1511, 1600, 1700, 1800, 1900, 3000]
    with ShardedIndex(client, saved(*np.split(ROWS, cuts)), metric) as index:
        assert (len(index), index.width, index.offsets) == (3000, 64, (0, *cuts, 3000))
        for queries, k in [(QUERIES, 10), (QUERIES[0], 1), (QUERIES[:2], 3000), (QUERIES[:0], 5)]:
            assert_same(index.search(queries, k), tc.knn(queries, ROWS, k, metric))


def test_neighbours_agree_with_scipy_in_any_batches(client, saved, monkeypatch):
    monkeypatch.setattr(sharding, "_BATCH_BYTES", 7 * 64 * 4)
    distances, indices = ShardedIndex(client, saved(*np.split(ROWS, 3))).search(QUERIES, 8)
    expected = cdist(QUERIES, ROWS)
    assert indices.tolist() == np.argsort(expected)[:, :8].tolist()
    np.testing.assert_allclose(distances.numpy(), np.sort(expected)[:, :8], rtol=1e-6)


@pytest.mark.parametrize("metric", ["l2", "inner_product"])
def test_ties_go_to_the_lower_row_and_nan_comes_last(client, saved, metric):
    rows = np.ones((60, 2), np.float32)
    rows[[0, 1, 2, 31]] = np.nan
    _, indices = ShardedIndex(client, saved(*np.split(rows, 20)), metric).search([0, 0], 60)
    assert indices.tolist() == [*range(3, 31), *range(32, 60), 0, 1, 2, 31]


def test_shards_merge_on_more_than_the_rounded_distance(client, saved):
    paths = saved(np.float32([[4096, 0.5]]), np.float32([[4096, 0.25]]))
    distances, indices = ShardedIndex(client, paths).search([0, 0], 2)
    assert (distances.tolist(), indices.tolist()) == ([4096, 4096], [1, 0])


@pytest.mark.parametrize("last", [np.float16, np.float64])
def test_every_kind_of_shard_and_query(client, saved, last):
    pieces = np.split(ROWS, 6)
    custom = tc.register_float("sharded_e3m3", exponent_bits=3, mantissa_bits=3)
    shards = [
        tc.asarray(pieces[0]).astype("int4").view("int4x32"),
        tc.quantize(pieces[1], "nvfp4"),
        tc.asarray(pieces[2]).astype(custom),
        tc.asarray(pieces[3]).astype("bfloat16"),
        np.asfortranarray(pieces[4]).astype(">f4"),
        pieces[5].astype(last),
    ]
    whole = tc.FlatIndex(shards[0])
    for rows in shards[1:]:
        whole.add(rows)
    index = ShardedIndex(client, saved(*shards, np.array([])))
    for queries in (QUERIES, tc.quantize(QUERIES, "mxfp4"), tc.asarray(QUERIES).astype(custom)):
        assert_same(index.search(queries, 30), whole.search(queries, 30))


def test_bits(client, saved):
    bits = tc.asarray(ROWS[:, :61] > 0).astype("uint1")
    index = ShardedIndex(client, saved(bits[:1001], bits[1001:]), "hamming")
    assert_same(index.search(bits[5:9], 50), tc.knn(bits[5:9], bits, 50, "hamming"))


def test_a_mask_covers_all_the_files(client, saved):
    mask = np.zeros(3000, bool)
    mask[[1000, 1999]] = mask[2000:] = True
    index = ShardedIndex(client, saved(*np.split(ROWS, 3)))
    assert_same(index.search(QUERIES, 1002, mask), tc.knn(QUERIES, ROWS, 1002, mask=mask))
    with pytest.raises(ValueError, match="the mask allows only 1002"):
        index.search(QUERIES, 1003, mask)


@pytest.mark.parametrize("copy", [True, False])
def test_saved_indexes_answer_as_one(client, tmp_path, monkeypatch, copy):
    monkeypatch.setattr(sharding, "_BATCH_BYTES", 25 * 64 * 4)
    rows, ids = np.vstack([ROWS[:1500], ROWS[:1500]]), RANDOM.permutation(3000) * 7 - 500
    paths, cuts = [tmp_path / f"{number}.index" for number in range(4)], [0, 1400, 1403]
    for path, own, own_ids in zip(paths, np.split(rows, cuts), np.split(ids, cuts), strict=True):
        tc.FlatIndex(own, "cosine", ids=own_ids, storage="int8:row").save(path)
    whole = tc.FlatIndex(rows, "cosine", ids=ids, storage="int8:row")
    index, mask = ShardedIndex(client, paths, copy=copy), np.arange(3000) % 3 > 0
    assert (index.metric, len(index)) == ("cosine", 3000)
    for only in ({}, {"among": ids[::40], "mask": mask}, {"among": [1]}, {"mask": mask & False}):
        for ask in (
            lambda each, only: each.search(QUERIES, 60, partial=True, **only),
            lambda each, only: each.range_search(QUERIES, 0.7, **only),
        ):
            assert_same(ask(index, only), ask(whole, only))
    with pytest.raises(ValueError, match="k is 3, but the filter allows only 2 rows"):
        index.search(QUERIES, 3, among=[*ids[:2], 1])
    with pytest.raises(MemoryError, match="more than 100,000 pairs"):
        index.range_search(QUERIES, 2, limit=100_000)


@pytest.mark.skipif(len(tc.instruction_sets()) < 2, reason="the build has one instruction set")
def test_workers_with_different_instruction_sets_give_one_machines_answer(tmp_path):
    sets = [tc.instruction_sets()[0], tc.instruction_sets()[-1]]
    workers = {
        name: {
            "cls": distributed.Nanny,
            "options": {"env": {"TENSORCORE_ISA": name}, "nthreads": 1, "host": "127.0.0.1"},
        }
        for name in sets
    }
    listening = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": distributed.Scheduler, "options": listening}

    # The second shard repeats rows of the first, which ties them. It has the others reversed, so
    # that for a symmetric query only the order of a sum tells them apart.
    rng = np.random.default_rng(1)
    first, queries = np.split(rng.standard_normal((1540, 131), np.float32), [1500])
    queries[::2] += queries[::2, ::-1]
    shards, ids = [first, np.vstack([first[:700], first[700:, ::-1]])], rng.permutation(3000) * 3
    filters = [{}, {"among": ids[::5]}, {"mask": np.arange(3000) % 3 > 0}]
    with (
        distributed.SpecCluster(workers, scheduler, silence_logs=100) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        assert sorted(client.run(tc.instruction_set).values()) == sorted(sets)
        for metric in ("l2", "cosine", "inner_product", "canberra"):
            paths = [tmp_path / f"{number}.{metric}" for number in range(2)]
            for path, rows, own in zip(paths, shards, np.split(ids, 2), strict=True):
                tc.FlatIndex(rows, metric, ids=own).save(path)
            whole = tc.FlatIndex(np.vstack(shards), metric, ids=ids)
            radius = whole.search(queries[0], 50)[0].tolist()[-1]
            with ShardedIndex(client, paths) as index:
                for only in filters:
                    for ask in (
                        methodcaller("search", queries, 21, **only),
                        methodcaller("range_search", queries, radius, **only),
                    ):
                        assert_same(ask(index), ask(whole))
                assert all(names & {path.name for path in paths} for names in held(client).values())


def test_saved_indexes_must_agree_and_be_whole(client, saved, tmp_path):
    (plain,), first, second = saved(ROWS[:10]), tmp_path / "first", tmp_path / "second"
    tc.FlatIndex(ROWS[10:12], ids=[50, 10]).save(first)
    index = ShardedIndex(client, [plain, first])
    assert index.search(ROWS[9:12], 1, among=[9, 10, 50])[1].tolist() == [[9], [50], [10]]
    with pytest.raises(
        ValueError, match=r"the id 10 is in both .*0\.npy and .*first|first and .*0\.npy"
    ):
        ShardedIndex(client, [first, plain])
    with pytest.raises(ValueError, match=r"metrics differ: .*'l2'.* in .*first"):
        ShardedIndex(client, [first], "cosine")
    tc.FlatIndex(ROWS[:2], "l1").save(second)
    with pytest.raises(ValueError, match=r"metrics differ: .*second, and .*first"):
        ShardedIndex(client, [first, second])
    mapped = ShardedIndex(client, [second], copy=False)
    tc.FlatIndex(ROWS[1:3], "l1").save(second)
    with pytest.raises(ValueError, match="second has changed"):
        mapped.search(QUERIES, 1)
    second.write_bytes(second.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match="second: the index is damaged"):
        ShardedIndex(client, [second], copy=False)


def test_a_tensors_name_does_not_apply_to_a_saved_index(client, tmp_path):
    tc.save(tmp_path / "plain.safetensors", {"rows": ROWS[:2], "other": ROWS[5:7]})
    tc.FlatIndex(ROWS[2:3], ids=70).save(tmp_path / "index")
    paths = [tmp_path / "plain.safetensors", tmp_path / "index"]
    index = ShardedIndex(client, paths, tensor="rows")
    assert index.search(ROWS[:3], 1)[1].tolist() == [[0], [1], [70]]


def test_batches_that_cut_the_queries_blocks_keep_their_values(client, saved, monkeypatch):
    monkeypatch.setattr(sharding, "_BATCH_BYTES", 3 * 96)
    queries = tc.quantize(ROWS[:8], "int8:8", axis=0)
    rows = queries.dequantize("float32").numpy()
    expected = np.float32(cdist(queries.dequantize("float64").numpy(), rows).diagonal())
    index = ShardedIndex(client, saved(rows))
    assert expected.all()
    np.testing.assert_allclose(index.search(queries, 1)[0].numpy()[:, 0], expected, rtol=1e-6)
    assert index.search(queries[:0], 1)[0].shape == (0, 1)


def test_each_search_runs_under_its_callers_policy(client, saved):
    index = ShardedIndex(client, saved(*np.split(ROWS, 2)))
    exact = tc.knn(QUERIES, ROWS, 20)
    with tc.policy(precision="bfloat16"):
        rounded = tc.knn(QUERIES, ROWS, 20)
        assert_same(index.search(QUERIES, 20), rounded)
    assert rounded[0].tolist() != exact[0].tolist()
    assert_same(index.search(QUERIES, 20), exact)


def test_only_a_chosen_thread_count_travels():
    def threads_on_a_worker(snapshot):
        with tc.policy(threads=7):
            return shard_tasks.run_under(snapshot, tc.current_policy).threads

    assert threads_on_a_worker(tc.current_policy()) == 7
    with tc.policy(threads=3):
        assert threads_on_a_worker(tc.current_policy()) == 3


@pytest.mark.parametrize("copy", [True, False])
def test_workers_keep_their_shards_until_the_index_is_closed(client, saved, tmp_path, copy):
    def mapped():
        maps = client.run(lambda: Path("/proc/self/maps").read_text()).values()
        return any(str(tmp_path) in text for text in maps)

    gc.collect()
    wait_until(lambda: not any(held(client).values()))
    paths = saved(*np.split(ROWS, 4))
    with ShardedIndex(client, paths, copy=copy) as index:
        assert set.union(*held(client).values()) == {path.name for path in paths}
        assert sys.platform != "linux" or mapped() is not copy
        assert_same(index.search(QUERIES, 3), tc.knn(QUERIES, ROWS, 3))
        with pytest.raises(ValueError) as kept_traceback:
            index.search(QUERIES, 0)
    wait_until(lambda: not any(held(client).values()))
    wait_until(lambda: sys.platform != "linux" or not mapped())
    assert kept_traceback.tb
    with pytest.raises(ValueError, match="the index is closed"):
        index.search(QUERIES, 3)


def test_an_interrupt_leaves_no_task_behind(client, saved, monkeypatch):
    def interrupted(queries, k):
        yield queries
        raise KeyboardInterrupt

    def tasks():
        return client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))

    index = ShardedIndex(client, saved(*np.split(ROWS, 2)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept_traceback:
        patch.setattr(sharding, "_batches", interrupted)
        index.search(QUERIES, 3, np.arange(3000) % 2 == 0)
    assert_same(index.search(QUERIES, 3), tc.knn(QUERIES, ROWS, 3))
    wait_until(lambda: all(key.startswith("open_shard") for key in tasks()))
    assert kept_traceback.tb


def test_a_shard_moves_as_its_path_and_notices_a_changed_file(saved):
    shard = shard_tasks.open_shard(*saved(ROWS), None, tc.Metric(), True)
    moved = pickle.dumps(shard)
    assert len(moved) < 1000 < ROWS.nbytes <= sys.getsizeof(pickle.loads(moved))
    arguments = (shard.outline, 0, QUERIES, 3, None)
    found = shard_tasks.search_shard(pickle.loads(moved), *arguments)
    assert found.indices.tolist() == tc.knn(QUERIES, ROWS, 3)[1].tolist()
    saved(ROWS[1:])
    with pytest.raises(ValueError, match=r"0\.npy has changed since the index was made"):
        shard_tasks.search_shard(pickle.loads(moved), *arguments)


def quantized(scheme="nvfp4", **changes):
    rows = tc.quantize(ROWS[:64], scheme)
    parts = {name: getattr(rows, name) for name in ("codes", "scales", "tensor_scale")}
    return tc.QuantizedTensor(**(parts | changes), scheme=scheme)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ROWS, ROWS[::-1]),
        (ROWS, np.vstack([ROWS[:-1], ROWS[0]])),
        (np.asfortranarray(ROWS), np.asfortranarray(-ROWS)),
        (tc.asarray(ROWS[:, :5] > 0).astype("uint1"), tc.asarray(ROWS[:, :5] > 1).astype("uint1")),
        (quantized(), quantized(tensor_scale=1.0)),
        (quantized(), quantized(scales=quantized().scales[::-1])),
    ],
)
def test_a_file_is_known_again_by_its_rows(saved, monkeypatch, first, second, copy):
    monkeypatch.setattr(shard_tasks, "_CHUNK_BYTES", 999)
    shard = shard_tasks.open_shard(*saved(first), None, tc.Metric(), copy)
    moved, arguments = pickle.dumps(shard), (shard.outline, 0, first[-3:], 3, None)
    saved(first)
    for same in (shard, pickle.loads(moved)):
        found = shard_tasks.search_shard(same, *arguments)
        assert found.indices.tolist() == tc.knn(first[-3:], first, 3)[1].tolist()
    saved(second)
    with pytest.raises(ValueError, match=r"0\.\w+ has changed since the index was made"):
        shard_tasks.search_shard(pickle.loads(moved), *arguments)


@pytest.mark.parametrize("rewritten", [ROWS[::-1], ROWS[:2]])
def test_a_file_that_is_rewritten_under_a_worker_never_changes_the_answer(client, saved, rewritten):
    paths = saved(ROWS)
    with ShardedIndex(client, paths) as own, ShardedIndex(client, paths, copy=False) as mapped:
        saved(rewritten)
        assert_same(own.search(QUERIES, 3), tc.knn(QUERIES, ROWS, 3))
        with pytest.raises(ValueError, match=r"0\.npy has changed"):
            mapped.search(QUERIES, 3)


def test_shards_merge_in_order_at_any_scale(client, saved):
    sizes = [1e200, 1e-200, 3.0, 0.0, 1e-300, 1e300, 0.5]
    paths = saved(*(np.array([[size, 0]]) for size in sizes))
    assert ShardedIndex(client, paths).search([0, 0], 7)[0].tolist() == sorted(sizes)


def test_a_spilled_shard_is_opened_again(client, saved):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()
        return dask_worker.data.spilled_total

    index = ShardedIndex(client, saved(*np.split(ROWS, 2)))
    spilled = client.run(spill).values()
    assert sum(size.memory for size in spilled) >= ROWS.nbytes
    assert sum(size.disk for size in spilled) < ROWS.nbytes / 20
    assert_same(index.search(QUERIES, 3), tc.knn(QUERIES, ROWS, 3))


def test_a_tensor_is_chosen_by_name_and_paths_are_the_callers(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tc.save("x.safetensors", {"ids": np.arange(3000), "vectors": ROWS})
    index = ShardedIndex(client, ["x.safetensors"], tensor="vectors")
    assert_same(index.search(QUERIES, 3), tc.knn(QUERIES, ROWS, 3))
    with pytest.raises(ValueError, match=r"\['ids', 'vectors'\]; choose one with tensor="):
        ShardedIndex(client, ["x.safetensors"])
    with pytest.raises(ValueError, match="has no tensor 'rows'"):
        ShardedIndex(client, ["x.safetensors"], tensor="rows")


@pytest.mark.parametrize(
    ("shards", "error", "cause"),
    [
        ([], ValueError, "there are no shards"),
        ([ROWS[:0], ROWS[:0]], ValueError, "every shard is empty"),
        ([ROWS, ROWS[:, :5]], ValueError, r"64 columns in .*0\.npy, and 5 in .*1\.npy"),
        ([ROWS, ROWS[0]], ValueError, r"1\.npy must be a matrix"),
        ([ROWS.astype(complex)], TypeError, r"0\.npy is complex128"),
        ([ROWS.astype(ml_dtypes.bfloat16)], ValueError, r"0\.npy: .* use tc\.save"),
        ([np.array([["a"]])], ValueError, r"0\.npy: "),
        ([np.array([[None]])], ValueError, r"0\.npy: it holds pickled"),
    ],
)
def test_bad_shards(client, saved, shards, error, cause):
    with pytest.raises(error, match=cause):
        ShardedIndex(client, saved(*shards))


def test_bad_paths_and_arguments(client, saved, tmp_path):
    (path,) = saved(ROWS)
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        ShardedIndex(client, [path, tmp_path / "absent.npy"])
    for paths in (path, str(path), {path}):
        with pytest.raises(TypeError, match="a list of files in the rows' order"):
            ShardedIndex(client, paths)
    with pytest.raises(TypeError, match=r"must be a distributed\.Client, not LocalCluster"):
        ShardedIndex(client.cluster, [path])
    with pytest.raises(ValueError, match="unknown metric"):
        ShardedIndex(client, [path], "l3")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"0\.npy: the file is truncated"):
        ShardedIndex(client, [path])


def test_bad_searches(client, saved):
    index = ShardedIndex(client, saved(ROWS[:2], ROWS[:3]))
    for arguments, error, cause in [
        ((QUERIES[:, :5], 1), ValueError, "5 columns in queries, and 64 in the shards"),
        ((QUERIES[None], 1), ValueError, "queries must be a matrix"),
        ((QUERIES, 0), ValueError, "k must be at least 1"),
        ((QUERIES, 6), ValueError, "k is 6, but there are only 5 rows"),
        ((QUERIES, 2.0), TypeError, "k must be an integer"),
        ((QUERIES, 1, [True] * 4), ValueError, r"mask must have the shape \(5,\)"),
    ]:
        with pytest.raises(error, match=cause):
            index.search(*arguments)


def test_without_dask_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"pip install 'dask\[distributed\]'"):
        tc.distributed.ShardedIndex(None, ["x.npy"])


def test_losing_a_worker_during_a_search_leaves_the_answer_unchanged(saved, tmp_path):
    record = tmp_path / "lost"

    class DieInSecondSearch(distributed.WorkerPlugin):
        """Kills the first worker to begin a second search task. It has shards and a result."""

        def setup(self, worker):
            self.address, self.searches = worker.address, 0
            # The survivor may be about to fetch from the lost worker, and would try for 30 s.
            worker.rpc.timeout = 3

        def transition(self, key, start, finish, **details):
            self.searches += finish == "executing" and key.startswith("search_shard")
            if self.searches == 2:
                with suppress(FileExistsError):
                    with record.open("x") as file:
                        file.write(self.address)
                    os.kill(os.getpid(), signal.SIGKILL)

    with local_client() as client:
        index = ShardedIndex(client, saved(*np.split(ROWS, 12)))
        client.register_plugin(DieInSecondSearch())
        before = set(client.nthreads())
        found = index.search(QUERIES, 25)
        assert before - set(client.nthreads()) == {record.read_text()}
        assert_same(found, tc.knn(QUERIES, ROWS, 25))
        assert_same(index.search(QUERIES, 25), found)


def replace_every_worker(client):
    client.cluster.scale(0)
    wait_until(lambda: not client.nthreads() and not client.cluster.workers)
    client.cluster.scale(1)


def test_new_workers_take_over_from_a_cluster_that_lost_them_all(saved):
    with local_client() as client:
        paths = saved(*np.split(ROWS, 4))
        index, other = ShardedIndex(client, paths[:3]), ShardedIndex(client, paths[2:])
        saved(*np.split(ROWS, 4)[:3], ROWS[:750])
        replace_every_worker(client)
        assert_same(index.search(QUERIES, 5), tc.knn(QUERIES, ROWS[:2250], 5))
        with pytest.raises(ValueError, match=r"3\.npy has changed since the index was made"):
            other.search(QUERIES, 5)


def test_losing_every_worker_while_the_files_are_opened(saved):
    class DieOnOpening(distributed.WorkerPlugin):
        def __init__(self, doomed):
            self.doomed = doomed

        def setup(self, worker):
            self.is_doomed = worker.address in self.doomed

        def transition(self, key, start, finish, **details):
            if self.is_doomed and finish == "executing":
                os.kill(os.getpid(), signal.SIGKILL)

    with local_client() as client:
        client.register_plugin(DieOnOpening(set(client.nthreads())))
        index = ShardedIndex(client, saved(*np.split(ROWS, 4)))
        assert_same(index.search(QUERIES, 5), tc.knn(QUERIES, ROWS, 5))


def test_the_default_device_has_no_say_and_a_gpu_tensor_is_refused(client, saved, gpu):
    queries, mask = QUERIES[:2].tolist(), [False, True, True]
    expected = tc.knn(queries, ROWS[:3], 2, mask=mask)
    with ShardedIndex(client, saved(ROWS[:1], ROWS[1:3])) as index, tc.policy(device=gpu):
        assert_same(index.search(queries, 2, mask), expected)
        for arguments in [(tc.asarray(queries), 2), (queries, 2, tc.asarray(mask))]:
            with pytest.raises(ValueError, match=r"on cpu, and .* on cuda:0"):
                index.search(*arguments)
