"""What cuBLAS is asked to do, as its double records it."""

import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions

import numpy as np
import pytest

import tensorcore as tc
from tensorcore._backend.cuda.runtime import driver
from tensorcore._backend.cuda.runtime.memory import address_of
from tensorcore._core.policy import environment

FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"


@pytest.fixture
def cublas(gpu, request):
    if request.config.getoption("--device") == "cuda":
        pytest.skip("only the double records its calls")
    from cupy_double import cublas

    cublas.calls.clear()
    return cublas


def operands(gpu, left="float32", right=None):
    """20 rows by 24 columns, as in `x @ w.T`."""
    return tc.zeros((20, 32), left, device=gpu), tc.zeros((24, 32), right or left, device=gpu).T


def test_the_double_has_the_numbers_of_the_installed_headers(cublas):
    wheels = [d for d in distributions() if re.match("nvidia.(cublas|cuda.runtime)", d.name)]
    names = ("cublas_api.h", "library_types.h")
    text = "".join(f.read_text() for wheel in wheels for f in wheel.files if f.name in names)
    if "CUBLAS_OP_N" not in text:
        pytest.skip("cuBLAS's headers are not installed")
    numbers = {name: int(value) for name, value in re.findall(r"(CU\w+) *= *(-?\d+)", text)}
    assert all(numbers[f"CUDA_R_{name}"] == n for n, name in cublas.DATA_TYPES.items())
    assert all(numbers[f"CUBLAS_COMPUTE_{name}"] == n for n, name in cublas.COMPUTE_TYPES.items())
    flag = numbers["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"]
    assert flag == cublas.DISALLOW_REDUCED_PRECISION_REDUCTION
    for name in ("CUBLAS_OP_N", "CUBLAS_OP_T", "CUBLAS_GEMM_DEFAULT"):
        assert numbers[name] == getattr(cublas, name)


@pytest.mark.parametrize(
    ("dtype", "how", "types"),
    [
        ("float64", {}, ("64F", "64F", "64F")),
        ("float32", {}, ("32F", "32F", "32F_PEDANTIC")),
        ("float32", {"allow_tf32": True}, ("32F", "32F", "32F_FAST_TF32")),
        ("float16", {}, ("16F", "16F", "32F")),
        ("float16", {"dtype": "float32", "allow_tf32": True}, ("16F", "32F", "32F")),
        ("bfloat16", {}, ("16BF", "16BF", "32F")),
        ("int8", {}, ("8I", "32I", "32I")),
    ],
)
def test_native_formats_take_one_call_and_no_copy(dtype, how, types, cublas, gpu):
    x, y = operands(gpu, dtype)
    result = tc.matmul(x, y, **how)
    (call,) = cublas.calls
    assert (call.Atype, call.Ctype, call.computeType) == types
    assert tuple(map(address_of, (y, x, result))) == (call.A, call.B, call.C)
    assert (call.m, call.n, call.k, call.lda, call.ldb, call.ldc) == (24, 20, 32, 32, 32, 24)
    assert cublas.handles[call.handle].math_mode == cublas.DISALLOW_REDUCED_PRECISION_REDUCTION


def test_views_and_batches_need_no_copy(cublas, gpu):
    values = np.random.default_rng(0).integers(-4, 5, (2, 3, 40, 40)).astype(np.float16)
    x, out = tc.asarray(values, device=gpu), tc.zeros((2, 3, 40, 40), "float16", device=gpu)
    for left, right, place, batches in [
        (lambda v: v[..., 1:, 3:], lambda v: v[..., 3:, 5:], lambda v: v[..., 1:, 5:], 6),
        (lambda v: v.mT, lambda v: v[0, 0], lambda v: v.mT, 6),
        (lambda v: v, lambda v: v[0, 0].T, lambda v: v, 1),
    ]:
        tc.matmul(left(x), right(x), out=place(out))
        call = cublas.calls.pop()
        assert {call.A, call.B} == {address_of(left(x)), address_of(right(x))}
        assert (call.C, call.batchCount, len(cublas.calls)) == (address_of(place(out)), batches, 0)
        np.testing.assert_array_equal(place(out).numpy(), left(values) @ right(values))


