"""Tensors on GPUs and in pinned memory: making, moving, storing and freeing them."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy_double
import numpy as np
import pytest

import tensorcore as tc
from tensorcore._backend.cuda.runtime import library, memory
from tensorcore._cli.main import main
from tensorcore._core.buffers import view_of_address

FORMATS = ["int3", "float4_e2m1fn", "uint8", "bfloat16", "float64", "complex64", "int4x3", "bool"]
VIEWS = {
    "whole": lambda x: x,
    "inside a byte": lambda x: x.reshape(-1)[3:],
    "ends inside a byte": lambda x: x.reshape(-1)[:5],
    "strided": lambda x: x[::-1, 1::2],
    "transposed": lambda x: x.T,
    "broadcast": lambda x: tc.broadcast_to(x[1], (2, 7)),
    "one value": lambda x: x[2, 3],
    "empty": lambda x: x[:0],
}


def sample(format, shape=(5, 7)):
    codes = np.random.default_rng(0).integers(0, 2 if format == "bool" else 64, 600, np.uint8)
    return tc.frombuffer(codes, format, shape=shape).copy()


@pytest.mark.parametrize("format", FORMATS)
def test_any_view_moves_between_any_devices(gpu, format):
    x, devices = sample(format), tc.__array_namespace_info__().devices()
    for source in devices:
        for name, view in VIEWS.items():
            for target in set(devices) - {source}:
                moved = view(x.to_device(source)).to_device(target)
                assert (moved.device, moved.dtype, moved.shape) == (target, x.dtype, view(x).shape)
                stored = moved if target.type != "cuda" else memory.download(moved)
                assert stored.tobytes() == view(x).tobytes(), (name, source, target)
                if moved.size and target.type == "cuda":  # spare bits too
                    assert raw_bytes(moved) == view(x).tobytes(), (name, source, target)


def raw_bytes(x):
    where = (x.device, memory.block_of(x))
    return bytes(view_of_address(tc.Tensor, memory.address_of(x), tc.uint8, x.nbytes, None, *where))


def test_new_tensors_have_zero_spare_bits(gpu):
    assert raw_bytes(tc.empty(3, "int4", device=gpu))[1] >> 4 == 0
    assert raw_bytes(tc.ones(3, "int4", device=gpu)) == b"\x11\x01"
    assert raw_bytes(tc.zeros(3, "int7", device=gpu)) == bytes(3)


def test_creation_follows_the_devices_own_policy(gpu):
    with gpu.policy(float_dtype="bfloat16", rounding="up"):
        x = tc.asarray([1.001], device=gpu)
        assert (x.device, x.dtype, x.item()) == (gpu, tc.bfloat16, 1 + 2**-7)
        assert tc.asarray([1.001]).dtype is tc.float32
    made = [tc.full((2,), 3, device=gpu), tc.eye(2, device=gpu), tc.ones_like(x), tc.asarray(x)]
    made += [tc.asarray([x, [2.0]], device=gpu), tc.asarray([[1, 2]], "int4x2", device=gpu)]
    assert {tensor.device for tensor in made} == {gpu}
    assert [t.tolist() for t in made[:3]] == [[3, 3], [[1, 0], [0, 1]], [1]]


def test_moving_is_a_copy_and_mixing_is_an_error(gpu):
    values = np.arange(4.0)
    x = tc.asarray(values, device=gpu)
    values[0] = x.numpy()[1] = 9
    x[2:] = np.array([7, 8])
    assert x.tolist() == [0, 1, 7, 8] and x.to_device(gpu) is x
    with pytest.raises(ValueError, match="from cpu to cuda:0 needs a copy"):
        tc.asarray(values, device=gpu, copy=False)
    with pytest.raises(ValueError, match="cannot share memory on cuda:0"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError, match="cuda:0"):
        memoryview(x)
    with pytest.raises(TypeError, match="runs on the host"):
        np.cbrt(x)
    for other in ("cpu", "cuda_host"):
        with pytest.raises(ValueError, match=f"cuda:0 and another on {other}$"):
            x[...] = tc.zeros(4, device=other)


def test_repr_names_the_device(gpu):
    assert repr(tc.asarray([1, 2], "int4", device=gpu)) == (
        "Tensor([1, 2], dtype=int4, device='cuda:0')"
    )
    large = tc.asarray(np.arange(4000).reshape(40, 100))
    assert repr(large.to_device(gpu)) == repr(large)[:-1] + ", device='cuda:0')"


def test_only_large_uploads_make_the_host_wait(gpu, record):
    for device in ("cpu", "cuda_host"):
        for nbytes, waits in ((memory.STAGED_BYTES, False), (memory.STAGED_BYTES + 1, True)):
            source = tc.zeros(nbytes, "uint8", device=device)
            record.clear()
            there = source.to_device(gpu)
            assert record.host_waited() is waits
            source[...] = 1
            assert not there.numpy().any()


def test_the_cpu_computes_on_pinned_memory(gpu):
    x = tc.asarray([[4.0, 1.0], [2.0, 3.0]], device="cuda_host")
    x.numpy()[0, 0] = 5
    functions = [tc.exp, tc.sum, tc.argsort, tc.linalg.inv, lambda x: x @ x, lambda x: x[[1, 0]]]
    functions += [lambda x: tc.quantize(x, "nvfp4").dequantize(), lambda x: tc.knn(x, x, 1)[1]]
    for function in functions:
        result = function(x)
        assert result.device == "cuda_host"
        assert result.tolist() == function(tc.asarray([[5.0, 1.0], [2.0, 3.0]])).tolist()


def test_each_call_has_its_gpu_current_and_restores_the_callers(gpu, record):
    with cupy_double.cupy.cuda.Device(1):
        x = tc.ones(3, device=gpu)
        assert cupy_double.model.current.device == 1
    y = x.to_device("cuda:1").copy()
    assert cupy_double.model.current.device == 0
    with pytest.raises(ValueError, match="cuda:0 and another on cuda:1"):
        x + y
    with pytest.raises(OverflowError):
        y.astype("int1", overflow="raise")
    assert cupy_double.model.current.device == 0
    assert cupy_double.model.current.streams == [[], []]


def in_a_new_thread(function):
    """Its current GPU is the first."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_using_one_gpu_starts_no_other(gpu, record, monkeypatch):
    def work():
        x = tc.asarray([[2.0, 0.0], [0.0, 4.0]], device="cuda:1")
        with tc.Stream("cuda:1") as stream:
            y = tc.from_dlpack(tc.linalg.inv(x @ x).__dlpack__())
        stream.synchronize()
        return y.tolist()

    monkeypatch.setattr(cupy_double.model, "contexts", set())
    assert in_a_new_thread(work) == [[1 / 4, 0], [0, 1 / 16]]
    in_a_new_thread(lambda: tc.zeros(4, device="cuda_host"))
    in_a_new_thread(lambda: tc.memory_stats("cuda:1"))
    in_a_new_thread(tc.empty_cache)
    assert cupy_double.model.contexts == {1}
    cupy_double.model.contexts.add(0)  # so that cleaning up leaves this thread on it


