"""Casts and elementwise operations give the CPU's bits."""

import host_kernels
import numpy
import oracle
import pytest
from cast_samples import REGISTERED, resolve, sample_codes

import tensorcore as tc
from tensorcore._backend.cuda.runtime import launch

FORMATS = [*oracle.REAL, *REGISTERED]


def assert_same_bits(there, here):
    assert (there.device.type, there.dtype, there.shape) == ("cuda", here.dtype, here.shape)
    oracle.assert_same(there, oracle.values_of(here), oracle.codes_of(here))


def samples(dtype, count=67):
    return oracle.from_codes(sample_codes(dtype, count), dtype)


@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_stochastic_rounding_draws_the_same_words(source, gpu):
    here = samples(resolve(source))
    there = here.to_device(gpu)
    for target in map(resolve, FORMATS[FORMATS.index(source) % 3 :: 3]):
        assert_same_bits(
            there.astype(target, rounding="stochastic", rng=tc.random.default_rng(1)),
            here.astype(target, rounding="stochastic", rng=tc.random.default_rng(1)),
        )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("operation", [tc.add, tc.subtract, tc.multiply])
def test_native_half_arithmetic(operation, dtype, gpu, monkeypatch):
    edges = oracle.from_codes(sample_codes(tc.dtype(dtype), 10), dtype).numpy()
    values = samples(tc.dtype(dtype), 8000).numpy()
    # Neighbours in size round and cancel, and small factors reach the subnormals.
    with numpy.errstate(all="ignore"):
        x = numpy.concatenate([edges.repeat(10), values, numpy.sort(values)[1:]])
        y = numpy.concatenate([numpy.tile(edges, 10), values[::-1], numpy.sort(values)[:-1]])
    there = tc.asarray(x, device=gpu), tc.asarray(y, device=gpu)
    names, function_of = [], launch._function
    monkeypatch.setattr(launch, "_function", lambda k, g: names.append(k.name) or function_of(k, g))
    result = operation(*there)
    assert names == ["halves"]
    assert_same_bits(result, operation(x, y))


@pytest.mark.parametrize("dtype", ["int3", "float6_e2m3fn", "bfloat16", "float64"])
def test_transposed_and_broadcast_operands_into_a_view(dtype, gpu):
    def compute(device):
        x = samples(tc.dtype(dtype), 3 * 16 * 24).reshape(3, 16, 24).to_device(device)
        out = tc.zeros((3, 25, 17), dtype, device=device)
        tc.maximum(x.mT, x[0, :, 0], out=out[:, 1:, 1:])
        return out

    assert_same_bits(compute(gpu), compute("cpu"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_sign_of_a_nan_is_read(dtype, gpu):
    nan = oracle.codes_of(tc.full(1, numpy.nan, dtype=dtype))[0]
    sign = 1 << (tc.dtype(dtype).bits - 1)
    x = oracle.from_codes(numpy.array([nan, int(nan) | sign], "uint64"), dtype).to_device(gpu)
    assert tc.signbit(x).tolist() == [False, True]
    assert tc.copysign(tc.ones_like(x), x).tolist() == [1, -1]
    wide = x.astype("float64" if dtype == "float64" else "float32")
    assert tc.signbit(-wide).tolist() == [True, False]


@pytest.mark.parametrize("wider", ["int64", "float64"])
def test_integers_wrap_before_they_are_widened(wider, gpu):
    def compute(device):
        x = tc.asarray([-(2**31), 46341, 2**31 - 1], dtype="int32", device=device)
        outs = [tc.empty(3, wider, device=device) for _ in range(2)]
        return tc.abs(x, out=outs[0]).tolist(), tc.multiply(x, x, out=outs[1]).tolist()

    assert compute(gpu) == compute("cpu")


def test_constants_that_are_compiled_in_as_on_a_gpu(gpu, monkeypatch):
    def compute(x):
        with tc.policy(rounding="up", overflow="saturate"):
            narrow = x.astype(resolve(REGISTERED[9]))
        return (narrow * 1.5).astype("uint64"), x.astype("int64").astype("float6_e3m2fn")

    here = samples(tc.float32)
    monkeypatch.setattr(host_kernels, "baked", True)
    monkeypatch.setattr(launch, "_function", launch._function.__wrapped__)
    for there, expected in zip(compute(here.to_device(gpu)), compute(here), strict=True):
        assert_same_bits(there, expected)


def test_what_is_not_a_tensor_follows_the_tensors(gpu):
    x = tc.asarray([1.0, 2.0], device=gpu)
    for result in (
        x + [1, 2],  # noqa: RUF005
        numpy.float32(2) * x,
        tc.add(numpy.arange(1, 3), x),
        tc.where([True, False], 2, x + 2),
        tc.clip([0.0, 9.0], x + 1, [5, 4]),
        tc.multiply(2, [1.0, 2.0], out=tc.empty_like(x)),
    ):
        assert (result.device, result.tolist()) == (gpu, [2, 4])
    with tc.policy(device=gpu):
        assert (tc.ones(2, device="cpu") + numpy.ones(2)).device == "cpu"


def test_two_devices_in_one_call(gpu):
    here, there = tc.ones(2), tc.ones(2, device=gpu)
    for call in (
        lambda: there + here,
        lambda: tc.exp(there, out=here),
        lambda: tc.where(there > 0, here, 1),
        lambda: here.astype("float32", out=there),
    ):
        with pytest.raises(ValueError, match=r"cuda:0.*cpu|cpu.*cuda:0"):
            call()
