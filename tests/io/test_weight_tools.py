"""Each layout against its own tool's decoder, on a file that the tool wrote."""

import json
import sys
from types import SimpleNamespace

import checkpoint_samples as samples
import numpy as np
import pytest

import tensorcore as tc
from tensorcore._io.weights import compressed_tensors_writer as writer

pytestmark = pytest.mark.cpu_only
SHAPE = (96, 256)


def tool(name, extra="the `checkpoints` extra"):
    return pytest.importorskip(name, reason=f"{extra} is not installed")


@pytest.fixture
def bnb(torch, monkeypatch):
    # With this package, importing bitsandbytes would fetch code from the Hub.
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "kernels", None)
        return tool("bitsandbytes")


@pytest.fixture
def torch():
    torch = tool("torch")
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def ours(folder, entries, settings, key="quantization_config"):
    """Saves layer L's entries with the safetensors package, and loads its weight."""
    named = {f"L.{name}": entry.contiguous().clone() for name, entry in entries.items()}
    tool("safetensors.torch").save_file(named, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({key: settings}))
    (q,) = tc.load_weights(folder).values()
    return q


def assert_agree(q, theirs, rtol=0.0):
    assert isinstance(q, tc.QuantizedTensor)
    np.testing.assert_allclose(q.dequantize().numpy(), np.asarray(theirs), rtol, strict=True)


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("shape", "storage"), [(SHAPE, "bfloat16"), ((256, 80), "uint8")])
def test_bitsandbytes_4bit(kind, nested, shape, storage, torch, bnb, tmp_path):
    options = {"quant_type": kind, "quant_storage": getattr(torch, storage)}
    layer = bnb.nn.Linear4bit(*shape[::-1], False, compress_statistics=nested, **options).to("cpu")
    q = ours(tmp_path, layer.state_dict(), {"quant_method": "bitsandbytes"})
    theirs = bnb.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
    assert_agree(q, theirs)
    assert (q.scheme == "nf4") == (kind == "nf4" and not nested and shape == SHAPE)


def test_bitsandbytes_int8(bnb, tmp_path):
    layer = bnb.nn.Linear8bitLt(*SHAPE[::-1], bias=False, has_fp16_weights=False).to("cpu")
    q = ours(tmp_path, entries := layer.state_dict(), {"quant_method": "bitsandbytes"})
    theirs = bnb.functional.int8_vectorwise_dequant(entries["weight"], entries["SCB"])
    assert_agree(q, theirs, 2**-22)


@pytest.mark.parametrize("kind", ["GPT2", "Llama"])
def test_a_model_that_transformers_saved_with_bitsandbytes(kind, bnb, tmp_path):
    transformers = tool("transformers")
    tool("accelerate")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(vocab_size=8, num_hidden_layers=1, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "plain")
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
    options = {"quantization_config": settings, "device_map": "cpu", "use_kernels": False}
    model = transformers.AutoModel.from_pretrained(tmp_path / "plain", **options)
    model.save_pretrained(tmp_path / "fp4")
    weights = tc.load_weights(tmp_path / "fp4")
    assert weights.keys() == tc.load(tmp_path / "plain").keys()
    packed = {name: p for name, p in model.named_parameters() if hasattr(p, "quant_state")}
    assert len(packed) >= 4
    for name, parameter in packed.items():
        assert_agree(
            weights[name], bnb.functional.dequantize_4bit(parameter, parameter.quant_state)
        )


def compressed_layer(torch, config):
    """A module "L" that compressed-tensors has prepared for this config."""
    model = torch.nn.ModuleDict({"L": torch.nn.Linear(*SHAPE[::-1], bias=False)})
    quantization = tool("compressed_tensors.quantization")
    config = quantization.QuantizationConfig.model_validate(config)
    quantization.apply_quantization_config(model, config, show_progress=False)
    return model, tool("compressed_tensors").ModelCompressor(quantization_config=config)


def decompressed(entries, group):
    library = tool("compressed_tensors")
    scheme = library.quantization.QuantizationScheme.model_validate(group)
    compressor = library.BaseCompressor.get_value_from_registry(group["format"])
    return compressor.decompress(dict(entries), scheme)["weight"].float()


