"""The named schemes against gfloat and torchao, other writers' layouts, and a real weight."""

import gfloat
import gfloat.formats
import numpy as np
import pytest
from block_oracle import normal
from oracle import assert_same, round_to, values_of

import tensorcore as tc

MX = ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8"]
FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def edge_blocks(dtype):
    info, base = np.finfo(dtype), normal((12, 32), dtype=np.float64)
    unit = base / np.abs(base).max(1, keepdims=True)
    sizes = [2.0**power for power in (-149, -140, -127, -126, -120, -81, 81, 120, 127)]
    sizes += [float(info.max) * 0.75, float(info.smallest_subnormal) * 5, 0]
    ties = np.arange(-128, 128).reshape(8, 32) / 16
    tops = [np.full(32, value) for value in (-1.999, 1.999, 1, float(np.finfo(np.float32).max))]
    return np.vstack([unit * np.array(sizes)[:, None], ties, *tops]).astype(dtype)


@pytest.mark.parametrize("name", MX)
def test_mx_equals_gfloat(name):
    format = getattr(gfloat.formats, "format_info_" + {"mxfp4": "mxfp4_e2m1"}.get(name, name))
    random = normal((40, 32)) * np.float32(10) ** np.linspace(-15, 15, 40, dtype="f4")[:, None]
    edges = edge_blocks(np.float32)
    # Alone, an ordinary block is computed in float32; beside an extreme one, in float64.
    for x in (random, edges[12:-1], edges, edge_blocks(np.float64)):
        expected = [
            gfloat.quantize_block(format, block, gfloat.compute_scale_amax)
            for block in x.astype(np.float64)
        ]
        result = values_of(tc.quantize(x, name, overflow="saturate").dequantize("float64"))
        assert_same(result + 0.0, np.array(expected) + 0.0, x)


def raw(tensor):
    torch = pytest.importorskip("torch")
    return tensor.contiguous().view(torch.uint8).numpy()


def ordinary(source):
    x = normal((128, 512)) * np.float32(0.02)
    return round_to(x, source).astype(np.float32)


@pytest.mark.parametrize("name", MX[:-1])
@pytest.mark.parametrize("rule", ["floor", "ceil", "even"])
@pytest.mark.cpu_only
def test_mx_equals_torchao(name, rule):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    torch = pytest.importorskip("torch")
    elements = [torch.float8_e4m3fn, torch.float8_e5m2, "fp6_e2m3", "fp6_e3m2"]
    element = [*elements, torch.float4_e2m1fn_x2][MX.index(name)]
    mode = mx.ScaleCalculationMode[{"ceil": "RCEIL"}.get(rule, rule.upper())]
    for x in (ordinary("float32"), ordinary("bfloat16")):
        theirs = mx.MXTensor.to_mx(torch.from_numpy(x), element, 32, mode)
        q = tc.quantize(x, tc.scheme(name).replace(scale_rule=rule))
        assert q.scales.tobytes() == raw(theirs.scale).tobytes()
        assert_same(q.dequantize(), theirs.dequantize(torch.float32).numpy(), x)


@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
@pytest.mark.cpu_only
def test_nvfp4_equals_torchao(source):
    nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    x = pytest.importorskip("torch").from_numpy(ordinary(source))
    factor = nvfp4.per_tensor_amax_to_scale(x.abs().max())
    scales, codes = nvfp4.nvfp4_quantize(x, 16, factor)
    q = tc.quantize(tc.asarray(x.numpy()).astype(source), "nvfp4")
    assert (q.tensor_scale.dtype, q.tensor_scale.item()) == (tc.float32, factor.item())
    assert q.scales.tobytes() == raw(scales).tobytes()
    assert q.codes.tobytes() == raw(codes).tobytes()


def random_bytes(shape, low=0, high=256):
    return np.random.default_rng(0).integers(low, high, shape, np.uint8)


def nibble_values(packed):
    return FP4_VALUES[np.stack([packed & 15, packed >> 4], -1)].reshape(*packed.shape[:-1], -1)


@pytest.mark.cpu_only
def test_gpt_oss_layout():
    blocks, scales = random_bytes((2, 5, 3, 16)), random_bytes((2, 5, 3), 110, 140)
    codes = tc.asarray(blocks).view("float4_e2m1fn").reshape(*blocks.shape[:-2], -1)
    q = tc.QuantizedTensor(codes, tc.asarray(scales).view("float8_e8m0fnu"), "mxfp4")
    blocks[0, 0, 0, 0] = 0x72  # after wrapping, which copies nothing
    expected = nibble_values(blocks) * 2.0 ** (scales[..., None] - 127.0)
    assert_same(q.dequantize("bfloat16"), expected.reshape(2, 5, 96))

    torch = pytest.importorskip("torch")
    loader = pytest.importorskip("transformers.integrations.mxfp4")
    theirs = loader.convert_moe_packed_tensors(torch.from_numpy(blocks), torch.from_numpy(scales))
    assert_same(q.mT.dequantize(), theirs.float().numpy())


def test_compressed_tensors_mxfp4_layout():
    packed, scales = random_bytes((5, 48)), random_bytes((5, 3), 110, 140)
    q = tc.QuantizedTensor(
        tc.asarray(packed).view("float4_e2m1fn"), tc.asarray(scales).view("float8_e8m0fnu"), "mxfp4"
    )
    assert_same(q.dequantize(), nibble_values(packed) * 2.0 ** (scales.repeat(32, 1) - 127.0))


@pytest.mark.parametrize("writer", ["ModelOpt", "compressed-tensors"])
def test_nvfp4_layouts(writer):
    packed, stored = random_bytes((5, 48)), np.float32([1234.567])
    scales = tc.asarray(random_bytes((5, 6), 1, 127)).view("float8_e4m3fn")
    expected = nibble_values(packed) * values_of(scales).repeat(16, 1)
    factor = tc.asarray(stored)
    if writer == "ModelOpt":
        expected *= factor.item()
    else:
        expected /= factor.item()
        factor = 1 / factor.item()
    codes = tc.asarray(packed).view("float4_e2m1fn")
    q = tc.QuantizedTensor(codes, scales, "nvfp4", tensor_scale=factor)
    assert_same(q.dequantize(), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("scheme", "percent"),
    [("nvfp4", 9.5), ("mxfp4", 11.7), (tc.Scheme("int4", block=32, scale="float16"), 10.1)],
    ids=str,
)
@pytest.mark.cpu_only
def test_error_on_a_real_weight(scheme, percent):
    hub, safetensors = pytest.importorskip("huggingface_hub"), pytest.importorskip("safetensors")
    path = hub.try_to_load_from_cache("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    if not isinstance(path, str):
        pytest.skip("sentence-transformers/all-MiniLM-L6-v2 is not in the Hugging Face cache")
    with safetensors.safe_open(path, "numpy") as file:
        w = file.get_tensor("encoder.layer.3.intermediate.dense.weight")
    error = np.linalg.norm(tc.quantize(w, scheme).dequantize().numpy() - w) / np.linalg.norm(w)
    assert 100 * error == pytest.approx(percent, abs=0.05)
