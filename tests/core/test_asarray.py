"""Tensors from Python values and NumPy arrays, and back."""

import array
import collections
import gc
import weakref
from fractions import Fraction

import ml_dtypes
import numpy as np
import oracle
import pytest
from cast_samples import sample_codes

import tensorcore as tc


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (True, "bool"),
        ([True, 2], "int64"),
        (range(3), "int64"),
        ([(1, 2.5), [True, 0]], "float32"),
        ([1, 2j], "complex64"),
        ([], "float32"),
        ([[], []], "float32"),
        (np.float64(0.1), "float64"),
        (np.int8(3), "int8"),
        ([np.float64(0.1), 0.2], "float64"),
        ([0.2, np.float64(0.1)], "float64"),
        ([np.arange(2, dtype="i2")] * 2, "int16"),
        ([[1, 2], np.arange(2)], "int64"),
        ([np.arange(2), [1, 2]], "int64"),
        ([[[1], [2]], [np.arange(1), [3]]], "int64"),
        (array.array("h", [1, -2]), "int16"),
        (memoryview(b"ab"), "uint8"),
    ],
)
def test_sources_and_their_formats(source, dtype):
    x, expected = tc.asarray(source), np.asarray(source)
    assert (x.dtype.name, x.shape, x.tolist()) == (dtype, expected.shape, expected.tolist())


def test_any_sequence_of_python_numbers_takes_the_policys_format():
    assert tc.asarray(collections.deque([0.5])).dtype is tc.float32
    assert tc.asarray(collections.UserList([[1], [2]])).tolist() == [[1], [2]]
    with pytest.raises(OverflowError):
        tc.asarray(collections.deque([8]), "int4")


def test_sequences_of_tensors():
    row = tc.asarray([1, -2, 3], "int3")
    stacked = tc.asarray([row, row[::-1]])
    assert (stacked.dtype, stacked.tolist()) == (tc.int3, [[1, -2, 3], [3, -2, 1]])
    assert tc.asarray(list(row), "e2m1").tolist() == [1, -2, 3]
    laned = tc.asarray([row.view("int3x3")[0]] * 2)
    assert (laned.dtype.name, laned.shape) == ("int3x3", (2,))


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [("bfloat16", "float16", "float32"), ("e4m3fn", "e5m2", "bfloat16"), ("int4", "uint4", "int8")],
)
def test_a_sequence_of_two_formats_promotes(first, second, dtype):
    x = tc.asarray([tc.asarray(3, first), tc.asarray(5, second)])
    assert (x.dtype.name, x.tolist()) == (dtype, [3, 5])


@pytest.mark.parametrize(
    "source",
    [
        [[1], [1, 2]],
        [1, [2]],
        [[1], 2],
        [[], [1]],
        [np.zeros(2), np.zeros(3)],
        [np.zeros(2), 1],
        [[1], np.zeros(2)],
    ],
    ids=repr,
)
def test_ragged_sequences(source):
    with pytest.raises(ValueError, match="ragged"):
        tc.asarray(source)


@pytest.mark.parametrize(
    "source",
    [
        None,
        "12",
        ["1"],
        [1, None],
        {1},
        {1: 2},
        iter([1]),
        Fraction(1),
        np.array(["a"]),
        np.array([1], object),
        np.zeros(1, "M8[s]"),
        np.ma.array([1]),
    ],
    ids=lambda source: type(source).__name__,
)
def test_what_holds_no_numbers(source):
    with pytest.raises(TypeError):
        tc.asarray(source, "float32")


def test_a_list_that_holds_itself():
    for items in ([], [np.zeros(1)]):
        items.append(items)
        with pytest.raises(ValueError, match="at most 32"):
            tc.asarray(items)


@pytest.mark.parametrize("length", [1, 3])
def test_a_sequence_with_a_wrong_length(length):
    class Mismeasured(list):
        def __len__(self):
            return length

    with pytest.raises(ValueError, match="ragged"):
        tc.asarray(Mismeasured([1.0, 2.0]))


def test_a_huge_range_is_refused_before_it_is_read():
    with pytest.raises(MemoryError, match="cannot allocate"):
        tc.asarray(range(2**54))


