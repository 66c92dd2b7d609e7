import numpy
import pytest
from array_samples import STORAGES, assert_codes, codes_of, emulating, random_shape, random_tensor

import tensorcore as tc


def random_key(rng, shape):
    """A key for NumPy that mixes every kind of entry."""
    grid = random_shape(rng, rng.integers(3), longest=3)
    key, axis, ellipsis, masked = [], 0, False, rng.random() < 0.4
    while axis < len(shape) and rng.random() < 0.9:
        length, kind = shape[axis], rng.integers(8)
        if kind == 0:
            key.append(None if rng.random() < 0.6 else numpy.array(rng.random() < 0.8))
        elif kind == 1 and not ellipsis:
            ellipsis = True
            key.append(...)
            axis += rng.integers(len(shape) - axis)
        elif kind < 4 or length == 0:
            key.append(slice(int(rng.integers(2)), None, int(rng.choice([1, 2, -1]))))
            axis += 1
        elif kind == 4:
            key.append(int(rng.integers(-length, length)))
            axis += 1
        elif masked:
            key.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
            axis += key[-1].ndim
        else:
            lengths = [size if rng.random() < 0.7 else 1 for size in grid[rng.integers(2) :]]
            key.append(numpy.asarray(rng.integers(-length, length, lengths)))
            axis += 1
    return (*key, *[slice(None)] * (len(shape) - axis if ellipsis else 0))


def respelled(rng, entry):
    if not isinstance(entry, numpy.ndarray):
        return entry
    narrow = "bool" if entry.dtype == bool else "int4"
    options = [entry, tc.asarray(entry), tc.asarray(entry, dtype=narrow)]
    return entry.tolist() if entry.size and rng.random() < 0.25 else options[rng.integers(3)]


@pytest.mark.parametrize("format", emulating(STORAGES, "int3", "complex32"))
def test_reading_and_writing_follow_numpy(format):
    rng = numpy.random.default_rng(1)
    for _ in range(150):
        tensor = random_tensor(rng, format, random_shape(rng))
        codes, key = codes_of(tensor), random_key(rng, tensor.shape)
        ours = tuple(respelled(rng, entry) for entry in key)
        ours = ours[0] if len(ours) == 1 else ours
        try:
            expected = numpy.asarray(codes[key])
        except IndexError:
            with pytest.raises(IndexError):
                tensor[ours]
            continue
        assert_codes(tensor[ours], format, expected)
        values = random_tensor(rng, format, expected.shape[rng.integers(2) :])
        tensor[ours] = values
        # NumPy does not promise which value stays at a repeated index.
        places = numpy.arange(codes.size).reshape(codes.shape)[key].ravel()
        spread = numpy.broadcast_to(codes_of(values), expected.shape).ravel()
        for place, value in zip(places, spread, strict=True):
            codes[numpy.unravel_index(place, codes.shape)] = value
        assert_codes(tensor, format, codes)


@pytest.mark.parametrize("format", ["int3", "int4", "bfloat16", "int4x2", "arrays_e5m6"])
@pytest.mark.parametrize("shape", [(70001,), (50, 1501), (900, 64), (9001, 3)])
@pytest.mark.large
def test_large_moves_at_any_thread_count(format, shape):
    rng = numpy.random.default_rng(2)
    view = random_tensor(rng, format, shape)
    codes = codes_of(view)
    mask = rng.random(shape) < 0.7
    for tensor, threads in [(view, 2), (view.copy(), 1), (view.copy(), 7)]:
        with tc.policy(threads=threads):
            assert_codes(tensor[mask], format, codes[mask])
            for axis, length in enumerate(shape):
                order = rng.permutation(length)
                taken = tc.take(tensor, order, axis=axis)
                assert_codes(taken, format, codes.take(order, axis))
                restored = tc.zeros(shape, dtype=format)
                restored[(slice(None),) * axis + (order,)] = taken
                assert restored.tobytes() == tensor.tobytes()


@pytest.mark.parametrize("format", emulating(STORAGES, "int4x2", "float16x3", "complex128"))
def test_take_and_take_along_axis(format):
    rng = numpy.random.default_rng(3)
    for _ in range(25):
        tensor = random_tensor(rng, format, random_shape(rng, rng.integers(1, 4), shortest=1))
        codes, axis = codes_of(tensor), int(rng.integers(-tensor.ndim, tensor.ndim))
        length = tensor.shape[axis]
        indices = rng.integers(-length, length, random_shape(rng, rng.integers(1, 3)))
        assert_codes(tc.take(tensor, indices, axis=axis), format, codes.take(indices, axis))
        assert_codes(tc.take(tensor, indices), format, codes.take(indices))
        shape = [size if rng.random() < 0.8 else 1 for size in tensor.shape]
        shape[axis] = rng.integers(4)
        indices = rng.integers(-length, length, shape)
        expected = numpy.take_along_axis(codes, indices, axis)
        assert_codes(tc.take_along_axis(tensor, indices, axis=axis), format, expected)


