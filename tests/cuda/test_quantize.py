"""Quantizing and dequantizing on a GPU give the CPU's bits, along each path of the kernels."""

import numpy as np
import pytest
from block_oracle import normal
from oracle import assert_same, values_of
from plane_oracle import UNNAMED

import tensorcore as tc
from tensorcore._backend.cpu.quantize import encode as cpu_encode
from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.plans.quantize import SUM_ORDER
from tensorcore._ops.quantize import encode as quantize, layout as block_layout

INT4 = tc.Scheme("int4", block=32, scale="float16")
SHIFTED = tc.Scheme("uint4", block=32, scale="float16", zero_point=True)
SCHEMES = [
    *(scheme for scheme in tc.schemes() if not scheme.is_affine),
    SHIFTED,
    tc.Scheme("int3", block=7, scale="bfloat16", zero_point=True, tensor_scale=True),
    tc.Scheme("float6_e2m3fn", block=24, scale="float6_e3m2fn", zero_point=True),
    tc.Scheme("int16", block=8, scale="float64", tensor_scale=True),
    tc.Scheme("float8_e4m3fnuz", block="row", tensor_scale=0.1),
]


def assert_same_fields(found, expected, device):
    assert (found.device, found.scheme, found.axis) == (device, expected.scheme, expected.axis)
    assert found.planes().keys() == expected.planes().keys()
    for role, wanted in expected.planes().items():
        part = found.planes()[role]
        assert (part.device, part.dtype, part.shape) == (device, wanted.dtype, wanted.shape)
        assert_same(part, values_of(wanted), note=role)


def check(gpu, x, scheme, axis=-1, view=lambda x: x, **options):
    x = tc.asarray(x)
    expected = tc.quantize(view(x), scheme, axis, overflow="saturate", **options)
    q = tc.quantize(view(x.to_device(gpu)), scheme, axis, overflow="saturate", **options)
    assert_same_fields(q, expected, gpu)
    values = q.dequantize()
    assert values.device is gpu
    assert_same(values, values_of(expected.dequantize()))


@pytest.mark.parametrize("rule", ["ceil", "search"])
@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_each_scheme_and_rule(gpu, scheme, rule):
    x = normal((9, 96)) * np.float32(2.0) ** np.arange(-8, 10, 2, dtype="f4")[:, None]
    x[2, :50], x[3] = 0, x[3] + 3
    for values in x, x[:, :91], x.astype(np.float64):
        check(gpu, values, scheme.replace(scale_rule=rule))


FITTED = {s.name: s for s in tc.schemes() if s.is_affine or s.scale_rule == "search"} | UNNAMED


@pytest.mark.parametrize("name", [name for name in FITTED if name != "flat"])
def test_each_fitted_or_tiled_scheme(gpu, name):
    x = normal((9, 512)) * np.float32(2.0) ** np.arange(-20, 16, 4, dtype="f4")[:, None]
    x[2, :50], x[5], x[6, 256:], x[7, 300] = 0, x[5] + 3, -0.1, np.nan
    importance = np.exp(2 * normal(512, 1))
    for rule in "floor", "search":
        check(gpu, x, FITTED[name].replace(scale_rule=rule))
    check(gpu, x[:, :291].astype(np.float64), FITTED[name])
    check(gpu, x[:, :291], FITTED[name], importance=importance[:291])
    check(gpu, x.T.copy(), FITTED[name], 0, importance=importance)


@pytest.mark.parametrize("scheme", ["int4:row:search", "uint3:1500:offset:search", "nf4:tensor"])
def test_fitted_blocks_that_a_warp_shares(gpu, scheme):
    x = normal((2, 4203))
    check(gpu, x, scheme)
    check(gpu, x.T.copy(), scheme, 0, importance=np.exp(normal(4203, 1)))


@pytest.mark.parametrize("scheme", ["nvfp4", "uint4:7:zero_point", "e4m3fn:row", "int4:tensor"])
def test_importance_in_a_search_by_extremes(gpu, scheme):
    x, importance = normal((3, 2304)), tc.asarray(np.exp(2 * normal(2304, 1)), device=gpu)
    check(gpu, x, scheme, importance=importance)
    check(gpu, x.T.astype(np.float64, order="C"), scheme, 0, importance=importance)