@pytest.mark.parametrize(
    ("left", "right", "compute_type"),
    [
        ("int4", "uint7", "8I"),
        ("uint8", "bool", "8I"),
        (FP8, FP4, "16F"),
        ("float16", "float8_e5m2", "16F"),
        ("bfloat16", "int8", "16BF"),
        ("float8_e8m0fnu", FP8, "16BF"),
        ("bfloat16", "mxfp8_e4m3", "16BF"),
        ("float16", "nvfp4", "16F"),
        ("float16", tc.Scheme("int8", block="row", scale="float32"), "16F"),
        ("float16", "mxfp4", "32F"),
        ("bfloat16", tc.Scheme("int4", block=16, scale="float16"), "32F"),
        ("float16", "bfloat16", "32F"),
        ("float16", "int16", "32F"),
        ("float32", "int32", "64F"),
    ],
    ids=str,
)
def test_other_formats_widen_to_the_narrowest_that_holds_them(
    left, right, compute_type, cublas, gpu
):
    x, w = tc.zeros((20, 64), left, device=gpu), tc.ones((24, 64))
    is_scheme = isinstance(right, tc.Scheme) or right[:2] in ("mx", "nv")
    x @ (tc.quantize(w, right) if is_scheme else w.astype(right)).to_device(gpu).T
    assert [call.Atype for call in cublas.calls] == [compute_type]


def test_two_threads_differ_and_each_has_its_handle_and_stream(cublas, gpu):
    (x, y), both_inside = operands(gpu), threading.Barrier(2, timeout=60)

    def work(allow_tf32):
        with tc.Stream(gpu, allow_tf32=allow_tf32) as stream:
            for _ in range(3):
                both_inside.wait()
                x @ y
            return threading.current_thread(), stream.__cuda_stream__()[1]

    with ThreadPoolExecutor(2) as pool:
        fast, strict = pool.map(work, [True, False])
    seen = {(c.thread, c.stream.handle, c.computeType, c.handle) for c in cublas.calls}
    assert {entry[:3] for entry in seen} == {(*fast, "32F_FAST_TF32"), (*strict, "32F_PEDANTIC")}
    handles = {entry[3] for entry in seen}
    gc.collect()
    assert len(seen) == len(handles) == 2
    assert not handles & set(cublas.handles), "a handle outlived its thread"


def test_each_device_has_its_handle(cublas):
    for device in ("cuda:0", "cuda:1", "cuda:0"):
        tc.matmul(*operands(device))
    first, second, third = (call.handle for call in cublas.calls)
    assert first == third != second


def test_a_product_is_ordered_with_other_streams(cublas, gpu):
    x = tc.ones((20, 32), device=gpu)
    with tc.Stream(gpu):
        result = x @ x.T
    x += 1
    assert (result.numpy() == 32).all()


def test_only_a_permission_for_tf32_leaves_the_rounding_to_cublas(cublas, gpu):
    x, y = operands(gpu)
    for policy, calls in [({"allow_tf32": True}, 2), ({"precision": "tf32"}, 0)]:
        cublas.calls.clear()
        tc.matmul(x, y, **policy)
        with tc.policy(**policy):
            x @ y
        seen = [(call.computeType, call.B) for call in cublas.calls]
        assert seen == [("32F_FAST_TF32", address_of(x))] * calls


@pytest.mark.parametrize(
    "how", [{"allow_tf32": True}, {"precision": "tf32"}, {"precision": "tf32x3"}]
)
def test_the_environment_can_veto_tf32(how, cublas, gpu, monkeypatch):
    monkeypatch.setattr(environment, "TF32_FORBIDDEN", True)
    x, y = operands(gpu)
    tc.matmul(x, y, **how)
    (call,) = cublas.calls
    assert (call.computeType, call.B, call.k) == ("32F_PEDANTIC", address_of(x), 32)


def test_a_product_does_not_wait(cublas, gpu):
    from cupy_double import log

    w = tc.quantize(tc.ones((64, 128)), "nvfp4").to_device(gpu)
    x, codes = tc.ones((20, 128), "bfloat16", device=gpu), tc.ones((20, 128), "int8", device=gpu)
    log.clear()
    x @ w.T, x[0] @ w.T, codes @ codes.T
    assert "download" not in {what for what, _ in log}


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"lda": 16}, "lda is 16"),
        ({"lda": 34}, "aligned to 4"),
        ({"transb": 1}, "A transposed"),
        ({"computeType": 68}, "do not go together"),
        ({"n": 21}, "overrun"),
        ({"k": 2**31}, "takes a C int"),
    ],
)
def test_the_double_refuses_what_the_manual_does(changes, rule, cublas, gpu):
    x, y = operands(gpu, "int8")
    result, one = x @ y, np.ones(1, np.int32)
    arguments = vars(cublas.calls[0]) | {"alpha": one.ctypes.data, "beta": one.ctypes.data}
    arguments |= {"Atype": 3, "Btype": 3, "Ctype": 10, "computeType": 72, "C": address_of(result)}
    arguments |= changes
    with driver.gpu(gpu).current, pytest.raises(cublas.Violation, match=rule):
        cublas.gemmEx(*(arguments[name] for _, name in cublas._parameters("gemmEx")))
