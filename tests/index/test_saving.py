"""Saved indexes: their sharing, their atomic replacement, and damage."""

import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from distance_samples import normal, same

import tensorcore as tc
from tensorcore._backend.cpu.knn import dispatch

pytestmark = pytest.mark.cpu_only

ROWS = normal(400, 104)
IDS = np.random.default_rng(0).permutation(400) * 3


@pytest.fixture
def path(tmp_path):
    tc.FlatIndex(ROWS, "cosine", ids=IDS).save(tmp_path / "index")
    return tmp_path / "index"


def split(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return data[:end], data[end:]


def rewrite(path, change):
    """Changes the description or the tensors, and writes the checksums as the manual says."""
    tensors = {name: tensor.copy() for name, tensor in tc.load(path).items()}
    description = json.loads(tc.load_metadata(path)["tensorcore.index"])
    change(description, tensors)
    tc.save(
        path, tensors, metadata={"crc32": "0" * 16, "tensorcore.index": json.dumps(description)}
    )
    header, data = split(path.read_bytes())
    digits = b"%08x%08x" % (zlib.crc32(header), zlib.crc32(data))
    path.write_bytes(header.replace(b"0" * 16, digits, 1) + data)


def test_opening_copies_and_builds_nothing(path, monkeypatch):
    copies, find = [], dispatch.find_neighbours
    monkeypatch.setattr(dispatch, "find_neighbours", lambda *given: copies.append(find(*given)))
    before = tc.memory_stats()["allocated_bytes"]
    index = tc.FlatIndex.load(path)
    assert tc.memory_stats()["allocated_bytes"] <= before
    distances, ids = index.search(ROWS[:3], 2)
    expected = tc.knn(ROWS[:3], ROWS, 2, "cosine")
    assert copies[0] == "codes" and same([distances], expected[:1])
    assert ids.tolist() == IDS[expected[1].numpy()].tolist()


def test_an_opened_index_is_edited_and_saved_over_its_own_file(path):
    index, reader, data = tc.FlatIndex.load(path), tc.FlatIndex.load(path), path.read_bytes()
    index.remove(IDS[:2])
    index.add(-ROWS[2], ids=IDS[2])
    assert path.read_bytes() == data
    index.save(path)
    assert ROWS[0].tobytes() not in path.read_bytes() and os.listdir(path.parent) == [path.name]
    for each in (index, tc.FlatIndex.load(path)):
        assert len(each) == 398 and each.search(-ROWS[2], 1)[1].tolist() == [IDS[2]]
    assert reader.search(ROWS[:3], 1)[1][:, 0].tolist() == IDS[:3].tolist()


@pytest.mark.parametrize(
    "metric", [tc.Metric("lp", p=np.inf), tc.Metric(squared=True, precision="bfloat16")], ids=repr
)
def test_the_metric_is_kept_and_the_bytes_repeat(metric, tmp_path):
    index = tc.FlatIndex(ROWS, metric)
    index.save(tmp_path / "first")
    tc.FlatIndex(ROWS, metric).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    loaded = tc.FlatIndex.load(tmp_path / "first")
    assert loaded.metric == metric and same(loaded.search(ROWS[:5], 3), index.search(ROWS[:5], 3))


def test_a_file_of_version_1_opens():
    """The file is never to be written again."""
    index = tc.FlatIndex.load(Path(__file__).with_name("version_1.index"))
    rows = np.float32(np.arange(24 * 100).reshape(24, 100) ** 2 % 1009)
    assert index.ids.tolist() == [*(5 * row % 24 * 10 for row in range(24)), 231, 232]
    assert (index.metric, index.storage) == ("l2", tc.float32)
    assert index._contents.segments[0].prepared.prefilter.keys() == {"terms", "codes"}
    assert index.search(rows + 1, 1)[1][:, 0].tolist() == index.ids[:24].tolist()
    assert index.range_search(rows + 1, 10)[1].tolist() == [10] * 24
    assert index.add(rows[0]).tolist() == [234]


def test_any_damaged_byte_is_noticed(path):
    data, rng = path.read_bytes(), np.random.default_rng(0)
    end = len(split(data)[0])
    # A changed digit of the data's checksum shows only when the data is read.
    first = data.index(b'"crc32":"') + len('"crc32":"') + 8
    digits = range(first, first + 8)
    for place in [*range(0, end, 5), *digits, *rng.integers(end, len(data), 30), len(data) - 1]:
        damaged = bytearray(data)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=str(path)):
            index = tc.FlatIndex.load(path)
            assert place >= end or place in digits
            index.search(ROWS[0], 1)
    for use in (lambda: index.ids, lambda: index.add(ROWS), lambda: index.save(path)):
        with pytest.raises(ValueError, match="its data does not match its checksum"):
            use()
    assert tc.FlatIndex.load(path, verify=False).search(ROWS[0], 1)[1].tolist() == [IDS[0]]


def test_other_files(path):
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated"):
        tc.FlatIndex.load(path)
    tc.save(path, {"rows": ROWS})
    with pytest.raises(ValueError, match="no index"):
        tc.FlatIndex.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(version=2), "newer tensorcore"),
        (lambda d, t: d.update(width=105), "segment 0 does not match"),
        (lambda d, t: d.update(next_id=5), "next id"),
        (lambda d, t: d.update(metric={"size": 1}), "size"),
        (lambda d, t: d["prefilter"].update(unit=3.0), "prefilter is not valid"),
        (lambda d, t: t.pop("0.rows"), "0.rows is missing"),
        (lambda d, t: t.pop("centre"), "centre must be float64"),
        *[
            (lambda d, t, name=name: t.update({name: t[name][:-1]}), f"{name} must be")
            for name in ("0.ids", "0.order", "0.terms", "0.codes")
        ],
    ],
)
def test_a_file_that_contradicts_itself(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        tc.FlatIndex.load(path)


def test_a_prefilter_of_another_version_is_built_again(path):
    rewrite(path, lambda d, t: (d["prefilter"].update(version=9), t["0.terms"].__imul__(0)))
    assert tc.FlatIndex.load(path).search(ROWS[:9], 1)[1][:, 0].tolist() == IDS[:9].tolist()


def test_killed_at_any_point_of_a_save_the_old_or_the_new_index_opens_whole(path):
    """A child kills itself at the n-th call that writes, syncs or renames, for each n."""
    script = """
import itertools, os, signal, sys, tensorcore as tc
path = sys.argv[1]
index = tc.FlatIndex.load(path)
index.remove(index.ids[:7])
for last in itertools.count():
    if not (child := os.fork()):
        calls = itertools.count()
        def watch(frame, event, function):
            names = "open write seek flush fsync close chmod replace __exit__".split()
            if event in ("c_call", "c_return") and function.__name__ in names:
                if next(calls) == last:
                    os.kill(os.getpid(), signal.SIGKILL)
        index.ids
        sys.setprofile(watch)
        index.save(path)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    print(len(tc.FlatIndex.load(path).ids))
    if not os.WIFSIGNALED(status):
        break
"""
    sizes = list(map(int, subprocess.check_output([sys.executable, "-c", script, path]).split()))
    assert sizes == sorted(sizes, reverse=True) and set(sizes) == {400, 393}
    assert sizes.count(400) > 20 and sizes.count(393) > 1
