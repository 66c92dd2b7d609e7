"""Sharing memory and streams with torch and CuPy. These need a real GPU."""

import cupy_double
import pytest

import tensorcore as tc
from tensorcore._backend.cuda.runtime import driver

COUNT = 1 << 24


@pytest.fixture
def cupy(gpu):
    library = driver.gpu(gpu).cupy
    if library is cupy_double.cupy:
        pytest.skip("needs a real GPU")
    return library


@pytest.fixture
def torch(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a torch that is built for CUDA")
    return torch


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int8", "complex64"])
def test_torch_shares_both_ways(gpu, torch, name):
    theirs = torch.arange(12, device="cuda").reshape(3, 4).to(getattr(torch, name)).T
    ours = tc.asarray(theirs)
    assert (ours.device, ours.dtype.name) == (gpu, name)
    ours[0, 1] = 2
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride())
    assert theirs[0, 1].item() == 2


def test_cupy_shares_both_ways(gpu, cupy):
    theirs = cupy.arange(12.0).reshape(3, 4)[:, 1::2]
    ours = tc.asarray(theirs)
    ours[0, 0] = -1
    for back in (cupy.from_dlpack(ours), cupy.asarray(ours)):
        assert (back.data.ptr, back.strides) == (theirs.data.ptr, theirs.strides)
    assert theirs.tolist() == ours.tolist() == [[-1, 3], [5, 7], [9, 11]]


def test_cupys_managed_memory_is_shared(gpu, cupy):
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        theirs = cupy.ones(3)
    tc.from_dlpack(theirs)[0] = 2
    assert theirs.tolist() == [2, 1, 1]


def test_pinned_memory_is_shared_with_torch(torch):
    assert torch.from_dlpack(tc.zeros(4, device="cuda_host")).is_pinned()
    theirs = torch.zeros(4).pin_memory()
    tc.from_dlpack(theirs, device="cuda_host", copy=False)[0] = 1
    assert theirs[0] == 1


def test_the_handshake_with_torch_on_side_streams(gpu, torch):
    with torch.cuda.stream(torch.cuda.Stream()), tc.Stream(gpu):
        theirs = torch.zeros(COUNT, device="cuda")
        for _ in range(200):
            theirs += 1
        ours = tc.from_dlpack(theirs)
        for _ in range(200):
            ours = ours + 1
        assert torch.from_dlpack(ours).min().item() == 400


@pytest.mark.parametrize("take", ["from_dlpack", "asarray"])
def test_the_handshake_with_cupy_on_side_streams(gpu, cupy, take):
    with cupy.cuda.Stream(non_blocking=True), tc.Stream(gpu):
        theirs = cupy.zeros(COUNT, "float32")
        for _ in range(200):
            theirs += 1
        ours = tc.asarray(theirs)
        for _ in range(200):
            ours = ours + 1
        assert getattr(cupy, take)(ours).min().item() == 400


def test_torchs_stream_is_wrapped(gpu, torch):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream), tc.Stream.from_external(stream) as wrapped:
        assert tc.Stream.from_external(torch.cuda.current_stream()) is wrapped
        ours = tc.zeros(COUNT, device=gpu)
        theirs = torch.from_dlpack(ours)
        for _ in range(100):
            theirs += 1
            ours += 1
        assert ours.min().item() == 200
