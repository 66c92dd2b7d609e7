"""DLPack at the level of its structs, and with NumPy."""

import ctypes
import os
import subprocess
import sys
import threading
import weakref

import dlpack_structs
import numpy as np
import oracle
import pytest
from cast_samples import REGISTERED, resolve
from dlpack_structs import Deleter, Producer, contents, name_of, take

import tensorcore as tc

READ_ONLY, COPIED, PADDED = 1, 2, 4


def exported(tensor, **request):
    return contents(tensor.__dlpack__(max_version=(1, 0), **request))


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("scalar", [d for d in oracle.BUILT_IN if d.code != 127], ids=str)
def test_every_format_crosses_with_no_copy(scalar, lanes):
    dtype, memory = scalar.with_lanes(lanes), bytearray(np.random.default_rng(0).bytes(2000))
    x = tc.frombuffer(memory, dtype, shape=(4, 8))[1:, ::2].T
    tensor = exported(x).tensor
    assert (tensor.code, tensor.bits, tensor.lanes) == (dtype.code, dtype.bits, lanes)
    assert (tensor.shape[:2], tensor.strides[:2], tensor.device_type) == ([4, 3], [2, 8], 1)
    results = [tc.from_dlpack(x.__dlpack__(max_version=version)) for version in (None, (1, 0))]
    memory[:] = memory[::-1]
    for result in results:
        assert (result.dtype, result.shape, result.tobytes()) == (dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("dtype", [tc.float8_e5m3fnu, REGISTERED[0]], ids=str)
def test_formats_with_no_code_stay_inside(dtype):
    x = tc.asarray([1, 2], resolve(dtype))
    with pytest.raises(BufferError, match=f"no type code for {dtype}"):
        x.__dlpack__()
    assert tc.from_dlpack(x).tolist() == [1, 2]


@pytest.mark.cpu_only
def test_the_capsule_matches_the_consumers_version():
    x = tc.zeros(2)
    assert x.__dlpack_device__() == (1, 0)
    for version in (None, (0, 8)):
        assert name_of(x.__dlpack__(max_version=version)) == b"dltensor"
    for version in ((1, 0), (2, 0)):
        assert contents(x.__dlpack__(max_version=version, dl_device=(1, 0))).major == 1
    with pytest.raises(BufferError, match="CUDA"):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=0)


def test_flags():
    frozen = tc.frombuffer(bytes(8), "int8")
    assert (exported(tc.zeros(2), copy=False).flags, exported(frozen).flags) == (0, READ_ONLY)
    assert exported(frozen, copy=True).flags == COPIED
    assert contents(frozen.__dlpack__()).tensor.data != exported(frozen).tensor.data
    with pytest.raises(BufferError, match="read-only"):
        frozen.__dlpack__(copy=False)


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (tc.asarray([1, 2, 3])[::-1], "negative stride"),
        (tc.asarray([1, 2, 3], "int4")[1:], "inside a byte"),
        (tc.asarray(np.ones(3, "i2, i1")["f0"]), "no whole number"),
    ],
)
def test_what_strides_cannot_say_is_copied(view, cause):
    managed = exported(view)
    assert (managed.flags, managed.tensor.strides[0]) == (COPIED, 1)
    assert tc.from_dlpack(managed.capsule).tolist() == view.tolist()
    with pytest.raises(BufferError, match=cause):
        exported(view, copy=False)


def test_a_reversed_axis_of_length_one_needs_no_copy():
    view = tc.zeros((3, 2))[::-1][:1]
    assert exported(view, copy=False).tensor.strides[:2] == [2, 1]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64", "complex64"])
def test_numpy_shares_both_ways(dtype):
    base = np.arange(12).reshape(3, 4).astype(dtype)
    for view in (base, base.T, base[1:, ::2], base[1, 2, ...]):
        back = np.from_dlpack(tc.from_dlpack(view))
        assert (back.dtype, back.shape, back.strides) == (view.dtype, view.shape, view.strides)
        assert (back.ctypes.data, back.flags.writeable) == (view.ctypes.data, True)
    assert tc.from_dlpack(base[::-1, ::-2], copy=False).tolist() == base[::-1, ::-2].tolist()
    assert not np.shares_memory(tc.from_dlpack(base, copy=True, device="cpu").numpy(), base)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (1,) * 32])
@pytest.mark.cpu_only
def test_edge_shapes(shape):
    assert tc.from_dlpack(np.zeros(shape)).shape == np.from_dlpack(tc.zeros(shape)).shape == shape


def test_a_read_only_array_imports_and_stays_read_only():
    source = np.arange(3)
    source.flags.writeable = False
    x = tc.from_dlpack(source)
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1
    assert x.tolist() == [0, 1, 2]
    assert not np.from_dlpack(x).flags.writeable
    tc.from_dlpack(source, copy=True)[0] = 1