GROUPS = {"strategy": "group", "group_size": 32}
TILES = {"strategy": "block", "block_structure": [64, 96]}
MX = {"type": "float", "scale_dtype": "torch.uint8", **GROUPS}
NVFP4 = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}


@pytest.mark.parametrize(
    ("format", "weights"),
    [
        *(("pack-quantized", {"num_bits": bits, **GROUPS}) for bits in range(2, 9)),
        *(("pack-quantized", {"num_bits": b, "symmetric": False, **GROUPS}) for b in (1, 3, 4, 8)),
        ("pack-quantized", {"num_bits": 4, "symmetric": False, "strategy": "channel"}),
        ("pack-quantized", {"num_bits": 4, "symmetric": False, "strategy": "tensor"}),
        ("pack-quantized", {"num_bits": 4, "symmetric": False, **TILES}),
        ("int-quantized", {"strategy": "channel"}),
        ("naive-quantized", {"num_bits": 4, "symmetric": False, **GROUPS}),
        ("float-quantized", {"type": "float", "strategy": "tensor"}),
        ("float-quantized", {"type": "float", **TILES}),
        ("nvfp4-pack-quantized", NVFP4),
        ("mxfp4-pack-quantized", {"num_bits": 4, **MX}),
        ("mxfp6-pack-quantized", {"num_bits": 6, **MX}),
        ("mxfp8-quantized", {"num_bits": 8, **MX}),
    ],
)
def test_compressed_tensors(format, weights, torch, tmp_path):
    group = {"targets": ["Linear"], "format": format, "weights": weights}
    model, compressor = compressed_layer(torch, {"config_groups": {"group_0": group}})
    layer, bits = model["L"], weights.get("num_bits", 8)
    layer.weight.normal_(std=2 ** (bits - 2) if weights.get("type") is None else 2)
    layer.weight_scale.uniform_(0.5, 2)
    if "scale_dtype" in weights:
        layer.weight_scale.copy_(layer.weight_scale.log2().round().exp2())
    if weights is NVFP4:
        layer.weight_global_scale.fill_(3)
    if "symmetric" in weights:
        layer.weight_zero_point.random_(-(2 ** (bits - 1)), 2 ** (bits - 1))
    compressor.compress_model(model)
    compressor.update_config(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    q = ours(tmp_path, layer.state_dict(), config)
    # Its fp4 decoder gives bfloat16.
    assert_agree(q, decompressed(layer.state_dict(), group), 2**-8 if weights is NVFP4 else 0)


@pytest.mark.parametrize("name", samples.EXPRESSIBLE)
def test_compressed_tensors_takes_what_we_write(name, torch, tmp_path):
    values = tc.random.default_rng(0).normal(size=SHAPE)
    q = tc.quantize(abs(values) if name == "uint4:32" else values, name)
    tc.save(tmp_path / "w", writer.entries("L", q))
    entries = tool("safetensors.torch").load_file(tmp_path / "w")
    entries = {key.removeprefix("L."): entry for key, entry in entries.items()}
    config = writer.quantization_config({"L": q.scheme})
    # A loader compresses an empty model, to learn the shapes that it expects.
    model, compressor = compressed_layer(torch, config)
    compressor.compress_model(model)
    expected = {key: entry.shape for key, entry in model["L"].state_dict().items()}
    assert {key: entry.shape for key, entry in entries.items()} == expected
    if entries["weight_scale"].element_size() > 1:
        entries["weight_scale"] = entries["weight_scale"].float()
    theirs = decompressed(entries, config["config_groups"]["group_0"])
    assert_agree(q, theirs, 2**-8 if name == "nvfp4" else 0)


@pytest.mark.parametrize(
    ("mode", "bits", "group"),
    [
        *(("affine", bits, 64) for bits in (2, 3, 4, 5, 6, 8)),
        *(("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)),
    ],
)
def test_mlx(mode, bits, group, tmp_path):
    mx, nn = tool("mlx.core"), tool("mlx.nn")
    mx.random.seed(0)
    settings = {"group_size": group, "bits": bits, "mode": mode}
    model = nn.Sequential(nn.Linear(*SHAPE[::-1], bias=False))
    nn.quantize(model, **settings)
    model.save_weights(str(tmp_path / "model.safetensors"))
    (tmp_path / "config.json").write_text(json.dumps({"quantization": settings}))
    (layer,) = model.layers
    theirs = mx.dequantize(layer.weight, layer.scales, layer.biases, **settings, dtype=mx.float32)
    assert_agree(tc.load_weights(tmp_path)["layers.0.weight"], theirs)


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_transformers_block_fp8(scale_fmt, torch, tmp_path):
    fp8 = tool("transformers.integrations.finegrained_fp8")
    config = tool("transformers").FineGrainedFP8Config(scale_fmt=scale_fmt)
    quantizer = SimpleNamespace(quantization_config=config)
    named = fp8.Fp8Quantize(quantizer).convert({"L.weight": torch.randn(256, 384)})
    entries = {name.removeprefix("L."): entry for name, entry in named.items()}
    decode = fp8.Fp8Dequantize(quantizer)._dequantize_one
    theirs = decode(entries["weight"], entries["weight_scale_inv"], torch.float32)
    assert_agree(ours(tmp_path, entries, config.to_dict()), theirs)


def test_transformers_decodes_gpt_oss_alike(torch, tmp_path):
    """Its writer needs Triton, so the file is the plain reference's."""
    sample = samples.gpt_oss()
    decode = tool("transformers.integrations.mxfp4").convert_moe_packed_tensors
    theirs = decode(*map(torch.from_numpy, sample.arrays.values()), dtype=torch.float32)
    assert_agree(tc.load_weights(sample.save(tmp_path))[sample.name].mT, theirs)


def rounded_layer(torch, bits):
    """A float layer, with scales and zero points for groups of 32 whose products are exact."""
    linear = torch.nn.Linear(*SHAPE[::-1], bias=False)
    linear.weight.normal_(std=2 ** (bits - 2))
    counts = (SHAPE[0], SHAPE[1] // 32)
    return linear, torch.randint(1, 8, counts) / 4, torch.randint(1, 2**bits, counts)


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize(("version", "suffix"), [("gptq", "_zp"), ("gptq_v2", "")])
def test_auto_round_gptq(bits, version, suffix, torch, tmp_path):
    module = tool(f"auto_round_extension.torch.qlinear_torch{suffix}", "auto-round")
    layer = module.QuantLinear(bits, 32, *SHAPE[::-1], bias=False, g_idx=True)
    layer.device = "cpu"
    layer.pack(*rounded_layer(torch, bits), device="cpu")
    settings = {"quant_method": "gptq", "bits": bits, "group_size": 32}
    settings |= {"sym": False, "checkpoint_format": version}
    for desc_act in (False, True):
        layer.g_idx = layer.g_idx[torch.randperm(SHAPE[1])] if desc_act else layer.g_idx
        q = ours(tmp_path, layer.state_dict(), settings | {"desc_act": desc_act})
        assert_agree(q, layer(torch.eye(SHAPE[1])).T)


def test_auto_round_awq(torch, tmp_path):
    module = tool("auto_round.export.export_to_awq.utils", "auto-round")
    linear, scales, zeros = rounded_layer(torch, 4)
    layer = module.WQLinear_GEMM.from_linear(linear, 4, 32, False, scales.T, zeros.T, "cpu")
    q = ours(tmp_path, layer.state_dict(), {"quant_method": "awq", "bits": 4, "group_size": 32})
    assert_agree(q, layer(torch.eye(SHAPE[1])).T)


def test_modelopt_nvfp4(torch, tmp_path):
    module = tool("modelopt.torch.quantization.qtensor", "nvidia-modelopt")
    packed, scales, factor = module.NVFP4QTensor.quantize(torch.randn(SHAPE), 16)
    entries = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": factor}
    q = ours(tmp_path, entries, {"quant_method": "modelopt", "quant_algo": "NVFP4"})
    theirs = packed.dequantize(scale=scales, double_scale=factor, block_sizes={-1: 16})
    assert_agree(q, theirs, 2**-22)