@pytest.mark.parametrize("dtype", oracle.INTEGERS, ids=str)
def test_python_integers_must_fit(dtype):
    info = tc.iinfo(dtype)
    x = tc.asarray([info.min, info.max], dtype)
    assert x.tolist() == tc.asarray([-1e30, np.inf], dtype).tolist() == [info.min, info.max]
    for value in (info.min - 1, info.max + 1, 10**5000):
        with pytest.raises(OverflowError, match=f"does not fit {dtype}"):
            tc.asarray([0.5, value], dtype)
        with pytest.raises(OverflowError, match=f"does not fit {dtype}"):
            x[:] = [0, value]
    assert x.tolist() == [info.min, info.max]


def test_python_integers_beyond_64_bits_round_once():
    assert tc.asarray(2**100 + 2**92 + 1, "bfloat16").item() == 2**100 + 2**93
    assert tc.asarray([2**63 - 1, 0.5], "int64").tolist() == [2**63 - 1, 0]
    with pytest.raises(OverflowError):
        tc.asarray(10**400, "float32")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_python_floats_follow_the_overflow_policy(dtype):
    out = tc.zeros(1, dtype)
    with tc.policy(overflow="saturate"):
        out[0] = np.inf
        assert tc.asarray(np.inf, dtype).item() == out.item() == tc.finfo(dtype).max


@pytest.mark.parametrize("dtype", ["int4", "e4m3fn"])
def test_the_raise_policy_names_a_python_floats_index(dtype):
    with (
        tc.policy(overflow="raise"),
        pytest.raises(OverflowError, match=r"1000.0 at index \(1, 0\)"),
    ):
        tc.asarray([[1, 2.5], [1000.0, 0]], dtype)


@pytest.mark.parametrize("dtype", oracle.REAL, ids=str)
def test_numpy_and_back(dtype):
    codes = sample_codes(dtype, 300).reshape(20, 15)
    x = oracle.from_codes(codes, dtype)[1:, ::-2]
    values = x.numpy()
    has_twin = hasattr(np, dtype.name) or hasattr(ml_dtypes, dtype.name)
    assert values.dtype.name == (dtype.name if has_twin else dtype.name[:-1] + "8")
    assert np.asarray(x).dtype == values.dtype
    expected = oracle.decode(codes[1:, ::-2], dtype)
    with np.errstate(invalid="ignore"):
        oracle.assert_same(values.astype(expected.dtype), expected)
    oracle.assert_same(np.array(x.tolist(), expected.dtype), expected)
    assert tc.asarray(values.T, dtype).T.tobytes() == x.tobytes()
    assert tc.asarray(values).dtype.name == values.dtype.name


@pytest.mark.parametrize(
    "dtype", ["bool", "int16", "bfloat16", "float8_e5m2", "complex32", "complex128"]
)
@pytest.mark.cpu_only
def test_whole_bytes_are_shared_both_ways(dtype):
    base = np.zeros((4, 6), dtype)
    for view in (base, base.T, base[::-1, 1::2], base[2, 3, ...]):
        x = tc.asarray(view, copy=False)
        for back in (x.numpy(), np.asarray(x), np.asarray(x, copy=False)):
            assert np.shares_memory(back, base)
        for copied in (
            np.array(x),
            tc.asarray(view, copy=True).numpy(),
            tc.asarray(x, copy=True).numpy(),
        ):
            assert not np.shares_memory(copied, base)
        assert tc.asarray(x) is x


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8", "c8"])
def test_any_byte_order_alignment_or_stride(dtype):
    values = np.arange(300).astype(dtype)
    records = np.zeros(300, [("pad", "u1"), ("value", dtype)])
    records["value"] = values
    unaligned = np.frombuffer(b"\0" + values.tobytes(), dtype, offset=1)
    for source in (values.astype(">" + dtype), records["value"], unaligned):
        assert tc.asarray(source[::-1]).tobytes() == values[::-1].tobytes()
        assert tc.asarray(source, "complex128").tolist() == values.tolist()
    assert tc.asarray(np.broadcast_to(values, (2, 300))).tobytes() == values.tobytes() * 2


def test_copy_false_refuses_every_copy():
    for source, dtype in [
        ([1.0], None),
        (np.zeros(2, ">f4"), None),
        (np.zeros(2, "f4"), "float16"),
        (np.zeros(2, ml_dtypes.int4), None),
        (np.zeros((2, 2), "f4").T, "float32x2"),
    ]:
        with pytest.raises(ValueError, match="copy=False"):
            tc.asarray(source, dtype, copy=False)
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(tc.zeros(2, "int4"), copy=False)


