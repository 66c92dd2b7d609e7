import numpy
import pytest
from array_samples import STORAGES, assert_codes, codes_of, emulating, random_shape, random_tensor

import tensorcore as tc


def some_axis(rng, ndim):
    return int(rng.integers(-ndim, ndim))


def some_axes(rng, ndim, count=None):
    count = rng.integers(ndim + 1) if count is None else count
    return tuple(int(axis - ndim * rng.integers(2)) for axis in rng.permutation(ndim)[:count])


def calls(rng, shape):
    """The name and arguments of calls that NumPy takes in the same way."""
    ndim = len(shape)
    axes = some_axes(rng, ndim)
    yield "reshape", ((1, *shape[::-1]),), {}
    yield "permute_dims", (some_axes(rng, ndim, ndim),), {}
    yield "moveaxis", (axes, some_axes(rng, ndim, len(axes))), {}
    yield "flip", (), {}
    yield "flip", (), {"axis": axes}
    yield "squeeze", (tuple(axis for axis in axes if shape[axis] == 1),), {}
    yield "expand_dims", (some_axis(rng, ndim + 1),), {}
    yield "expand_dims", (some_axes(rng, ndim + 2, 2),), {}
    yield "broadcast_to", ((2, *(3 if length == 1 else length for length in shape)),), {}
    yield "roll", (int(rng.integers(-9, 9)),), {}
    yield "repeat", (int(rng.integers(4)),), {}
    yield "tile", (random_shape(rng, longest=3),), {}
    yield "tile", (numpy.array([2, 1]),), {}
    if axes:
        axis = axes[0]
        yield "roll", (tuple(rng.integers(-9, 9, len(axes)).tolist()),), {"axis": axes}
        yield "roll", (2,), {"axis": (*axes, axis)}
        yield "repeat", (int(rng.integers(4)),), {"axis": axis}
        yield "repeat", (rng.integers(4, size=shape[axis]),), {"axis": axis}
    if ndim > 1:
        yield "matrix_transpose", (), {}


@pytest.mark.parametrize("format", emulating(STORAGES, "int3x5"))
def test_bits_move_as_in_numpy_under_any_policy(format):
    rng = numpy.random.default_rng(0)
    for _ in range(25):
        tensor = random_tensor(rng, format, random_shape(rng))
        codes = codes_of(tensor)
        for name, arguments, keywords in calls(rng, tensor.shape):
            with tc.policy(float_dtype="bf16", int_dtype="int2", overflow="saturate"):
                ours = getattr(tc, name)(tensor, *arguments, **keywords)
            expected = getattr(numpy, name)(codes, *arguments, **keywords)
            assert_codes(ours, format, numpy.asarray(expected))


@pytest.mark.parametrize("format", emulating(STORAGES, "int3"))
def test_joining_and_splitting(format):
    rng = numpy.random.default_rng(1)
    for _ in range(20):
        shape = list(random_shape(rng, rng.integers(1, 4)))
        axis = some_axis(rng, len(shape))
        same = [random_tensor(rng, format, shape) for _ in range(3)]
        shape[axis] = int(rng.integers(4))
        parts = [*same, random_tensor(rng, format, shape)]
        with tc.policy(overflow="saturate", rounding="stochastic"):
            for along in (axis, None):
                expected = numpy.concat([codes_of(part) for part in parts], axis=along)
                assert_codes(tc.concat(parts, axis=along), format, expected)
            stacked = tc.stack(same, axis=axis)
        assert_codes(stacked, format, numpy.stack([codes_of(part) for part in same], axis))
        for ours, part in zip(tc.unstack(stacked, axis=axis), same, strict=True):
            assert_codes(ours, format, codes_of(part))


def test_a_scope_does_not_change_a_concatenation():
    half = tc.asarray([1 + 2**-10], dtype="float16")
    with tc.device("cpu").with_dtype("bfloat16"):
        joined = tc.concat([half, half])
    assert joined.dtype is tc.float16
    assert joined.tolist() == [1 + 2**-10] * 2


def test_joining_promotes():
    joined = tc.concat([tc.asarray([-8], dtype="int4"), tc.asarray([255], dtype="uint8")])
    assert (joined.dtype, joined.tolist()) == (tc.int16, [-8, 255])


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("count", range(4))
def test_meshgrid(indexing, count):
    rng = numpy.random.default_rng(2)
    vectors = [random_tensor(rng, "int3", (length,)) for length in (2, 3, 1)[:count]]
    expected = numpy.meshgrid(*map(codes_of, vectors), indexing=indexing)
    for ours, grid in zip(tc.meshgrid(*vectors, indexing=indexing), expected, strict=True):
        assert_codes(ours, "int3", grid)