def test_a_gpu_that_another_library_has_started_stays_current(gpu, record, monkeypatch):
    def work():
        tc.ones(2, device="cuda:1")
        return cupy_double.model.current.device

    monkeypatch.setattr(cupy_double.model, "contexts", {0})
    assert in_a_new_thread(work) == 0


def pinned_bytes():
    return sum(cupy_double.model.pinned_sizes.values())


@pytest.mark.parametrize("nbytes", [17 << 20, (16 << 20) + 1, (2 << 20) - 1])
def test_a_large_pinned_tensor_pins_about_its_size_and_is_cached(gpu, record, nbytes):
    tc.empty_cache()
    before = pinned_bytes()
    x = tc.ones(nbytes, "uint8", device="cuda_host")
    assert nbytes <= pinned_bytes() - before <= nbytes * 33 / 32
    address, held = memory.address_of(x), pinned_bytes()
    del x
    assert pinned_bytes() == held
    first, second = (tc.zeros(nbytes, "uint8", device="cuda_host") for _ in range(2))
    assert memory.address_of(first) == address != memory.address_of(second)
    assert not first.numpy().any()
    del first, second
    tc.empty_cache()
    assert pinned_bytes() == before


def test_cached_pinned_memory_makes_way(gpu, record, monkeypatch):
    tc.empty_cache()
    before = pinned_bytes()
    monkeypatch.setattr("tensorcore._backend.cuda.runtime.pinned.CACHED_BYTES", 8 << 20)
    for size in range(2, 13):
        tc.empty(size << 20, "uint8", device="cuda_host")
        assert pinned_bytes() - before <= (8 + size) << 20
    tc.empty(3 << 20, "uint8", device="cuda_host")
    monkeypatch.setattr(cupy_double.model, "CAPACITY", before + (5 << 20))
    assert tc.empty(4 << 20, "uint8", device="cuda_host").size == 4 << 20
    tc.empty_cache()


@pytest.mark.parametrize("allocator", ["cached", "direct"])
def test_the_allocator_field_and_the_figures(gpu, allocator):
    tc.empty_cache()
    before = tc.memory_stats(gpu)
    with gpu.policy(allocator=allocator):
        x = tc.zeros(1 << 24, "uint8", device=gpu)
    during = tc.memory_stats(gpu)
    assert during["peak_bytes"] >= during["allocated_bytes"] == before["allocated_bytes"] + x.nbytes
    del x
    after = tc.memory_stats(gpu)
    assert after["allocated_bytes"] == before["allocated_bytes"]
    assert (after["cached_bytes"] - during["cached_bytes"] >= 1 << 24) == (allocator == "cached")
    tc.empty_cache()
    assert tc.memory_stats(gpu)["cached_bytes"] <= before["cached_bytes"]

    pinned = tc.memory_stats("cuda_host")["allocated_bytes"]
    with tc.policy(allocator=allocator):
        x = tc.zeros(100, "uint8", device="cuda_host")
    assert tc.memory_stats("cuda_host")["allocated_bytes"] == pinned + 100
    assert not x.numpy().any()


