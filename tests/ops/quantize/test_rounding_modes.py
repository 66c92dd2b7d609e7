"""`quantize` under each rounding, against the values that each block's codes can stand for."""

import numpy as np
import pytest
from oracle import from_codes, values_of
from plane_oracle import UNNAMED, plane_values

import tensorcore as tc
from tensorcore._ops.quantize import rounding as chunking

NAMES = ("mxfp4", "nvfp4", "int4:row", "q4_0", "q6_k", "iq4_xs", "nf4", "sign", "e2m1:tensor")
NAMES += ("int3:4x16", "q4_1", "q2_k", "uint2:row:zero_point", "e2m1:16:zero_point")
SCHEMES = {name: name for name in NAMES}
SCHEMES |= {name: UNNAMED[name] for name in ("tiles with zero points", "permuted")}


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def neighbours(q, x):
    """The greatest value at or below each of x that its block has, and the least at or above."""
    count = len(q.scheme.codebook or range(1 << q.scheme.element.bits))
    levels = []
    for code in range(count):
        planes = q.planes() | {"codes": from_codes(np.full(q.shape, code), q.scheme.element)}
        levels.append(
            plane_values(tc.QuantizedTensor(**planes, scheme=q.scheme, axis=q.axis), "float64")
        )
    levels = np.array(levels)
    below = np.where(levels <= x, levels, levels.min(0)).max(0)
    return below, np.where(levels >= x, levels, levels.max(0)).min(0)


def stochastic(x, scheme, seed=0, **keywords):
    rng = tc.random.default_rng(seed)
    return tc.quantize(x, scheme, rounding="stochastic", rng=rng, **keywords)


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_directed_modes_keep_the_scales_and_take_the_right_neighbour(scheme):
    x = normal(70, 5)
    nearest = tc.quantize(x, scheme, 0)
    below, above = neighbours(nearest, x)
    expected = {"down": below, "up": above, "toward_zero": np.where(x < 0, above, below)}
    expected["nearest_away"] = np.where(above - x < x - below, above, below)
    for mode, values in expected.items():
        q = tc.quantize(x, scheme, 0, rounding=mode)
        assert q.scales.tobytes() == nearest.scales.tobytes()
        # An affine scheme's values round to float32, which can move one across a value of x.
        differs = plane_values(q, "float64") != values
        assert np.allclose(plane_values(q)[differs], x[differs], rtol=1e-6), mode


@pytest.mark.parametrize(("scheme", "least"), [("int4:32", -7), ("uint4:32:zero_point", -8)])
def test_ties_go_away_from_zero(scheme, least):
    q = tc.quantize([7, least, 0.5, -0.5, 2.5, -2.5], scheme, rounding="nearest_away")
    assert q.dequantize().tolist() == [7, least, 1, -1, 3, -3]


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_stochastic_rounding_is_unbiased(scheme, emulated):
    repeats = 128 if emulated else 2048
    x = np.broadcast_to(normal(70), (repeats // 4, 4, 70))
    q = stochastic(x, scheme)
    assert q.scheme == scheme
    below, above = (values[0, 0] for values in neighbours(q[:1], x[:1]))
    values, x = plane_values(q, "float64").reshape(-1, 70), x[0, 0]
    assert ((values == below) | (values == above)).all()
    deviation = (above - below) / 2 / np.sqrt(repeats)
    assert (abs(values.mean(0) - x) <= 5 * deviation + 1e-6).all()


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_stochastic_rounding_clips_nothing(scheme):
    rng = np.random.default_rng(1)
    x = (normal(300, 12) + np.linspace(-6, 6, 12)) * rng.lognormal(size=12)
    x = x.astype(np.float32)
    below, above = neighbours(stochastic(x, scheme, axis=0), x)
    np.testing.assert_allclose(np.clip(x, below, above), x, rtol=1e-6)


def test_the_bits_follow_the_generator_alone(monkeypatch, emulated):
    monkeypatch.setattr(chunking, "CHUNK_VALUES", 1000 if emulated else 100_000)
    x = normal(3, 1500 if emulated else 150_001)
    with tc.policy(threads=1):
        first = stochastic(x, "mxfp4").codes.tobytes()
    with tc.policy(threads=3, rounding="up"):
        assert stochastic(np.asfortranarray(x), "mxfp4").codes.tobytes() == first
    with tc.policy(device="cpu"):
        assert stochastic(x, "mxfp4").codes.tobytes() == first
    assert stochastic(x, "mxfp4", seed=1).codes.tobytes() != first
    q = stochastic(x, "int8:row")
    assert (abs(plane_values(q) - x) <= values_of(q.scales)).all()


def test_with_no_generator_the_stream_gives_new_bits_each_time():
    x = normal(256)
    assert len({tc.quantize(x, "mxfp4", rounding="stochastic").codes.tobytes() for _ in "ab"}) == 2


@pytest.mark.parametrize(
    "scheme", ["mxfp4", "mxfp8_e4m3", "q4_0", "nf4", "q4_k", "q4_1", "uint4:32:zero_point"]
)
@pytest.mark.parametrize("mode", ["stochastic", "up"])
def test_zeros_and_blocks_that_are_not_finite(scheme, mode):
    x = np.zeros((3, 256), np.float32)
    x[1, 0], x[2] = np.inf, np.nan
    values = plane_values(tc.quantize(x, scheme, rounding=mode))
    assert not values[0].any()
    assert np.isnan(values[1:, 0]).all()
    assert tc.quantize(x[:0], scheme, rounding=mode).shape == (0, 256)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "scheme", ["mxfp4", "int4:32", "uint4:32:zero_point", "nf4", "uint4:32:offset"]
)
def test_finite_values_stay_finite(dtype, scheme):
    x = np.resize(np.array([1, -1, 0.97, -0.97], dtype) * np.finfo(dtype).max, 256)
    for mode in ("stochastic", "up", "down"):
        assert tc.all(tc.isfinite(tc.quantize(x, scheme, rounding=mode).dequantize(dtype)))


def test_bad_arguments():
    with pytest.raises(ValueError, match="rounding must be one of"):
        tc.quantize([1.0], "mxfp4", rounding="random")
    with pytest.raises(TypeError, match="default_rng"):
        tc.quantize([1.0], "mxfp4", rounding="stochastic", rng=np.random.default_rng(0))
    with pytest.raises(ValueError, match="one or the other"):
        stochastic([1.0], "mxfp4", importance=[1.0])
