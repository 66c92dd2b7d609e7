"""Work on several streams is ordered as far as it must be, and no further."""

import random
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import cupy_double
import numpy as np
import pytest
from cupy_double import Violation, model

import tensorcore as tc
from tensorcore._backend.cuda.runtime import driver
from tensorcore._backend.cuda.runtime.memory import address_of, block_of

LEGACY = 1


def numbers(device, count=8):
    return tc.asarray(np.arange(count, dtype=np.float32), device=device)


def is_live(address):
    return model.find(address) is not None


def test_one_stream_needs_no_events_and_no_waiting(gpu, record):
    x = tc.zeros(8, device=gpu)
    x.copy().copy()
    assert set(record.of(LEGACY)) == {"allocate", "memset", "launch"}


def test_work_goes_to_the_entered_stream(gpu, record):
    with tc.Stream(gpu) as outer:
        with tc.Stream(gpu) as inner, tc.Stream("cpu"):
            tc.zeros(8, device=gpu)
        with tc.policy(threads=1):
            tc.empty(8, device=gpu).copy()
    assert "memset" in record.of(inner) and "launch" not in record.of(inner)
    assert "launch" in record.of(outer) and "memset" not in record.of(outer)
    assert record.of(LEGACY) == ["record"]


def test_a_read_waits_once_for_another_streams_write(gpu, record):
    x = numbers(gpu)
    with tc.Stream(gpu) as stream:
        x.copy(), x.copy()
    assert record.of(stream).count("wait") == 1
    assert not record.host_waited()


def test_a_write_waits_for_another_streams_read(gpu, record):
    x, source = numbers(gpu), tc.zeros(8, device=gpu)
    with tc.Stream(gpu):
        y = x.copy()
    x[...] = source
    assert record.of(LEGACY).count("wait") == 1
    assert y.tolist() == list(range(8))


def test_readers_do_not_wait_for_each_other(gpu, record):
    first, second = tc.Stream(gpu), tc.Stream(gpu)
    with first:
        x = numbers(gpu)
        line = cupy_double.model.line_of(first.__cuda_stream__()[1])
        written = line.clock[line]
        x.copy()
    with second:
        x.copy()
    with first:
        x.copy()
    assert model.line_of(second.__cuda_stream__()[1]).clock[line] <= written
    assert "wait" not in record.of(first)


def test_memory_that_another_stream_read_outlives_that_read(gpu, record):
    x = tc.zeros(8, device=gpu)
    address = address_of(x)
    with tc.Stream(gpu) as stream:
        x.copy()
    del x
    tc.empty(8, device=gpu)
    assert is_live(address) and not record.host_waited()
    stream.synchronize()
    assert not is_live(address)


def test_memory_of_one_stream_is_freed_at_once(gpu, record):
    with tc.Stream(gpu):
        x = tc.zeros(8, device=gpu).copy()
    address = address_of(x)
    del x
    assert not is_live(address)


def test_the_double_catches_a_missing_wait(gpu, record, monkeypatch):
    x = tc.zeros(8, device=gpu)
    monkeypatch.setattr(cupy_double.runtime.Stream, "wait_event", lambda stream, event: None)
    with tc.Stream(gpu), pytest.raises(Violation, match=r"a read on .* may overtake a write"):
        x.tolist()


def test_the_double_catches_an_early_free(gpu, record):
    x = tc.zeros(8, device=gpu)
    with tc.Stream(gpu):
        x.copy()
    block_of(x).uses.clear()
    del x
    with pytest.raises(Violation, match=r"freed while .* may use them"):
        tc.zeros(8, device=gpu)


def test_the_double_catches_a_copy_that_the_host_does_not_wait_for(gpu, record, monkeypatch):
    source = tc.zeros(1 << 19, device="cuda_host")
    with monkeypatch.context() as patch:
        patch.setattr(cupy_double.runtime.Stream, "synchronize", lambda stream: None)
        source.to_device(gpu)
    source[0] = 1
    with pytest.raises(Violation, match="the host changed memory"):
        tc.current_stream(gpu).synchronize()


def test_wait_orders_streams_without_the_host(gpu, record):
    first, second = tc.Stream(gpu), tc.Stream("cuda:1")
    with first:
        tc.zeros(8, device=gpu)
    second.wait(first)
    second.wait(second)
    line = model.line_of(first.__cuda_stream__()[1])
    assert model.line_of(second.__cuda_stream__()[1]).follows(line, line.clock[line])
    assert record.of(second) == ["wait"] and not record.host_waited()
    first.wait(tc.Stream("cpu"))
    assert not record.host_waited()
    tc.Stream("cpu").wait(first)
    assert record.of(first)[-1] == "synchronize"


def test_to_device_takes_a_stream_in_any_form(gpu, record):
    ours, theirs, x = tc.Stream(gpu), cupy_double.cupy.cuda.Stream(), numbers("cpu")
    for stream in (ours, theirs, theirs.ptr):
        record.clear()
        there = x.to_device(gpu, stream=stream)
        assert there.to_device("cpu", stream=stream).tolist() == there.tolist() == x.tolist()
        assert {"upload", "download"} <= set(record.of(stream))
    with pytest.raises(ValueError, match="a stream on cuda:1 cannot copy from cpu to cuda:0"):
        x.to_device(gpu, stream=tc.Stream("cuda:1"))
    with pytest.raises(ValueError, match="handle"):
        x.to_device(gpu, stream=0)
    with pytest.raises(TypeError, match="__cuda_stream__"):
        x.to_device(gpu, stream="fast")