def test_take_reads_only_the_indexed_rows():
    row = tc.asarray([1, -2, 3, -4], dtype="int4")
    table = tc.broadcast_to(row, (1 << 50, 4))
    assert tc.take(table, [5, -1], axis=0).tolist() == [row.tolist()] * 2


@pytest.mark.large
def test_elements_past_two_to_the_31():
    tensor = tc.zeros((1 << 31) + 9, dtype="int4")
    tensor[[-2, 3]] = [5, -6]
    assert tensor[[(1 << 31) + 7, 3, -1]].tolist() == [5, -6, 0]


def test_the_policy_does_not_narrow_indices():
    tensor = tc.asarray(numpy.arange(300))
    with tc.policy(int_dtype="int4"):
        assert tensor[[299, 8]].tolist() == tc.take(tensor, [299, 8]).tolist() == [299, 8]
        assert tc.nonzero(tensor)[0].dtype is tc.int64


def test_values_and_indices_may_overlap_the_target():
    tensor = tc.asarray([3, 2, 1, 0])
    tensor[tensor] = tensor[::-1]
    assert tensor.tolist() == [3, 2, 1, 0]
    tensor[[1, 2, 3]] = tensor[:3]
    assert tensor.tolist() == [3, 3, 2, 1]


def test_assignment_casts_by_the_policy():
    tensor = tc.zeros(4000, dtype="float8_e4m3fn")
    with tc.policy(overflow="saturate"):
        tensor[[0, 1]] = [1000.0, 1.3]
    assert tensor[:3].tolist() == [448, 1.25, 0]
    with tc.policy(rounding="stochastic"):
        tensor[numpy.ones(4000, bool)] = 1.0625
    assert set(tensor.tolist()) == {1, 1.125}


def test_a_refused_write_changes_nothing():
    tensor = tc.zeros(4, dtype="int4")
    with pytest.raises(IndexError, match="index 4 is outside axis 0, of length 4"):
        tensor[[0, 4]] = 1
    with pytest.raises(OverflowError):
        tensor[[0, 1]] = [1, 100]
    with pytest.raises(ValueError, match=r"\(3,\) to \(2,\)"):
        tensor[[0, 1]] = [1, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        tc.broadcast_to(tensor, (2, 4))[[0]] = 1
    assert tensor.tolist() == [0] * 4


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((None, ..., [-4]), "index -4 is outside axis 1, of length 3"),
        (numpy.array([2**64 - 1], "u8"), "index 18446744073709551615 is outside"),
        ([-(2**63)], "is outside"),
        ([2**70], "64-bit integers"),
        ("a", "not 'a'"),
        (1.0, "not float64"),
        (tc.zeros(1, dtype="int4x2"), "not int4x2"),
        (([0, 1], [0, 1, 2]), r"\(2,\), \(3,\) do not broadcast"),
        ([True] * 3, r"shape \(3,\) does not match the shape \(2, 3\)"),
        (([0], 0, 0), "too many"),
        ((..., [0], ...), "at most one"),
    ],
)
def test_bad_keys(key, message):
    with pytest.raises(IndexError, match=message):
        tc.zeros((2, 3))[key]


@pytest.mark.parametrize("format", ["int3", "float4_e2m1fn", "float8_e4m3fnuz", "float64"])
def test_nonzero(format):
    rng = numpy.random.default_rng(4)
    for ndim in (1, 2, 3):
        tensor = random_tensor(rng, format, random_shape(rng, ndim, longest=12))
        expected = numpy.nonzero(numpy.array(tensor.tolist()).reshape(tensor.shape))
        assert [part.tolist() for part in tc.nonzero(tensor)] == [e.tolist() for e in expected]


@pytest.mark.parametrize(
    "scheme",
    [
        "mxfp4",
        "mxint8",
        "nvfp4",
        tc.Scheme(element="uint4", block=8, scale="float16", zero_point=True),
        tc.Scheme(element="int4", block="row", scale="float32"),
        tc.Scheme(element="int8", block="tensor", scale="float32"),
    ],
)
def test_take_from_a_quantized_table(scheme):
    rng = numpy.random.default_rng(5)
    table = tc.quantize(rng.normal(size=(9, 70)) * 2.0 ** rng.integers(-3, 4, (9, 70)), scheme)
    for source in (table, table.T):
        for axis in (0, -1, None):
            length = source.size if axis is None else source.shape[axis]
            for shape in [(), (0,), (3, 20)]:
                indices = rng.integers(-length, length, shape)
                expected = source.dequantize().numpy().take(indices, axis)
                taken = tc.take(source, indices, axis=axis).numpy()
                numpy.testing.assert_array_equal(taken, expected, strict=True)


def test_take_dequantizes_only_the_indexed_rows():
    row = tc.quantize([[1.0, -6.0] * 16], "mxfp4")
    codes, scales = (tc.broadcast_to(p, (1 << 50, p.shape[1])) for p in (row.codes, row.scales))
    table = tc.QuantizedTensor(codes, scales, "mxfp4")
    assert tc.take(table, [-1], axis=0).tolist() == [[1, -6] * 16]