def test_views_share_and_copies_do_not():
    tensor = tc.zeros((2, 3), dtype="int4")
    copies = [tc.roll(tensor, 0), tc.tile(tensor, 1), tc.repeat(tensor, 1), tc.concat([tensor])]
    tc.flip(tc.expand_dims(tensor, 0))[0, 0, 0] = 5
    assert tensor.tolist() == [[0, 0, 0], [0, 0, 5]]
    assert not any(any(copy.tobytes()) for copy in copies)


def test_the_most_dimensions():
    tensor = tc.asarray([1, 2], dtype="int4x2").reshape((1,) * 32)
    assert tc.tile(tensor, 2).tobytes() == tc.repeat(tensor, 2, axis=3).tobytes() == b"\x21\x21"
    assert tc.take(tensor, [0, 0], axis=5).tobytes() == b"\x21\x21"
    with pytest.raises(ValueError, match="at most 32"):
        tc.take(tensor, [[0]], axis=0)


def test_broadcasting():
    assert tc.broadcast_shapes() == ()
    assert tc.broadcast_shapes((2, 1, 0), (3, 1), ()) == (2, 3, 0)
    a, b = tc.broadcast_arrays(tc.asarray([[1], [2]]), tc.asarray([3.0, 4.0]))
    assert (a.tolist(), b.tolist()) == ([[1, 1], [2, 2]], [[3, 4], [3, 4]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tc.concat([x, x.T]), r"\(2, 3\) and \(3, 2\) along axis 0"),
        (lambda x: tc.concat([x, x[:, 0]], axis=1), r"\(2, 3\) and \(2,\)"),
        (lambda x: tc.concat([]), "at least one"),
        (lambda x: tc.stack([x, x[0]]), r"\(2, 3\) and \(3,\)"),
        (lambda x: tc.squeeze(x, 0), r"axis 0 of the shape \(2, 3\)"),
        (lambda x: tc.moveaxis(x, (0, 1), 0), "counts differ"),
        (lambda x: tc.roll(x, (1, 2, 3), axis=(0, 1)), "do not match"),
        (lambda x: tc.repeat(x, [1, 2], axis=1), r"\(2,\) do not match axis 1"),
        (lambda x: tc.repeat(x, -1), "-1 times"),
        (lambda x: tc.repeat(x, [2**62, 2**62], axis=0), "too large"),
        (lambda x: tc.tile(x, (2**62, 2**62)), "too large"),
        (lambda x: tc.tile(x, -1), "negative"),
        (lambda x: tc.broadcast_shapes((2,), (3,)), r"\(2,\), \(3,\) do not broadcast"),
        (lambda x: tc.take_along_axis(x, [0]), r"\(1,\) need as many axes"),
        (lambda x: tc.expand_dims(x, 3), "axis 3"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(tc.zeros((2, 3)))


@pytest.mark.parametrize("format", emulating(STORAGES, "uint1", "complex32", "arrays_e5m6"))
def test_triangles(format):
    rng = numpy.random.default_rng(3)
    for k in [*range(-6, 7), 0, 0, 1]:
        tensor = random_tensor(rng, format, random_shape(rng, rng.integers(2, 5)))
        assert_codes(tc.tril(tensor, k=k), format, numpy.tril(codes_of(tensor), k))
        assert_codes(tc.triu(tensor, k=k), format, numpy.triu(codes_of(tensor), k))
    assert tc.tril(tensor, k=10**30).tobytes() == tensor.tobytes()


def test_a_triangle_of_a_format_without_zero_has_true_zeros():
    x = tc.full((2, 2), 4, "e8m0")
    assert (tc.tril(x).tolist(), tc.triu(x).tolist()) == ([[4, 0], [4, 4]], [[4, 4], [0, 4]])
    assert tc.tril(x).dtype is tc.float32


@pytest.mark.cpu_only
def test_repeats_of_millions():
    counts = [0, 2**21, 0, 0, 3, 2**21 + 5, 1, 0]
    found = tc.repeat(tc.arange(8, dtype="int8"), counts)
    assert numpy.array_equal(found, numpy.arange(8).repeat(counts))