@pytest.mark.cpu_only
def test_shared_memory_lives_as_long_as_its_last_user():
    source = np.arange(4.0)
    alive = weakref.ref(source)
    back = tc.asarray(source)[1:].numpy()
    del source
    gc.collect(0)
    assert alive() is not None
    assert back.tolist() == [1, 2, 3]
    del back
    assert alive() is None


def test_lanes_are_a_last_axis():
    values = np.arange(24).reshape(2, 4, 3) % 8
    for source in (values, values.tolist(), tc.asarray(values), np.asfortranarray(values)):
        x = tc.asarray(source, "int4x3")
        assert (x.shape, x.nbytes, x.tolist()) == ((2, 4), 12, values.tolist())
    assert x.numpy().shape == tc.asarray(x, "float32").shape == (2, 4, 3)
    x[0, 0], x[0, 1], x[0, 2] = [3, 2, 1], 5, x[1, 3]
    assert x[0, :3].tolist() == [[3, 2, 1], [5, 5, 5], [5, 6, 7]]
    with pytest.raises(ValueError, match="last axis of length 4"):
        tc.asarray(values, "int4x4")


def test_assignment_broadcasts():
    x = tc.zeros((2, 3), "int5")
    x[...] = [[[1, 2, 3]]]
    x[:, 1:] = np.array([[-4.9], [9]])
    assert x.tolist() == [[1, -4, -4], [1, 9, 9]]
    with pytest.raises(ValueError, match="broadcast"):
        x[0] = [1, 2]


def test_python_scalars():
    x = tc.asarray([[-3]], "int3")
    assert (int(x), float(x), complex(x), bool(x), f"{x:+.1f}") == (-3, -3, -3, True, "-3.0")
    assert [0, 1, 2][x[0, 0]] == 0
    with pytest.raises(TypeError, match="one value"):
        float(tc.zeros(2))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(tc.zeros(2))
    with pytest.raises(TypeError, match="0-d"):
        list(x[0, 0])


@pytest.mark.cpu_only
def test_repr():
    assert repr(tc.asarray(1.5, "e2m1")) == "Tensor(1.5, dtype=float4_e2m1fn)"
    assert (
        repr(tc.asarray([[1, -2], [3, 4]], "int4"))
        == "Tensor([[ 1, -2],\n        [ 3,  4]], dtype=int4)"
    )
    assert repr(tc.zeros((0, 3), "bool")) == "Tensor([], shape=(0, 3), dtype=bool)"
    assert repr(tc.asarray([[1, 2]], "int4x2")) == "Tensor([[1, 2]], dtype=int4x2)"


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(2,) * 24, (7,) * 18, (1, 2) * 16, (2**40, 0, 2)], ids=str)
def test_repr_of_many_axes_is_short(shape):
    text = repr(tc.broadcast_to(tc.asarray(9, "int8"), shape))
    assert text.count("9") <= 6**5 and text.count("[") == text.count("]")
    assert text.endswith(f"], shape={shape}, dtype=int8)")


def test_repr_marks_the_axes_that_it_cuts():
    with np.printoptions(edgeitems=1, threshold=1):
        text = repr(tc.arange(128).reshape(2, 1, 2, 2, 2, 2, 2, 2))
    assert text.startswith("Tensor([[[[[[[[ 0,  1],\n              [ 2,  3]],")
    assert "[30, 31]]]]], ...]], ...], shape=" in text


def test_tolist_of_many_values():
    values = np.arange(2 * 1_100_000, dtype=np.uint8).reshape(2, -1)
    assert tc.asarray(values).tolist() == values.tolist()


@pytest.mark.cpu_only
def test_repr_of_a_huge_tensor_reads_only_its_corners():
    huge = tc.asarray(np.broadcast_to(np.arange(9).astype(ml_dtypes.bfloat16), (2**40, 9)))
    lines = repr(huge).splitlines()
    assert lines[0] == "Tensor([[0., 1., 2., ..., 6., 7., 8.],"
    assert lines[-1].endswith(f"shape=({2**40}, 9), dtype=bfloat16)")
    assert len(lines) == 7