def test_one_real_stream_has_one_policy(gpu):
    cuda = driver.gpu(gpu).cupy.cuda
    theirs = cuda.Stream(non_blocking=True)
    tc.Stream.from_external(theirs).set_policy(float_dtype="float16")
    with tc.Stream.from_external(driver.Handle(theirs.ptr), gpu) as wrapped:
        assert tc.zeros(1, device=gpu).dtype is tc.float16
    assert wrapped.__cuda_stream__() == (0, theirs.ptr)
    ours = tc.Stream(gpu)
    assert tc.Stream.from_external(cuda.Stream.from_external(ours)) is ours
    null, legacy = (tc.Stream.from_external(driver.Handle(handle)) for handle in (0, LEGACY))
    assert null is legacy
    assert null.__cuda_stream__() == tc.current_stream(gpu).__cuda_stream__() == (0, LEGACY)


def test_what_cannot_be_wrapped(gpu):
    with pytest.raises(TypeError, match="__cuda_stream__"):
        tc.Stream.from_external(7)
    with pytest.raises(ValueError, match="per-thread"):
        tc.Stream.from_external(driver.Handle(2))
    with pytest.raises(ValueError, match="not to cpu"):
        tc.Stream.from_external(driver.Handle(LEGACY), "cpu")
    with pytest.raises(TypeError, match="no CUDA stream"):
        tc.Stream("cpu").__cuda_stream__()


def test_a_dropped_stream_is_used_again_once_it_is_idle(gpu, record):
    def handle_of_a_busy_stream():
        with tc.Stream(gpu) as stream:
            tc.zeros(8, device=gpu)
        return stream.__cuda_stream__()

    first = handle_of_a_busy_stream()
    assert handle_of_a_busy_stream() != first
    driver.gpu(gpu).native.synchronize()
    assert handle_of_a_busy_stream() == first


def test_a_tensor_forgets_streams_that_have_finished(gpu):
    x = numbers(gpu)
    for stream in [tc.Stream(gpu) for _ in range(40)]:
        with stream:
            x.tolist()
    assert len(block_of(x).uses) <= 9


@pytest.mark.parametrize("seed", range(4))
def test_any_program_on_several_streams_gives_what_one_stream_would(gpu, seed):
    choose = random.Random(seed).choice
    count = len(tc.__array_namespace_info__().devices()) - 2
    gpus = [tc.device(f"cuda:{index}") for index in range(min(count, 2))]
    lanes = {
        g: [tc.current_stream(g), tc.Stream(g), tc.Stream(g, allocator="direct")] for g in gpus
    }
    expected = [np.full(8, slot, np.float32) for slot in range(4)]
    tensors = [tc.asarray(values, device=gpu) for values in expected]
    for _ in range(150):
        a, b, place = choose(range(4)), choose(range(4)), choose(gpus)
        with choose(lanes[gpus[0]]), choose(lanes[gpus[-1]]):
            match choose(["replace", "replace", "overwrite", "overwrite", "upload", "read"]):
                case "replace":
                    tensors[a] = tc.asarray(tensors[b], device=place, copy=True)
                    expected[a] = expected[b].copy()
                case "overwrite":
                    tensors[a][:4] = tensors[b][4:].to_device(tensors[a].device)
                    expected[a][:4] = expected[b][4:]
                case "upload":
                    expected[a] = expected[a] + np.arange(8, dtype=np.float32)
                    tensors[a] = tc.asarray(expected[a], device=place)
                case "read":
                    assert tensors[a].tolist() == expected[a].tolist()
    assert [x.tolist() for x in tensors] == [x.tolist() for x in expected]


def test_threads_write_parts_of_one_tensor_on_their_own_streams(gpu):
    shared, whole = numbers(gpu), tc.zeros((4, 8), device=gpu)
    start, turn = threading.Barrier(4), threading.Lock()

    def work(row):
        with tc.Stream(gpu) if row else tc.current_stream(gpu):
            start.wait()
            for _ in range(20):
                copy = shared.copy()
            with turn:  # the double cannot tell that the parts are disjoint
                whole[row] = copy

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert whole.tolist() == [list(range(8))] * 4


def rows(device):
    return tc.asarray(np.random.default_rng(0).integers(-4, 5, (24, 32)), "float32", device=device)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tc.sum(x + x, axis=0),
        lambda x: x @ x.T,
        lambda x: tc.sort(x),
        lambda x: tc.unique_counts(x).counts,
        lambda x: x[x > 0],
        lambda x: tc.linalg.matrix_rank(x),
    ],
)
def test_operations_declare_all_that_they_touch(gpu, record, monkeypatch, function):
    """Each launch and library call goes to the next stream, so only those declarations order it."""
    place, lanes = driver.gpu(gpu), [tc.Stream(gpu) for _ in range(3)]
    queues, using = deque(map(place.queue_of, lanes)), place.using
    monkeypatch.setattr(place, "current_queue", lambda: queues[0])
    monkeypatch.setattr(place, "using", lambda *blocks: queues.rotate() or using(*blocks))
    assert function(rows(gpu)).tolist() == function(rows("cpu")).tolist()
