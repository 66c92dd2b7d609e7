"""Packed storage, and views of it against NumPy's."""

import math
import random

import numpy as np
import oracle
import pytest
from oracle import codes_of, from_codes

import tensorcore as tc


def test_packed_bytes():
    assert tc.asarray([0.5, 1, 1.5, 2], "e2m1").tobytes() == bytes.fromhex("2143")
    t = tc.asarray([[1, -2, 3], [4, 5, -6]], dtype="int4")
    assert (t.shape, t.ndim, t.size, t.nbytes, len(t)) == ((2, 3), 2, 6, 3, 2)
    assert t.tobytes() == bytes.fromhex("e143a5")
    assert (t[1].tolist(), t[:, 1:].tolist()) == ([4, 5, -6], [[-2, 3], [5, -6]])
    t[1] = [7, 0, -8]
    assert t.tolist() == [[1, -2, 3], [7, 0, -8]]
    t[:, 1:] = [[2, -1], [6, 3]]
    assert t.tobytes() == bytes.fromhex("217f36")


def test_spare_bits_read_as_zero():
    ones = tc.frombuffer(b"\xff\xff", "uint3", shape=3)
    assert ones.tobytes() == ones.copy().tobytes() == b"\xff\x01"
    assert ones[:1].tobytes() == ones[1].tobytes() == b"\x07"


def random_key(rng, shape):
    key = []
    for size in shape:
        bounds = [rng.choice([None, None, rng.randint(-size - 1, size + 1)]) for _ in range(2)]
        pick = size and rng.random() < 0.15
        key.append(
            rng.randrange(-size, size) if pick else slice(*bounds, rng.choice([1, 1, -1, 2]))
        )
    start = rng.randint(0, len(key))
    key[start : rng.randint(start, len(key))] = [...]
    if rng.random() < 0.3:
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [2]))
        size //= shape[-1]
    return (*shape, rng.choice([size, -1]))


@pytest.mark.parametrize("dtype", [tc.uint3, tc.uint4, tc.uint16], ids=str)
def test_chains_of_views_agree_with_numpy(dtype):
    rng = random.Random(dtype.bits)
    for seed in range(400):
        base = np.random.default_rng(seed).integers(0, 8, (4, 6, 2, 3))
        tensor = from_codes(base, dtype)
        theirs, ours = base, tensor
        for step in rng.choices(["index", "transpose", "reshape", "reshape"], k=4):
            if step == "index":
                key = random_key(rng, theirs.shape)
                theirs, ours = theirs[key], ours[key]
            elif step == "transpose":
                name = rng.choice(["T", "mT"]) if theirs.ndim > 1 else "T"
                theirs, ours = getattr(theirs, name), getattr(ours, name)
            else:
                shape = random_shape(rng, theirs.size)
                theirs, ours = theirs.reshape(shape), ours.reshape(shape)
            assert (ours.shape, ours.tolist()) == (theirs.shape, theirs.tolist())
        # The write reaches the base exactly where NumPy, too, made no copy.
        theirs[...] = 7 - theirs
        ours[...] = theirs
        assert tensor.tobytes() == oracle.pack(base, dtype.bits)


def test_reshape_copies_on_request_only():
    x = tc.zeros((2, 3), "int4")
    x.reshape(6, copy=True)[0] = 1
    x.reshape(3, 2, copy=False)[2, 1] = 2
    assert x.tolist() == [[0, 0, 0], [0, 0, 2]]
    with pytest.raises(ValueError, match="needs a copy"):
        x.T.reshape(-1, copy=False)


@pytest.mark.parametrize(
    "shape", [(4,), (-1, 4), (-1, -1), (-2, -3), (0, -1), (2**40,) * 2, (6,) + (1,) * 32]
)
def test_bad_reshapes(shape):
    with pytest.raises(ValueError, match=r"shape|dimensions"):
        tc.zeros(6).reshape(shape)


@pytest.mark.parametrize("key", [2, -3, 2**70, (0, 0, 0), (..., ...)], ids=repr)
def test_bad_indices(key):
    with pytest.raises(IndexError):
        tc.zeros((2, 3))[key]


def test_huge_slice_bounds_and_numpy_integers():
    x = tc.asarray([1, 2, 3], "int3")
    assert x[-(2**70) : 2**70 : 2**70].tolist() == [1]
    assert x[:: -(2**63)].tolist() == [3]
    assert x[np.int8(1)].item() == 2
    with pytest.raises(ValueError, match="zero"):
        x[::0]


