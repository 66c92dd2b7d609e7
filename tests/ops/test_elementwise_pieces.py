"""Large quantized inputs, and large inputs that become bools, are taken a piece at a time."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorcore as tc

VALUES = np.random.default_rng(0).normal(size=(3, 330, 1100)).astype("f4").round()


@pytest.mark.parametrize(
    ("scheme", "axis"),
    [("nvfp4", 2), (tc.Scheme("int4", block=100), 2), (tc.Scheme("int8", block="row"), 1)],
    ids=str,
)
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


def test_logical_functions():
    narrow = tc.asarray(VALUES, "int4")
    assert_array_equal(tc.logical_not(narrow).numpy(), VALUES == 0, strict=True)
    expected = np.logical_xor(VALUES, VALUES[1, ::-1])
    assert_array_equal(tc.logical_xor(VALUES, narrow[1, ::-1]).numpy(), expected, strict=True)


def test_no_input_is_copied_whole():
    script = """
import tensorcore as tc
narrow = tc.ones((1 << 12, 1 << 13), "float4_e2m1fn")
q = tc.QuantizedTensor(narrow, tc.ones((1 << 12, 1 << 8), "float8_e8m0fnu"), "mxfp4")
assert (q > 0)[-1, -1].item() and tc.logical_and(narrow, narrow)[-1, -1].item()
assert tc.memory_stats()["peak_bytes"] < narrow.nbytes + narrow.size + (16 << 20)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
