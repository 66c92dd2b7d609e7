"""Computes with every table of kernels. .ci/other-processors runs it on an x86 without AVX.

An instruction that leaked from another set's code would stop it with SIGILL.
"""

import numpy as np

import tensorcore as tc

assert tc.instruction_sets() == ("generic",), tc.instruction_sets()

values = np.random.default_rng(0).integers(-4, 5, (300, 128)).astype(np.float32)
products = values[:40].astype(np.int64) @ values.T.astype(np.int64)

for dtype in ("float32", "bfloat16", "float16", "float8_e4m3fn", "float4_e2m1fn", "int8", "int4"):
    x = tc.asarray(values).astype(dtype)
    np.testing.assert_array_equal(x.T.astype("float64"), values.T)
    np.testing.assert_array_equal(tc.abs(x).astype("float32"), abs(values))
    np.testing.assert_array_equal(tc.sum(x, axis=0, dtype="float32"), values.sum(0))
    np.testing.assert_array_equal(tc.sort(x[[2, 0]]).astype("float32"), np.sort(values[[2, 0]]))
    for rows in (1, 40):
        np.testing.assert_array_equal(tc.matmul(x[:rows], x.T, dtype="float32"), products[:rows])
    assert tc.FlatIndex(x).search(x[:20], 1)[1].tolist() == [[row] for row in range(20)]

np.testing.assert_allclose(tc.exp(values), np.exp(values), rtol=1e-6)
np.testing.assert_array_equal(tc.quantize(values, "mxfp4").dequantize(), values)
assert abs(tc.std(tc.random.default_rng(0).normal(size=10_000)).item() - 1) < 0.05
print("the generic set runs without AVX")
