"""DLPack and `__cuda_array_interface__` on a GPU. test_peer_exchange.py has torch and CuPy."""

from contextlib import nullcontext
from types import SimpleNamespace

import cupy_double
import numpy as np
import pytest
from cupy_double import model, resolve
from dlpack_structs import Producer, contents, name_of

import tensorcore as tc
from tensorcore._backend.cuda.runtime.memory import address_of

CUDA, PINNED, MANAGED = 2, 3, 13
cuda = cupy_double.cupy.cuda


def foreign_bytes(values, stream):
    """Another library's memory, which one of its streams is still writing."""
    with stream:
        memory = cupy_double.cupy.get_default_memory_pool().malloc(len(values))
        resolve(memory.ptr, True)
    model.find(memory.ptr).bytes[:] = values
    return memory


class GpuProducer(Producer):
    """Keeps its side of the handshake, and frees its memory when told to."""

    def __init__(self, values, kind=CUDA, index=0):
        with cuda.Device(index):
            self.stream = cuda.Stream()
            self.on_gpu = foreign_bytes(values, self.stream)
        self.place = kind, index
        super().__init__(
            [], (len(values),), data=self.on_gpu.ptr, device_type=kind, device_id=index
        )

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, **request):
        consumer = SimpleNamespace(__cuda_stream__=lambda: (0, request["stream"]))
        cuda.Stream.from_external(consumer).wait_event(self.stream.record())
        return super().__dlpack__(**request)

    def _delete(self, address):
        super()._delete(address)
        self.on_gpu = None


class CupyProducer(GpuProducer):
    """As CuPy's array, it knows only the current stream, and orders no stream after itself."""

    def __dlpack__(self, **request):
        current = cuda.get_current_stream()
        if request["stream"] != (current.ptr or 1):
            consumer = SimpleNamespace(__cuda_stream__=lambda: (0, request["stream"]))
            cuda.Stream.from_external(consumer).wait_event(current.record())
        return Producer.__dlpack__(self, **request)


@pytest.mark.parametrize("take", [tc.from_dlpack, tc.asarray, lambda x: tc.add(x, 0)])
@pytest.mark.parametrize("has_stream", [False, True])
def test_a_cupy_array_is_read_after_cupys_current_stream(gpu, record, take, has_stream):
    producer = CupyProducer([1, 2, 3])
    with producer.stream, tc.Stream(gpu) if has_stream else nullcontext():
        x = take(producer)
    assert not record.host_waited()
    assert x.tolist() == [1, 2, 3]


def test_a_stream_that_cupy_was_told_to_use_stays_its_current_one(gpu, record):
    producer, before = CupyProducer([1, 2, 3]), cuda.get_current_stream()
    producer.stream.use()
    try:
        ones = tc.ones(3, "uint8", device=gpu)
        assert cuda.get_current_stream() is producer.stream
        assert tc.add(ones, producer).tolist() == [2, 3, 4]
    finally:
        before.use()


@pytest.mark.parametrize("place", [(CUDA, 0), (CUDA, 1), (MANAGED, 0)])
@pytest.mark.parametrize("take", [tc.from_dlpack, tc.asarray])
def test_borrowed_memory_is_neither_read_nor_returned_early(record, place, take):
    producer, device = GpuProducer([1, 2, 3], *place), tc.device(f"cuda:{place[1]}")
    with tc.Stream(device) as first:
        x = take(producer)
    assert producer.request["stream"] == first.__cuda_stream__()[1]
    assert (x.device, address_of(x)) == (device, producer.on_gpu.ptr)
    y = x.copy()
    del x
    tc.empty(1, device=device)
    assert producer.deletions == 0 and not record.host_waited()
    assert y.tolist() == [1, 2, 3]
    assert producer.deletions == 1


def test_an_array_on_a_gpu_counts_as_a_tensor_there(gpu, record):
    producers = [GpuProducer([1, 2]) for _ in range(5)]
    assert tc.add(producers[0], np.array([1, 1], np.uint8)).device is gpu
    with pytest.raises(ValueError, match=r"on cpu .* on cuda:0|on cuda:0 .* on cpu"):
        tc.add(tc.ones(2), producers[1])
    assert tc.asarray(producers[2], device="cpu").numpy().tolist() == [1, 2]
    assert tc.from_dlpack(producers[3], device="cuda:1").device == "cuda:1"
    with pytest.raises(BufferError, match="copy=False"):
        tc.from_dlpack(producers[4], device="cuda:1", copy=False)
    tc.empty_cache()


def test_a_capsule_that_is_not_cuda_memory_is_refused(gpu):
    for fields, cause in (({}, "CUDA knows no memory"), ({"device_id": 99}, "cuda:99")):
        producer = Producer([0], (1,), device_type=CUDA, **fields)
        with pytest.raises(BufferError, match=cause):
            tc.from_dlpack(producer)
        assert (name_of(producer.capsule), producer.deletions) == (b"dltensor_versioned", 0)


