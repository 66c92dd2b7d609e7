"""`pad`, `split` and small joins move bits as NumPy's do."""

import numpy as np
import pytest
from array_samples import STORAGES, assert_codes, codes_of, emulating, random_shape, random_tensor

import tensorcore as tc


@pytest.mark.parametrize("dtype", emulating(STORAGES, "int3"))
def test_bits_move_unchanged(dtype):
    rng = np.random.default_rng(0)
    for mode in ("constant", "edge", "reflect", "symmetric", "wrap"):
        x = random_tensor(rng, dtype, random_shape(rng, rng.integers(1, 4), shortest=1))
        codes, widths = codes_of(x), rng.integers(7, size=(x.ndim, 2))
        sources = np.pad(np.arange(1, x.size + 1).reshape(x.shape), widths, mode)
        padded = np.concat([np.zeros(1, codes.dtype), codes.ravel()])[sources]
        assert_codes(tc.pad(x, widths, mode), dtype, padded)
        for cuts in (x.shape[-1], [1, -1, 9], []):
            for ours, theirs in zip(tc.split(x, cuts, -1), np.split(codes, cuts, -1), strict=True):
                assert_codes(ours, dtype, theirs)
        for axis in range(-1, x.ndim):
            parts = [x.copy(), x.copy()[(slice(None),) * (axis % x.ndim) + (slice(1, None),)]]
            assert_codes(
                tc.concat(parts, axis=axis), dtype, np.concat([*map(codes_of, parts)], axis)
            )


def test_constants():
    x, values = np.arange(6).reshape(2, 3), ((7, -1), (-2, 2**60 + 1))
    for widths in (1, (2, 0), ((0, 1), (2, 3))):
        expected = np.pad(x, widths, constant_values=values)
        assert tc.pad(x, widths, constant_values=values).tolist() == expected.tolist()
    assert tc.pad(tc.ones(0), 1).tolist() == [0, 0]
    assert tc.pad(tc.ones(1, "float8_e8m0fnu"), 1).tolist() == [0, 1, 0]


def test_parts_are_views_and_stay_quantized():
    x = tc.zeros((4, 32))
    tc.split(x, 2)[1][...] = 1
    assert x[:, 0].tolist() == [0, 0, 1, 1]
    first, second = tc.split(tc.quantize(x, "mxfp4"), 2)
    assert (first.dequantize().max(), second.dequantize().min()) == (0, 1)


def test_bad_arguments():
    x = tc.ones((2, 3))
    for call, error, message in [
        (lambda: tc.pad(x, -1), ValueError, "negative"),
        (lambda: tc.pad(x, 1.5), TypeError, "integers"),
        (lambda: tc.pad(x, (1, 2, 3)), ValueError, "a pair for each of 2 axes"),
        (lambda: tc.pad(x, 1, "mean"), ValueError, "one of constant"),
        (lambda: tc.pad(x[:0], 1, "edge"), ValueError, "axis 0 is empty"),
        (lambda: tc.split(x, 2, axis=1), ValueError, "length 3 into 2 equal parts"),
        (lambda: tc.split(x, 0), ValueError, "0 equal parts"),
    ]:
        with pytest.raises(error, match=message):
            call()