@pytest.mark.parametrize(
    ("producer", "values"),
    [
        (Producer(range(6), (2, 3)), [[0, 1, 2], [3, 4, 5]]),
        (Producer(range(6), (2, 2), (-3, 1), byte_offset=4), [[4, 5], [1, 2]]),
        (Producer([7], None), 7),
        (Producer([], (0, 3), (5, 2**62), data=None), []),
        (Producer([0, 1, 2, 3, 4], (2,), bits=16, byte_offset=1), [0x201, 0x403]),
        (Producer([9], (1, 2), (2**62, 0)), [[9, 9]]),
        (Producer([0xE1, 0x43, 0xA5], (2, 3), code=0, bits=4), [[1, -2, 3], [4, 5, -6]]),
        (Producer([0x21, 0x43], (2,), code=17, bits=4, lanes=2), [[0.5, 1], [1.5, 2]]),
        (Producer([1, 0xFE, 0x0E], (3,), code=0, bits=4, flags=PADDED), [1, -2, -2]),
        (Producer([12, 0, 44], (2,), (2,), code=16, bits=6, flags=PADDED), [1, -1]),
        (Producer([1, 2], (2,), flags=PADDED), [1, 2]),
        (Producer([1, 2], (2,), device_type=3), [1, 2]),
        (Producer([1, 2], (2,), legacy=True), [1, 2]),
    ],
)
def test_layouts_that_a_producer_may_send(producer, values):
    assert tc.from_dlpack(producer).tolist() == tc.asarray(producer).tolist() == values
    assert producer.deletions == 2


def test_copy_false_refuses_padding_and_a_producers_copy():
    for producer in (Producer([1], (1,), bits=4, flags=PADDED), Producer([1], (1,), flags=COPIED)):
        with pytest.raises(BufferError, match="copy=False"):
            tc.from_dlpack(producer, copy=False)
        assert (producer.request["copy"], producer.deletions) == (False, 1)


@pytest.mark.parametrize(
    ("producer", "cause"),
    [
        (Producer([0] * 8, (1,), code=3, bits=64), "opaque handle"),
        (Producer([0], (1,), code=2, bits=8), "type code 2 with 8 bits"),
        (Producer([0], (1,), code=127), "type code 127"),
        (Producer([0], (1,), lanes=0), "0 lanes"),
        (Producer([0], (1,), device_type=2), "CUDA"),
        (Producer([0], (1,), device_type=8), "Metal"),
        (Producer([0], (1,), device_type=99), "unknown .* 99"),
        (Producer([0], (1,), major=2), "version 2"),
        (Producer([0], (-1,)), "negative"),
        (Producer([0], (1,) * 33), "at most 32"),
        (Producer([0], (1,), ndim=-1), "no shape"),
        (Producer([0], None, ndim=1), "no shape"),
        (Producer([0], (1,), data=None), "no data"),
        (Producer([0], (2**40, 2**40)), "too large"),
        (Producer([0], (3,), (2**62,)), "strides"),
    ],
)
def test_a_refused_capsule_stays_the_producers(producer, cause):
    with pytest.raises(BufferError, match=cause):
        tc.from_dlpack(producer)
    assert (name_of(producer.capsule), producer.deletions) == (b"dltensor_versioned", 0)


def test_another_device_is_asked_for_a_copy_only_on_request():
    producer = Producer([5], (1,), flags=COPIED)
    producer.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(BufferError, match="Metal"):
        tc.from_dlpack(producer)
    assert tc.from_dlpack(producer, device="cpu").tolist() == [5]
    assert producer.request["dl_device"] == (1, 0)


def test_a_producer_from_before_versions():
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(2).__dlpack__()

    x = tc.from_dlpack(Old())
    assert x.tolist() == [0, 1]
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1


def test_what_is_no_producer():
    capsule = np.arange(2).__dlpack__()
    tc.from_dlpack(capsule)
    with pytest.raises(BufferError, match="not yet used"):
        tc.from_dlpack(capsule)
    with pytest.raises(AttributeError, match="list has no __dlpack__"):
        tc.from_dlpack([1])


@pytest.mark.parametrize("legacy", [False, True])
def test_an_import_is_returned_once_by_its_last_user(legacy):
    producer = Producer([1, 2, 3], (3,), legacy=legacy)
    last = tc.from_dlpack(producer)[1:].numpy()
    assert (producer.deletions, name_of(producer.capsule)[:13]) == (0, b"used_dltensor")
    del last
    assert producer.deletions == 1
    producer.managed.deleter = Deleter()
    assert tc.from_dlpack(producer).tolist() == [1, 2, 3]


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("ending", ["unused", "python thread", "native thread"])
@pytest.mark.cpu_only
def test_an_export_lives_until_it_is_deleted(version, ending):
    source = np.arange(3)
    alive = weakref.ref(source)
    capsule = tc.asarray(source).__dlpack__(max_version=version)
    managed = None if ending == "unused" else take(capsule)
    del source
    assert alive() is not None
    del capsule
    if ending == "python thread":
        thread = threading.Thread(target=managed.deleter, args=(ctypes.addressof(managed),))
        thread.start()
        thread.join()
    if ending == "native thread":
        libc, thread = ctypes.CDLL(None), ctypes.c_void_p()
        assert not libc.pthread_create(
            ctypes.byref(thread), None, managed.deleter, ctypes.byref(managed)
        )
        libc.pthread_join(thread, None)
    assert alive() is None


def test_a_deleter_may_run_after_the_interpreter_has_shut_down():
    script = f"""
import ctypes, sys, numpy, tensorcore as tc
sys.path.append({os.path.dirname(dlpack_structs.__file__)!r})
from dlpack_structs import take
for version in (None, (1, 0)):
    managed = take(tc.asarray(numpy.arange(3)).__dlpack__(max_version=version))
    assert not ctypes.CDLL(None)["__cxa_atexit"](managed.deleter, ctypes.byref(managed), None)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
