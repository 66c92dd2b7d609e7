"""Casts and copies touch exactly their own bits, wherever those lie."""

import ctypes
import mmap
import random
import threading

import numpy as np
import oracle
import pytest
from cast_samples import Custom, resolve
from oracle import codes_of, from_codes

import tensorcore as tc
from tensorcore._core.views import permuted

WIDTHS = [*range(1, 17), 32, 64]


def of_width(bits):
    """A format in which every code is a distinct value that float64 holds, or else uint64."""
    if 8 < bits < 16:
        return resolve(Custom(4, bits - 4, 7, "finite", signed=False))
    return tc.dtype(f"uint{bits}")


def random_codes(shape, bits, seed=0):
    return np.random.default_rng(seed).integers(0, 2 ** min(bits, 24), shape, np.uint64)


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.cpu_only
def test_every_length_at_every_offset(bits):
    dtype, codes = of_width(bits), random_codes(300, bits)
    values = oracle.decode(codes, dtype).astype(np.float32)
    source, floats, data = from_codes(codes, dtype), tc.asarray(values), oracle.pack(codes, bits)
    whole = int.from_bytes(data, "little")
    opposite = whole ^ (1 << 8 * len(data)) - 1
    memory = bytearray(len(data))
    target = tc.frombuffer(memory, dtype, shape=300)
    for start in range(8):
        for length in [*range(140), 191, 192, 193, 255, 256, 257, 290]:
            part = slice(start, start + length)
            memory[:] = opposite.to_bytes(len(data), "little")
            target[part] = floats[part]
            assert (
                int.from_bytes(memory, "little") ^ opposite
                == (1 << length * bits) - 1 << start * bits
            )
            assert source[part].astype("float32").tobytes() == values[part].tobytes()


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.cpu_only
def test_nothing_is_touched_past_either_end_of_a_mapping(bits):
    page, dtype = mmap.PAGESIZE, of_width(bits)
    memory = mmap.mmap(-1, 22 * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (address, address + 21 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    for length in [*range(1, 70), 127, 128, 129, 1023, 1024, 1025, 4096, 5003]:
        codes = random_codes(length, bits)
        values = from_codes(codes, dtype).astype("float32")
        for offset in (page, 21 * page - (length * bits + 7) // 8):
            edge = tc.frombuffer(memory, dtype, shape=length, offset=offset)
            for key in (slice(None), slice(None, None, -1), slice((length - 1) % 2, None, 2)):
                edge[key] = values[key]
                assert edge[key].astype("float32").tobytes() == values[key].tobytes()
                edge[key].astype("int8"), edge[key].copy()


def random_view(rng, shape):
    """The shape of a base, and a function that takes a view of this shape from it."""
    order = rng.sample(range(len(shape)), len(shape))
    sizes, key = [], []
    for axis in order:
        step, start = rng.choice([1, 1, 1, 2, 3]), rng.choice([0, 0, 1, 5])
        sizes.append(start + shape[axis] * step + rng.choice([0, 0, 3]))
        key.append(slice(start, start + shape[axis] * step, step))
    flips = tuple(slice(None, None, rng.choice([1, 1, -1])) for _ in shape)

    def view(base):
        base = base[tuple(key)][flips]
        if isinstance(base, np.ndarray):
            return base.transpose(np.argsort(order))
        return permuted(base, np.argsort(order).tolist())

    return tuple(sizes), view


@pytest.mark.parametrize("bits", [1, 3, 4, 6, 8, 11, 16, 32, 64])
def test_copies_and_casts_between_random_views(bits, emulated):
    rng, dtype = random.Random(bits), of_width(bits)
    shapes = [(5,), (3, 7), (2, 3, 4, 5), (1, 70, 1), (2100, 2), (67, 131), (3, 33, 70), (290, 260)]
    for shape in shapes[:-1] if emulated else shapes * 2:
        (source_shape, source_view), (out_shape, out_view) = (random_view(rng, shape) for _ in "ab")
        codes, expected = random_codes(source_shape, bits), random_codes(out_shape, bits, seed=1)
        source, out = from_codes(codes, dtype), from_codes(expected, dtype)
        out_view(out)[...] = source_view(source if rng.random() < 0.5 else source.astype("float32"))
        out_view(expected)[...] = source_view(codes)
        assert out.tobytes() == oracle.pack(expected, bits), shape


@pytest.mark.parametrize("bits", [1, 3, 4, 11])
@pytest.mark.parametrize("length", [64, 69])
def test_copies_of_packed_rows_that_start_on_bytes(bits, length):
    codes, expected = random_codes((2, 90, 80), bits), random_codes((2, 90, 96), bits, seed=1)
    source, out = from_codes(codes, of_width(bits)), from_codes(expected, of_width(bits))
    to = np.s_[:, :, 16 : 16 + length]
    for key in (np.s_[:, ::-1, 8 : 8 + length], np.s_[1, 3, :length], np.s_[..., 1 : 1 + length]):
        out[to], expected[to] = source[key], codes[key]
        assert out.tobytes() == oracle.pack(expected, bits)


@pytest.mark.parametrize("bits", [3, 4, 8, 32])
@pytest.mark.parametrize("size", [9, pytest.param(301, marks=pytest.mark.large)])
def test_overlapping_copies_read_before_they_write(bits, size):
    for to, source in [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:, :-1], np.s_[:, 1:]),
        (np.s_[:], np.s_[::-1]),
        (np.s_[:], np.s_[:]),
        (np.s_[:], np.s_[:, 2:3]),
    ]:
        codes = random_codes((size, size), bits)
        x = from_codes(codes, of_width(bits))
        x[to], codes[to] = x[source], codes[source].copy()
        x[...] = x.T
        np.testing.assert_array_equal(codes_of(x), codes.T)


@pytest.mark.parametrize("size", [7, pytest.param(100_001, marks=pytest.mark.large)])
def test_casts_in_place(size):
    values = np.arange(size) % 7
    x = tc.asarray(values, "int4")
    assert x.astype("e2m1", rounding="down", out=x.view("e2m1")).tolist()[:7] == [
        0,
        1,
        2,
        3,
        4,
        4,
        6,
    ]
    wide = tc.zeros(size, "float32")
    narrow = wide.view("int8")[:size]
    narrow[:] = values
    np.testing.assert_array_equal(narrow.astype("float32", out=wide).numpy(), values)


@pytest.mark.parametrize("skip", [0, 1, 3])
@pytest.mark.cpu_only
def test_results_too_large_for_the_cache(skip):
    """These are written with streaming stores, which need alignment that the output may lack."""
    values = np.tile(np.arange(251, dtype=np.uint8), 13_001)
    memory = np.full(8 * values.size + 16, 255, np.uint8)
    out = tc.frombuffer(memory, "float64", shape=values.size, offset=skip)
    tc.asarray(values).astype("float64", out=out)
    assert (out.numpy() == values).all()
    assert (memory[:skip] == 255).all()
    assert (memory[skip + out.nbytes :] == 255).all()


@pytest.mark.large
def test_elements_past_two_to_the_31():
    with tc.policy(allocator="direct"):  # fresh pages, which cost nothing until touched
        x = tc.zeros(2**32 + 9, "int4")
    x[2**31 + 1], x[-1] = -3, 5
    assert x.nbytes == 2**31 + 5
    assert x[2**31 : 2**31 + 3].astype("float32").tolist() == [0, -3, 0]
    assert x[1 :: 2**31].tolist() == [0, -3, 0]
    assert x[:-1].reshape(2, -1)[1, -1].item() == 0
    assert x[1:].reshape(2, -1)[1, -1].item() == 5


@pytest.mark.parametrize("bits", [1, 3, 4, 11])
@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.large
def test_threads_write_views_that_share_bytes(bits, interleaved):
    dtype = of_width(bits)
    x = tc.zeros((20_000, 2, 1) if interleaved else (1000, 2, 37), dtype)
    top, lost = from_codes(2**bits - 1, dtype), []

    def write(view):
        for _ in range(15):
            for value in (tc.zeros((), dtype), top):
                view[...] = value
                lost.append((view.astype("float32").numpy() != value.item()).sum())

    threads = [threading.Thread(target=write, args=(x[:, side],)) for side in (0, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert lost == [0] * 60


@pytest.mark.parametrize("dtype", ["int3", "float6_e3m2fn", "bfloat16"])
@pytest.mark.cpu_only
def test_the_same_bits_at_any_thread_count(dtype):
    x = tc.asarray(np.random.default_rng(0).normal(size=(701, 333))).T
    results = set()
    for threads in (1, 2, 7):
        with tc.policy(threads=threads):
            results.add(x.astype(dtype).tobytes())
    assert len(results) == 1