def test_view_keeps_the_bits_and_rescales_the_last_axis():
    assert tc.zeros((3, 64), dtype="int4").view("int4x32").shape == (3, 2)
    x = from_codes(np.arange(72).reshape(3, 24) % 16, "int4")
    for dtype in map(tc.dtype, ["uint3", "e2m1", "e3m2", "int4x3", "bfloat16", "uint32", "uint1"]):
        for part in (x, x[::-2], x[1], x[:0]):
            view = part.view(dtype)
            assert view.shape == (*part.shape[:-1], 96 // (dtype.bits * dtype.lanes))
            assert view.tobytes() == part.tobytes()
    x[:, 1:7].view("uint3")[0] = 0
    assert codes_of(x[0, :9]).tolist() == [0, 0, 0, 0, 0, 0, 0, 7, 8]
    assert x.T.view("uint4").tolist() == codes_of(x).T.tolist()


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (np.s_[0, 0], "0-d"),
        (np.s_[0, :3], "no multiple"),
        (np.s_[0, :4:2], "not contiguous"),
        (np.s_[0, 1:3], "inside a byte"),
        (np.s_[:, :2], "inside a byte"),
    ],
)
def test_impossible_views(key, cause):
    with pytest.raises(ValueError, match=cause):
        tc.zeros((2, 5), "int4")[key].view("uint8")


@pytest.mark.parametrize("dtype", ["int3", "float32", "complex64", "int4x3", "complex32x2"])
def test_the_most_dimensions(dtype):
    shape = (2, 3) + (1,) * 29 + (2,)
    x = tc.zeros(shape, dtype)
    x.T[...] = 1
    assert (x.T.copy().numpy() == 1).sum() == math.prod(shape) * x.dtype.lanes
    for make in (
        lambda: x[None],
        lambda: tc.zeros((1,) * 33),
        lambda: tc.asarray(np.ones((1,) * 33)),
    ):
        with pytest.raises(ValueError, match="at most 32"):
            make()


@pytest.mark.parametrize(
    ("shape", "error"),
    [
        (-1, ValueError),
        (2**70, ValueError),
        ((2**31,) * 3, ValueError),
        (2**55, MemoryError),
        (1.5, TypeError),
        ("3", TypeError),
        ((2.0,), TypeError),
    ],
)
def test_bad_shapes(shape, error):
    with pytest.raises(error):
        tc.empty(shape)


def test_frombuffer_shares_and_holds_its_buffer():
    memory = bytearray(b"\x00\xe1\x43\xa5")
    x = tc.frombuffer(memory, "int4", offset=1)
    x[0] = 7
    assert (x.tolist(), memory[1]) == ([7, -2, 3, 4, 5, -6], 0xE7)
    with pytest.raises(BufferError):
        memory.clear()
    del x
    memory.clear()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "whole number"),
        ({"shape": 2}, "takes 8 bytes"),
        ({"offset": 7}, "outside"),
        ({"offset": -2}, "outside"),
    ],
)
def test_frombuffer_checks_sizes(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        tc.frombuffer(bytes(6), "float32", **arguments)


@pytest.mark.cpu_only
def test_every_view_of_read_only_memory_is_read_only():
    x = tc.frombuffer(bytes(8), "uint8")
    for view in (x, x[1:], x.T, x.reshape(2, 4), x.view("int4"), tc.asarray(x.numpy())):
        with pytest.raises(ValueError, match="read-only"):
            view[...] = 1
    assert not x.numpy().flags.writeable
    x.copy()[...] = 1


def test_big_endian_bytes_are_not_misread():
    with pytest.raises(ValueError, match="little-endian"):
        tc.frombuffer(np.ones(2, ">f4").tobytes(), np.dtype(">f4"))
    with pytest.raises(ValueError, match="little-endian"):
        tc.zeros(4, "uint8").view(np.dtype(">i4"))


def test_in_looks_at_every_value():
    x = tc.asarray([[1, -2, 3], [4, 5, -6]], "int4")
    assert [value in x for value in (5, -6, 0, 5.0, 0.5, 100)] == [1, 1, 0, 1, 0, 0]
    assert (5 in x[1, 1], 5 in x[:0], 5 in x.reshape(-1).view("int4x2")) == (True, False, True)


def test_bytes_gives_the_packed_values():
    assert bytes(tc.asarray(3, "uint8")) == b"\x03"
    assert bytes(tc.asarray([1, -2], "int4")) == b"\xe1"


def test_a_long_sequence_is_refused_as_a_shape_before_it_is_read():
    with pytest.raises(ValueError, match="at most 32 dimensions, not 1000000000000"):
        tc.zeros(range(10**12))
