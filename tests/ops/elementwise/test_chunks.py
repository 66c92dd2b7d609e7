"""Large quantized inputs, and large inputs that become bools, are taken a chunk at a time."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorcore as tc
from tensorcore._ops.elementwise import apply as elementwise, chunks

VALUES = np.random.default_rng(0).normal(size=(3, 330, 1100)).astype("f4").round()


@pytest.mark.parametrize(
    ("scheme", "axis"),
    [("nvfp4", 2), (tc.Scheme("int4", block=100), 2), (tc.Scheme("int8", block="row"), 1)],
    ids=str,
)
@pytest.mark.cpu_only
def test_quantized_inputs(scheme, axis):
    q = tc.quantize(VALUES, scheme, axis=axis)
    values, row, column = np.asarray(q), VALUES[0, 0], tc.asarray(VALUES[0, :, :1])
    assert_array_equal((-q).numpy(), -values, strict=True)
    assert_array_equal((q > 0.5).numpy(), values > 0.5, strict=True)
    assert_array_equal((row - q).numpy(), row - values, strict=True)
    assert_array_equal((column * q).numpy(), column.numpy() * values, strict=True)
    assert_array_equal(tc.add(q, q[1]).numpy(), values + values[1], strict=True)
    assert (q * 2).numpy().strides == (q.dequantize() * 2).numpy().strides
    assert (q + tc.zeros((0, 1, 1, 1))).shape == (0, *q.shape)
    with pytest.raises(ValueError, match="broadcast"):
        q + tc.zeros(7)


@pytest.fixture
def small_chunks(monkeypatch):
    """A quantized tensor of several chunks, its values, and the sizes that get dequantized."""
    for module in chunks, elementwise:
        monkeypatch.setattr(module, "CHUNK_VALUES", 64)
    q, sizes = tc.quantize(VALUES[0, :30, :70], "mxfp4"), []
    values, dequantize = np.asarray(q), tc.QuantizedTensor.dequantize
    monkeypatch.setattr(
        tc.QuantizedTensor, "dequantize", lambda q: sizes.append(q.size) or dequantize(q)
    )
    return q, values, sizes


def test_out_and_the_functions_of_several_kernels(small_chunks):
    q, values, sizes = small_chunks
    total = tc.ones(q.shape, "bfloat16")
    total += q
    assert_array_equal(total.astype("float32").numpy(), values + 1)
    assert_array_equal(tc.clip(q, -1, [2] * 70).numpy(), values.clip(-1, 2), strict=True)
    assert_array_equal(tc.nan_to_num(q).numpy(), values, strict=True)
    assert_array_equal(tc.where(q, 7, q).numpy(), np.where(values, 7, values), strict=True)
    assert 0 < max(sizes) < q.size / 2


def test_an_out_that_cannot_be_written_in_chunks(small_chunks):
    q, values, _ = small_chunks
    x = tc.asarray(values, copy=True)
    assert_array_equal(tc.add(q, x[::-1], out=x).numpy(), values + values[::-1])
    with pytest.raises(ValueError, match=r"into a tensor of \(31, 70\)"):
        tc.negative(q, out=tc.empty((31, 70)))
    x[-1, -1], narrow = 1e6, tc.zeros(q.shape, "float16")
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match=r"\(29, 69\)"):
        tc.add(q, x, out=narrow)


@pytest.mark.cpu_only
def test_logical_functions():
    narrow = tc.asarray(VALUES, "int4")
    assert_array_equal(tc.logical_not(narrow).numpy(), VALUES == 0, strict=True)
    expected = np.logical_xor(VALUES, VALUES[1, ::-1])
    assert_array_equal(tc.logical_xor(VALUES, narrow[1, ::-1]).numpy(), expected, strict=True)


@pytest.mark.cpu_only
def test_no_input_is_copied_whole():
    script = """
import tensorcore as tc
narrow = tc.ones((1 << 12, 1 << 13), "float4_e2m1fn")
q = tc.QuantizedTensor(narrow, tc.ones((1 << 12, 1 << 8), "float8_e8m0fnu"), "mxfp4")
assert (q > 0)[-1, -1].item() and tc.logical_and(narrow, narrow)[-1, -1].item()
assert tc.memory_stats()["peak_bytes"] < narrow.nbytes + narrow.size + (16 << 20)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
