"""Indexing, sorting and selection on a device that is not the default one."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import tensorcore as tc
from tensorcore._backend.cuda.indexing import gather_scatter
from tensorcore._backend.cuda.sort import selection

CALLS = {
    "lists": lambda x: x[[2, 0, -1], [1, 1, 5]],
    "a NumPy mask": lambda x: x[numpy.eye(4, 6, dtype=bool)],
    "take": lambda x: tc.take(x, [5, 0], axis=1),
    "take from a list": lambda x: tc.take([3, 4, 5, 6], tc.argsort(x[:, 0])),
    "take_along_axis": lambda x: tc.take_along_axis(x, [[1], [0], [5], [2]]),
    "concat": lambda x: tc.concat([numpy.ones((1, 6), "int8"), x]),
    "repeat": lambda x: tc.repeat(x, [1, 0, 3, 2], axis=0),
    "repeat by a tensor": lambda x: tc.repeat(x, tc.argsort(x[0]), axis=1),
    "meshgrid": lambda x: tc.meshgrid([1, 2], x[0])[0],
    "broadcast_arrays": lambda x: tc.broadcast_arrays([1], x)[0],
    "diff": lambda x: tc.diff(x, prepend=numpy.int8(1), append=2),
    "diagonal": lambda x: tc.linalg.diagonal(x, offset=1),
    "triu": lambda x: tc.triu(x.T, k=1),
    "searchsorted": lambda x: tc.searchsorted([-2, 0.5, 3], x),
    "isin": lambda x: tc.isin(x, [1, 2, 2**40]),
    "isin of a number": lambda x: tc.isin(3, x),
    "isin of complex values": lambda x: tc.isin(x, [1j, 2]),
    "unique_all": lambda x: tc.unique_all(x).inverse_indices,
    "topk": lambda x: tc.topk(x, 2, axis=0).values,
}


@pytest.mark.parametrize("dtype", ["int4", "float32"])
@pytest.mark.parametrize("name", CALLS)
def test_other_arguments_follow_the_tensor(gpu, name, dtype):
    x = tc.asarray(numpy.random.default_rng(0).integers(-4, 5, (4, 6)), dtype=dtype)
    result, expected = CALLS[name](x.to_device(gpu)), CALLS[name](x)
    assert (result.device, result.dtype, result.shape) == (gpu, expected.dtype, expected.shape)
    assert result.tobytes() == expected.tobytes()


def test_tensors_on_two_devices_are_refused(gpu):
    here, there = tc.arange(3), tc.arange(3, device=gpu)
    for first, second in [(here, there), (there, here)]:
        for function in (tc.take, tc.repeat, tc.isin, tc.searchsorted, tc.Tensor.__getitem__):
            with pytest.raises(ValueError, match=r"cpu.*cuda|cuda.*cpu"):
                function(first, second)


@pytest.mark.parametrize("dtype", ["int3", "int64", "int8x16"])
def test_the_last_of_many_repeats_stays(gpu, dtype):
    rng, format = numpy.random.default_rng(1), tc.dtype(dtype)
    indices = rng.integers(-40, 40, 3000) * 8
    values = tc.frombuffer(rng.bytes(3000 * format.bits * format.lanes // 8), format, shape=3000)
    ours, theirs = tc.zeros(320, dtype=format, device=gpu), tc.zeros(320, dtype=format)
    ours[indices], theirs[indices] = values.to_device(gpu), values
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_subnormals_are_not_zero(gpu, dtype):
    tiny = 2.0**-149
    values = tc.asarray([2 * tiny, 0, tiny, tiny], dtype=dtype, device=gpu)
    assert tc.unique_counts(values).counts.tolist() == [1, 2, 1]
    assert tc.isin(values, values[2]).tolist() == [False, False, True, True]
    assert tc.nonzero(values)[0].tolist() == [0, 2, 3]
    assert tc.prod(values[2:3]).item() == tc.linalg.vector_norm(values[1:3], ord=1).item() == tiny


@pytest.mark.parametrize("k", [1, 31, 32, 33, 100, 256])
@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_first_keys(gpu, dtype, k):
    top = numpy.iinfo(dtype).max
    keys = numpy.random.default_rng(k).integers(top, size=(4, 300), dtype=dtype)
    keys[0], keys[1], keys[2] = top, 0, keys[2] % 5
    found, indices = selection.first_keys(tc.asarray(keys, device=gpu), k)
    assert_array_equal(indices.numpy(), keys.argsort(kind="stable")[:, :k])
    assert_array_equal(found.numpy(), numpy.sort(keys)[:, :k])


def test_topk_of_rows_in_parts(gpu):
    values = numpy.random.default_rng(2).integers(-300, 300, (7001, 2)).astype("float16")
    top = tc.topk(tc.asarray(values, device=gpu), 20, axis=0)
    assert_array_equal(top.indices.numpy(), (-values).argsort(0, kind="stable")[:20])


def test_reciprocals_divide_exactly_up_to_the_largest_index():
    """No array that a test can afford has such indices."""
    sizes = {2**power + step for power in range(63) for step in (-1, 0, 1, 3)} - {0}
    for size in sizes | {7, 641, 10**9 + 7, 10**18}:
        _, multiplier, shift = gather_scatter.divisor(size)
        assert multiplier < 2**64
        last = (2**63 - 1) // size * size
        for n in (0, size - 1, size, last - 1, last, 2**63 - 1):
            assert 2 * n * multiplier >> 64 >> shift == n // size