@pytest.mark.parametrize("known", [False, True])
def test_lent_memory_is_neither_read_nor_reused_early(gpu, record, known):
    theirs = cuda.Stream()
    if known:
        tc.Stream.from_external(theirs)
    with tc.Stream(gpu):
        x = tc.zeros(4, device=gpu)
    x.copy()
    tensor = contents(x.__dlpack__(stream=theirs.ptr, max_version=(1, 0)))
    address = tensor.tensor.data
    assert (tensor.tensor.device_type, tensor.tensor.device_id) == x.__dlpack_device__() == (2, 0)
    resolve(address, True, theirs.ptr)
    del x, tensor
    tc.empty(1, device=gpu)
    assert record.host_waited() is not known
    tc.empty_cache()
    assert model.find(address) is None


def test_the_stream_argument(gpu, record):
    with tc.Stream(gpu):
        x = tc.zeros(4, device=gpu)
    x.__dlpack__(stream=-1)
    assert "wait" not in record.of(1)
    x.__dlpack__()
    resolve(address_of(x), False, 1)
    for stream in (0, -2, "1", 1.0):
        with pytest.raises(ValueError, match="stream is None, -1 or"):
            x.__dlpack__(stream=stream)


def test_a_copy_is_ordered_too(gpu, record):
    x, theirs = tc.asarray(np.arange(4), device=gpu), cuda.Stream()
    managed = contents(x[::-1].__dlpack__(stream=theirs.ptr, max_version=(1, 0)))
    assert managed.flags == 2
    resolve(managed.tensor.data, False, theirs.ptr)


def test_the_host_can_ask_for_a_copy(gpu):
    x = tc.asarray([[1, 2], [3, 4]], "int32", device=gpu).T
    assert np.from_dlpack(x, device="cpu").tolist() == [[1, 3], [2, 4]]
    with pytest.raises(BufferError, match="copy=False, but this tensor is on cuda:0"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    assert tc.from_dlpack(x, device="cpu").device == "cpu"
    again = tc.from_dlpack(x.__dlpack__(max_version=(1, 0)))
    assert (again.device, address_of(again), again.tolist()) == (gpu, address_of(x), x.tolist())


def test_pinned_memory_is_shared_as_the_hosts(gpu):
    x = tc.zeros(2, device="cuda_host")
    assert x.__dlpack_device__() == (PINNED, 0)
    np.from_dlpack(x)[0] = 1
    producer = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    assert tc.from_dlpack(producer).device == "cpu"
    tc.from_dlpack(producer, device="cuda_host", copy=False)[1] = 2
    assert x.tolist() == [1, 2]


def test_the_interface_describes_a_view(gpu):
    x = tc.asarray(np.arange(12, dtype=np.int16).reshape(3, 4), device=gpu)
    common = {"version": 3, "typestr": "<i2", "stream": 1}
    assert x.__cuda_array_interface__ == common | {
        "shape": (3, 4),
        "strides": None,
        "data": (address_of(x), False),
    }
    assert x[::-1, 1::2].__cuda_array_interface__ == common | {
        "shape": (3, 2),
        "strides": (-8, 4),
        "data": (address_of(x) + 18, False),
    }
    assert x[:0].__cuda_array_interface__["data"] == (0, False)
    assert x.view("int16x2").__cuda_array_interface__["shape"] == (3, 2, 2)
    for other in (tc.zeros(1), tc.zeros(1, device="cuda_host"), x.view("bfloat16")):
        assert not hasattr(other, "__cuda_array_interface__")
    for view in (x, x[::-1, 1::2], x[:0], x[1, 1]):
        back = tc.asarray(SimpleNamespace(__cuda_array_interface__=view.__cuda_array_interface__))
        assert (back.device, back.dtype, back.tolist()) == (gpu, tc.int16, view.tolist())


def test_the_interface_orders_streams_both_ways(gpu, record):
    theirs = cuda.Stream()
    memory = foreign_bytes([5, 6], theirs)
    interface = {"version": 3, "shape": (2,), "typestr": "|u1", "data": (memory.ptr, True)}
    x = tc.asarray(SimpleNamespace(__cuda_array_interface__=interface | {"stream": theirs.ptr}))
    y = x.copy()
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1
    with tc.Stream(gpu):
        given = y.__cuda_array_interface__
    resolve(given["data"][0], True, given["stream"])
    del y
    tc.empty_cache()
    assert x.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"version": 4}, BufferError, "version 4"),
        ({"mask": object()}, TypeError, "mask"),
        ({"typestr": ">f4"}, TypeError, ">f4"),
        ({"typestr": "|V2"}, TypeError, "V2"),
        ({"stream": 0}, ValueError, "stream 0"),
        ({"strides": (4, 4)}, ValueError, "strides"),
        ({"shape": (-1,)}, ValueError, "negative"),
        ({"data": (0, False)}, ValueError, "no data"),
        ({"data": (4096, False)}, BufferError, "knows no memory"),
    ],
)
def test_a_bad_interface_is_refused(gpu, change, error, cause):
    x = tc.zeros(2, device=gpu)
    with pytest.raises(error, match=cause):
        tc.asarray(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | change))
