"""Pickles, copies and the buffer protocol."""

import copy
import copyreg
import io
import pickle
import pickletools
from pathlib import Path

import numpy as np
import oracle
import pytest
from cast_samples import REGISTERED, resolve

import tensorcore as tc
from tensorcore._interop import pickles

FIXTURES = Path(__file__).parent / "pickles"


def state(tensor):
    return None if tensor is None else (tensor.dtype, tensor.shape, tensor.tobytes())


def quantized_state(q):
    return q.scheme, q.axis, [state(x) for x in (q.codes, q.scales, q.zero_points, q.tensor_scale)]


@pytest.mark.parametrize("dtype", [*oracle.BUILT_IN, "int4x3", REGISTERED[8]], ids=str)
def test_any_view_comes_back_writable_with_the_same_bits(dtype):
    base = tc.frombuffer(np.random.default_rng(0).bytes(300), resolve(dtype), shape=(3, 5))
    for view in (base, base.copy(), base[1], base.T[::-2], base[1, 2], base[:0]):
        results = [pickle.loads(pickle.dumps(view, protocol)) for protocol in (0, 2, 4, 5)]
        for result in (*results, copy.copy(view), copy.deepcopy(view)):
            assert type(result) is tc.Tensor
            assert state(result) == state(view)
            result[...] = 1 if dtype is not tc.int1 else -1


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_view_pickles_as_its_own_values_packed(protocol):
    assert len(pickle.dumps(tc.zeros((1000, 8000), "uint1")[5], protocol)) < 1000 + 200


@pytest.mark.cpu_only
def test_out_of_band_buffers_are_shared():
    x, buffers = tc.zeros(10_000, "int3"), []
    data = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert (len(data) < 200, [buffer.raw().nbytes for buffer in buffers]) == (True, [3750])
    pickle.loads(data, buffers=buffers)[-1] = -2
    assert x[-1].item() == -2
    frozen = pickle.loads(data, buffers=[buffers[0].raw().toreadonly()])
    with pytest.raises(ValueError, match="read-only"):
        frozen[0] = 1


@pytest.mark.parametrize(
    "arguments",
    [
        (tc.int4, (5,), bytes(2)),
        (tc.int4, (5,), bytes(4)),
        (tc.int4, (-2,), bytes(1)),
        (tc.int4, (2**60, 2**60), b""),
        (tc.int4, (1,) * 33, bytes(1)),
        (tc.int4, None, bytes(1)),
        (tc.int4, (2,), "a"),
        (tc.int8, (2,), memoryview(bytes(4))[::2]),
        (None, (2,), bytes(1)),
    ],
)
def test_damaged_state_is_refused(arguments):
    with pytest.raises(ValueError, match="damaged pickle of a tensor"):
        pickles.restore_tensor(*arguments)


SCHEMES = [*tc.schemes(), tc.Scheme("uint3", block="row", scale="float16", zero_point=True)]


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_quantized_tensors(scheme):
    q = tc.quantize(np.random.default_rng(0).normal(size=(3, 70)).astype("f4"), scheme)
    for view in (q, q.T, q[1:]):
        for result in (pickle.loads(pickle.dumps(view, 5)), copy.copy(view), copy.deepcopy(view)):
            assert quantized_state(result) == quantized_state(view)


def test_a_quantized_tensor_is_checked_as_it_loads():
    restore, (parts,) = copyreg.dispatch_table[tc.QuantizedTensor](
        tc.quantize(tc.zeros(64), "mxfp4")
    )
    with pytest.raises(ValueError, match="need scales of shape"):
        restore(parts | {"scales": parts["scales"][:1]})


def samples():
    """What the files in `pickles/` hold. Add a file for a new version; never rewrite one."""
    custom = tc.register_float("pickled_e3m3", exponent_bits=3, mantissa_bits=3, specials="finite")
    scheme = tc.Scheme("uint4", block=2, scale="float16", zero_point=True, tensor_scale=0.5)
    parts = tc.asarray([[1, 2, 9]], "uint4"), tc.asarray([[2, 4]], "float16")
    with tc.policy(float_dtype="bf16", threads=3):
        policy = tc.current_policy()
    return {
        "dtype": tc.dtype("int4x32"),
        "device": tc.device("cuda:1"),
        "policy": policy,
        "options": tc.CreationOptions(dtype="bf16"),
        "generator": tc.random.default_rng(7),
        "packed": tc.asarray([[1, -2, 3], [4, 5, -6]], "int4"),
        "registered": tc.asarray([1.125, -30], custom),
        "scheme": tc.scheme("nvfp4"),
        "quantized": tc.QuantizedTensor(*parts, scheme, zero_points=tc.asarray([[1, 8]], "uint4")),
    }