@pytest.mark.parametrize("allocator", ["cached", "direct"])
@pytest.mark.parametrize("device", ["cuda:0", "cuda_host"])
def test_running_out_of_memory(gpu, allocator, device):
    with tc.policy(allocator=allocator):
        with pytest.raises(MemoryError, match=f"{1 << 50} bytes on {device}"):
            tc.empty(1 << 50, "uint8", device=device)
        assert tc.zeros(1, device=device).item() == 0


def test_deferred_frees_are_waited_for_before_giving_up(gpu, record, monkeypatch):
    monkeypatch.setattr(cupy_double.model, "CAPACITY", cupy_double.model.used_bytes[0] + 1500)
    x = tc.zeros(1000, "uint8", device=gpu)
    with tc.Stream(gpu):
        x[:10].copy()
    del x
    assert tc.zeros(1000, "uint8", device=gpu).size == 1000


@pytest.mark.parametrize("device", ["cuda:0", "cuda_host"])
def test_pickles_and_copies_keep_the_device(gpu, device):
    x = sample("int3").to_device(device)[1:, ::2]
    copies = [pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 5)]
    for same in (*copies, copy.copy(x), copy.deepcopy(x)):
        assert (same.device, same.tolist()) == (x.device, x.tolist())


def test_files_are_the_same_from_any_device(gpu, tmp_path):
    tensors = {"x": sample("int3"), "q": tc.quantize(sample("bfloat16", (3, 40)), "nvfp4")}
    tc.save(tmp_path / "cpu", tensors)
    there = tc.load(tmp_path / "cpu", device=gpu)
    there["q"] = pickle.loads(pickle.dumps(there["q"]))
    assert {there["x"].device, there["q"].device, there["q"].tensor_scale.device} == {gpu}
    tc.save(tmp_path / "gpu", there)
    assert (tmp_path / "gpu").read_bytes() == (tmp_path / "cpu").read_bytes()


def test_bytes_stay_on_the_host_under_a_cuda_default(gpu, tmp_path, capsys):
    stored = pickle.dumps(tc.ones(2))
    np.save(tmp_path / "x.npy", np.ones((4, 32), np.float32))
    with tc.policy(device=gpu):
        assert pickle.loads(stored).device == tc.frombuffer(bytes(4)).device == "cpu"
        assert main(["compare", str(tmp_path / "x.npy"), "--formats", "int4,mxfp4"]) == 0
        assert main(["info"]) == 0
    assert "cpu, cuda:0" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_it_has_no_gpu(gpu):
    x = tc.zeros(2, device=gpu)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            with pytest.raises(RuntimeError, match=r"forked .* 'spawn'"):
                x.tolist()
            del x
            tc.empty_cache()
            status = int(tc.ones(2).tolist() != [1, 1])
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("count_is_inherited", [False, True])
def test_a_fork_after_another_library_started_cuda_is_named(
    gpu, record, monkeypatch, count_is_inherited
):
    def refuse():
        raise cupy_double.runtime.CUDARuntimeError(3)

    monkeypatch.setattr(library, "_start", library._start.__wrapped__)
    monkeypatch.setattr(cupy_double.runtime.DRIVER, "cuInit", lambda flags: (3,))
    if not count_is_inherited:
        monkeypatch.setattr(cupy_double.cupy.cuda.runtime, "getDeviceCount", refuse)
    with pytest.raises(RuntimeError, match=r"forked .* 'spawn'") as raised:
        tc.zeros(2, device=gpu)
    assert "driver" not in str(raised.value)


def test_a_gpu_that_is_not_there(gpu):
    with pytest.raises(RuntimeError, match=r"cannot use cuda:99: there (is|are) only cuda:0"):
        tc.zeros(1, device="cuda:99")


MISSING = """
import sys, types, tensorcore as tc
stream = tc.Stream("cuda", float_dtype="f16")
with stream:
    assert tc.current_policy("cuda").float_dtype is tc.float16
stream.synchronize(), tc.empty_cache()
assert "cupy" not in sys.modules

def attempt(**modules):
    sys.modules.update(modules)
    assert tc.__array_namespace_info__().devices() == ("cpu",)
    try:
        tc.zeros(1, device="cuda")
    except RuntimeError as error:
        print(error)
    for name in modules:
        del sys.modules[name]

attempt(cupy=None)
attempt(cupy=types.SimpleNamespace(__version__="13.6.0"))
attempt(cupy=types.SimpleNamespace(__version__="14.2.0"), **{"cuda.bindings.nvrtc": None})
attempt()
"""


def test_one_error_says_what_is_missing():
    pytest.importorskip("cupy")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    lines = subprocess.check_output([sys.executable, "-c", MISSING], env=environment, text=True)
    causes = ["CuPy cannot be imported", "older than 14.2", "cuda-bindings", "no NVIDIA driver"]
    for line, cause in zip(lines.splitlines(), causes, strict=True):
        assert line.startswith("cannot use cuda:0: ") and cause in line
        assert "cupy-cuda13x" in line and "cupy-cuda12x" in line