@pytest.mark.parametrize("rule", ["floor", "search"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("block", [1, 5, 8, 40, 128, 256, 257, 1000, 2056, 8200, "row", "tensor"])
def test_each_block_length_along_and_across_memory(gpu, block, axis, rule):
    length = 520 if not isinstance(block, int) or block < 300 else block + 264
    for rows, extra in (8, 0), (2, 3):
        x = normal((rows, length + extra)[:: 1 if axis else -1], seed=length)
        check(gpu, x, SHIFTED.replace(element="uint3", block=block, scale_rule=rule), axis)


def test_a_search_whose_errors_are_added_in_chunks(gpu):
    assert cpu_encode.SUM_ORDER == SUM_ORDER
    check(gpu, normal(270_000), tc.scheme("mxfp4").replace(block="tensor", scale_rule="search"))


@pytest.mark.parametrize("block", [16, "row", "tensor"])
def test_views(gpu, block):
    x = tc.asarray(normal((10, 18, 33)) * 3).astype("int5")
    for view in (lambda x: x[1:, ::-2, 1:], lambda x: tc.broadcast_to(x[:, :1], x.shape).mT):
        for axis in range(3):
            check(gpu, x, INT4.replace(block=block), axis, view)


@pytest.mark.parametrize("block", [32, 30, 500])
@pytest.mark.parametrize("odd", [1e-42, 3e38, np.inf, np.nan])
def test_blocks_that_need_float64_or_are_not_finite(gpu, block, odd):
    x = normal((3, 1000))
    x[1, :500] = odd
    for scheme in tc.scheme("mxint8"), SHIFTED.replace(scale="float32", scale_rule="search"):
        check(gpu, x, scheme.replace(block=block))


@pytest.mark.parametrize("source", ["float8_e4m3fn", "float16", "float32"])
@pytest.mark.parametrize("block", [32, 30, 500])
def test_blocks_near_the_top_of_their_format_or_with_subnormal_scales(gpu, source, block):
    x = tc.asarray(normal((3, 1000), dtype=np.float64) * [[tc.finfo(source).max / 2], [1], [1e-6]])
    x = x.astype(source, overflow="saturate")
    for name in "mxint8", "uint4:f16:search", "int8:f16", "e2m3fn:zero_point":
        check(gpu, x, f"{name}:{block}")


def test_only_the_chunk_with_an_extreme_block_is_computed_in_float64(gpu, monkeypatch):
    for module in block_layout, quantize:
        monkeypatch.setattr(module, "CHUNK_VALUES", 1024)
    # Every value but each block's first lies next to a tie, where float32 and float64 disagree.
    steps = np.random.default_rng(0).integers(0, 127, (32, 128)) + 0.5
    steps[0] = 127
    x = (steps * np.abs(normal(128))).astype(np.float32)
    scheme = tc.Scheme("int8")
    plain = values_of(tc.quantize(x, scheme, 0).codes)
    x[:, 40] = 1e-42
    changed = (values_of(tc.quantize(x, scheme, 0).codes) != plain).any(0)
    assert changed[32:64].sum() > 1 and changed.sum() == changed[32:64].sum()
    check(gpu, x, scheme, 0)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("block", [16, 5, 1000, "row", "tensor"])
def test_a_tile_from_any_corner(gpu, block, axis):
    q = tc.quantize(normal((56, 56)), SHIFTED.replace(block=block, tensor_scale=True), axis)
    values, moved = values_of(q.dequantize("bfloat16")), q.to_device(gpu)
    for row, column, rows, columns in (0, 0, 56, 56), (8, 24, 32, 16), (3, 7, 41, 11), (9, 9, 0, 3):
        room = tc.zeros((58, 58), dtype="bfloat16", device=gpu)
        packed = tc.empty((rows, columns), dtype="bfloat16", device=gpu)
        for tile in packed, room.T[1 : rows + 1, 1 : columns + 1]:
            moved._dequantize_into(tile, (row, column))
            assert_same(tile, values[row : row + rows, column : column + columns])
        assert np.count_nonzero(values_of(room)) == np.count_nonzero(values_of(packed))
    with pytest.raises(ValueError, match="no tile"):
        moved._dequantize_into(tc.empty((8, 8), device=gpu), (50, 0))


def test_the_host_waits_only_for_a_derived_tensor_scale_or_a_possible_error(gpu, monkeypatch):
    x = tc.asarray(normal((8, 64)), device=gpu)
    nvfp4 = tc.quantize(x, "nvfp4")
    monkeypatch.delattr(memory, "_copy_from_gpu")
    for q in (
        nvfp4,
        tc.quantize(x, "mxint8"),
        tc.quantize(x, "mxfp4"),
        tc.quantize(x, "int8:row"),
        tc.quantize(x.astype("float16"), INT4),
        tc.quantize(x, "uint4:32:f16", overflow="saturate"),
        tc.quantize(x, SHIFTED.replace(block="tensor"), overflow="saturate"),
    ):
        q[2:, 32:].T.dequantize("float16")


def test_moving_between_devices(gpu):
    q = tc.quantize(normal((21, 40)), SHIFTED.replace(block=8, tensor_scale=True))[1:, 8:].T
    moved = q.to_device(gpu)
    assert_same_fields(moved, q, gpu)
    assert_same_fields(moved.to_device("cpu"), q, q.device)
    assert moved.to_device(gpu) is moved and q.to_device("cpu") is q
    assert moved[3].device is moved[:, 3].device is (moved * 2).device is gpu


def test_fields_follow_the_tensors_among_them(gpu):
    codes, scales = tc.ones((2, 3), dtype="int8"), tc.ones((2, 1))
    scheme = tc.Scheme("int8", zero_point=True, tensor_scale=True)
    q = tc.QuantizedTensor(codes.numpy(), scales.to_device(gpu), scheme, -1, [[3], [0]], 0.5)
    assert q.device is gpu and q.dequantize().tolist() == [[-1] * 3, [0.5] * 3]
    fields = {"codes": codes, "scales": scales, "zero_points": scales, "tensor_scale": scales[0]}
    for name, part in fields.items():
        with pytest.raises(ValueError, match=r"cpu.*cuda|cuda.*cpu"):
            tc.QuantizedTensor(**{**fields, name: part.to_device(gpu)}, scheme=scheme)
    with pytest.raises(ValueError, match=r"cuda.*cpu"):
        q + scales