@pytest.mark.parametrize("name", ["0.1.0-protocol2.pickle", "0.1.0-protocol5.pickle"])
def test_pickles_of_earlier_versions_load(name):
    loaded, expected = pickle.loads((FIXTURES / name).read_bytes()), samples()
    for key in ("dtype", "device", "options", "scheme"):
        assert loaded[key] == expected[key]
    for key in ("packed", "registered"):
        assert state(loaded[key]) == state(expected[key])
    assert (loaded["policy"].float_dtype, loaded["policy"].threads) == (tc.bfloat16, 3)
    assert state(loaded["generator"].uniform(size=4)) == state(
        expected["generator"].uniform(size=4)
    )
    assert loaded["quantized"].dequantize().tolist() == [[0, 1, 2]]


def test_pickles_name_only_modules_that_will_stay():
    operations = pickletools.genops(pickle.dumps(samples(), 2))
    modules = {argument.split()[0] for code, argument, _ in operations if code.name == "GLOBAL"}
    assert {name for name in modules if name.startswith("tensorcore._")} == {pickles.__name__}


@pytest.mark.parametrize("dtype", ["bool", "int16", "uint64", "float16", "float32", "complex64"])
@pytest.mark.cpu_only
def test_the_buffer_protocol_shares_numpys_types(dtype):
    x = tc.asarray([[1, 0, 1], [0, 0, 1]], dtype)
    view = memoryview(x.T)
    assert (view.shape, view.readonly, view.tobytes()) == ((3, 2), False, x.T.tobytes())
    assert (np.asarray(view).dtype, np.shares_memory(view, x.numpy())) == (np.dtype(dtype), True)
    assert memoryview(tc.frombuffer(bytes(8), dtype)).readonly


@pytest.mark.parametrize("dtype", ["int4", "bfloat16", "float8_e5m2", "complex32"])
@pytest.mark.cpu_only
def test_other_formats_have_no_typed_buffer(dtype):
    with pytest.raises(BufferError, match=f"no format for {dtype}"):
        memoryview(tc.zeros(2, dtype))


@pytest.mark.parametrize("dtype", ["int4", "bfloat16", "float32", "uint3x2"])
@pytest.mark.cpu_only
def test_bytes_go_only_to_a_consumer_that_knows_their_format(dtype):
    data = bytes(range(24))
    x, file = tc.frombuffer(bytearray(24), dtype), io.BytesIO()
    with pytest.raises(BufferError, match="use tobytes"):
        file.write(x)
    raw = memoryview(tc.frombuffer(x, "uint8"))
    assert io.BytesIO(data).readinto(raw) == file.write(raw) == 24
    assert x.tobytes() == file.getvalue() == data
    with pytest.raises(BufferError, match="run of bytes"):
        tc.frombuffer(x[::2], "uint8")


def test_results_and_functions_of_earlier_versions_load():
    loaded = pickle.loads((FIXTURES / "0.1.0-results.pickle").read_bytes())
    assert loaded["functions"] == [tc.sum, tc.add, tc.random.normal, tc.linalg.det, tc.Tensor]
    assert loaded["limits"] == [tc.finfo("bfloat16"), tc.iinfo("int4")]
    assert loaded["topk"].indices.tolist() == [1]
    assert loaded["unique_counts"].counts.tolist() == [2, 1]
    assert loaded["metric"] == tc.Metric("lp", p=3)
    assert loaded["index"].search([[4.0]], 1)[1].tolist() == [[1]]


@pytest.mark.parametrize("change", [{"threads": 2**31}, {"overflow": "block"}, {"device": True}])
def test_a_policy_is_checked_as_it_loads(change):
    restore, (subject, values, sources) = copyreg.dispatch_table[tc.Policy](tc.current_policy())
    for arguments in (subject, values | change, sources), (subject, values, change):
        with pytest.raises(ValueError, match="damaged pickle of a policy"):
            restore(*arguments)


def test_state_with_a_wrong_key_is_called_damaged():
    with pytest.raises(ValueError, match="damaged pickle"):
        pickles.restore_result("top", {})
    with pytest.raises(ValueError, match="damaged pickle"):
        tc.FlatIndex.__new__(tc.FlatIndex).__setstate__({"metric": "l2"})
