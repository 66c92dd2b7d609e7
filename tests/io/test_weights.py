"""`tc.load_weights`, against plain references of each layout."""

import json
import subprocess
import sys

import checkpoint_samples as samples
import numpy as np
import pytest
from checkpoint_samples import SAMPLES, write_safetensors

import tensorcore as tc
from tensorcore._io.layouts import layout_of
from tensorcore._io.reading import open_checkpoint
from tensorcore._io.weights.reader import logical_files


def assert_values(q, values):
    assert isinstance(q, tc.QuantizedTensor) and q.axis == q.ndim - 1
    np.testing.assert_array_equal(q.dequantize().numpy(), values.astype(np.float32), strict=True)


def loaded(sample, path):
    weights = tc.load_weights(path)
    assert list(weights) == [sample.name]
    assert_values(weights[sample.name], sample.values)
    return weights[sample.name]


def logical(path):
    return logical_files(open_checkpoint(path)[0])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_layer_is_one_packed_tensor(name, tmp_path):
    sample = SAMPLES[name]()
    q = loaded(sample, sample.save(tmp_path))
    ((stored,),) = (file.tensors for file in logical(tmp_path).files)
    assert stored.layout == layout_of(q) and stored.shape == q.shape
    if name not in ("nf4 across rows", "nested nf4 of odd size"):
        assert q.nbytes <= stored.nbytes <= sum(array.nbytes for array in sample.arrays.values())
    tc.save(tmp_path / "ours.safetensors", tc.load_weights(tmp_path))
    loaded(sample, tmp_path / "ours.safetensors")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_layer_multiplies(name, tmp_path):
    sample = SAMPLES[name]()
    q = tc.load_weights(sample.save(tmp_path), device=tc.ones(1).device)[sample.name]
    x = np.random.default_rng(0).standard_normal((2, q.shape[-1]), np.float32)
    bound = 1e-5 * (abs(x) @ abs(sample.values).mT)
    assert (
        abs((tc.asarray(x, device=q.device) @ q.mT).numpy() - x @ sample.values.mT) <= bound
    ).all()


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
def test_gptq_of_each_width(bits, version, tmp_path):
    for sym, desc_act, group in [(False, False, -1), (True, True, 32), (False, True, 40)]:
        sample = samples.gptq(bits, version, sym, desc_act, group, (37, 290))
        scheme = loaded(sample, sample.save(tmp_path)).scheme
        assert (scheme.element.bits, scheme.zero_point, scheme.permuted) == (
            bits,
            not sym,
            desc_act,
        )


@pytest.mark.parametrize("bits", range(1, 9))
def test_compressed_integers_of_each_width(bits, tmp_path):
    for symmetric, old in [(False, False), (False, True), (True, False), (True, True)]:
        if bits > 1 or not symmetric:
            sample = samples.compressed_integers(bits, symmetric, old, shape=(21, 180))
            loaded(sample, sample.save(tmp_path))


@pytest.mark.parametrize(
    "sample",
    [
        lambda: samples.awq(-1),
        lambda: samples.awq(16, (280, 200)),
        lambda: samples.awq(5, (8, 15)),
        lambda: samples.gptq(shape=(13, 100)),
        lambda: samples.gptq().with_arrays(g_idx=None),
        lambda: samples.gptq().with_settings(desc_act=True),
        lambda: samples.compressed_integers(4, False, shape=(2, 9, 40)),
        lambda: samples.compressed_integers().with_arrays(weight_g_idx=np.full(160, -1, "i4")),
        lambda: samples.compressed_fp8().with_arrays(weight_zero_point=np.zeros((32, 1), "i1")),
        lambda: samples.bitsandbytes_4bit(shape=(3, 5), block=4096),
        lambda: samples.bitsandbytes_4bit(shape=(600, 1024), block=64),
    ],
)
def test_odd_shapes_and_optional_entries(sample, tmp_path):
    sample = sample()
    assert not loaded(sample, sample.save(tmp_path)).scheme.permuted


@pytest.mark.parametrize(
    "name",
    ["nf4", "LLM.int8", "compressed FP8", "compressed NVFP4", "ModelOpt NVFP4", "gpt-oss"],
)
def test_layouts_that_describe_themselves_need_no_config(name, tmp_path):
    sample = SAMPLES[name]()
    write_safetensors(tmp_path / "any.safetensors", sample.arrays)
    loaded(sample, tmp_path / "any.safetensors")


def test_fp8_with_no_config_has_the_usual_tiles(tmp_path):
    sample = samples.block_fp8((128, 128), (130, 260))._replace(config={})
    assert loaded(sample, sample.save(tmp_path)).scheme == "e4m3fn:128x128"


@pytest.mark.parametrize(
    ("sample", "file", "settings"),
    [
        (samples.gptq, "quantize_config.json", {"bits": 4, "group_size": 32}),
        (samples.awq, "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
        (samples.modelopt_nvfp4, "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
    ],
)
def test_a_tools_own_config_file_is_enough(sample, file, settings, tmp_path):
    sample = sample()._replace(config={})
    (sample.save(tmp_path, "4bit.safetensors") / file).write_text(json.dumps(settings))
    loaded(sample, tmp_path)


def test_the_version_may_be_only_in_gptqs_own_file(tmp_path):
    sample = samples.gptq(version="gptq_v2")
    (tmp_path / "quantize_config.json").write_text(json.dumps(sample.config["quantization_config"]))
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    sample = sample._replace(config={"text_config": {"quantization_config": settings}})
    loaded(sample, sample.save(tmp_path))


@pytest.mark.parametrize(
    ("packing", "sample"),
    [
        ("auto_round:auto_gptq", samples.gptq),
        ("auto_round", lambda: samples.gptq(version="gptq_v2")),
        ("auto_round:gptqmodel", lambda: samples.gptq(version="gptq_v2")),
        ("auto_round:auto_awq", samples.awq),
    ],
)
def test_auto_rounds_packings(packing, sample, tmp_path):
    settings = {"quant_method": "auto-round", "packing_format": packing}
    settings |= {"bits": 4, "group_size": 32, "sym": False}
    sample = sample()._replace(config={"quantization_config": settings})
    loaded(sample, sample.save(tmp_path))


def renamed(sample, layer):
    return {layer + name[1:]: array for name, array in sample.arrays.items()}


def second_group(sample, targets):
    group = sample.config["quantization_config"]["config_groups"]["group_0"]
    return group | {"targets": targets}


def mixed_compressed():
    first, second = samples.compressed_integers(), samples.compressed_nvfp4()
    groups = {"a": second_group(first, ["Linear"]), "b": second_group(second, ["re:(M+)+$"])}
    return first.with_settings(format="mixed-precision", config_groups=groups), second


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (
            samples.gptq(sym=True).with_settings(
                dynamic={"+:M": {"bits": 8, "group_size": 48, "sym": False}, "-:N": {}}
            ),
            samples.gptq(8, group=48),
        ),
        lambda: (samples.awq().with_settings(dynamic={"M": {"group_size": 48}}), samples.awq(48)),
        lambda: (
            samples.mlx_affine().with_settings(M={"bits": 6, "group_size": 32}),
            samples.mlx_affine(6),
        ),
        lambda: (
            samples.mlx_mxfp4().with_settings(M={"bits": 8, "group_size": 32}),
            samples.mlx_affine(8),
        ),
        lambda: (
            samples.modelopt_nvfp4().with_settings(quant_algo="MIXED_PRECISION"),
            samples.tensor_fp8(),
        ),
        mixed_compressed,
    ],
)
def test_layers_may_differ_in_their_settings(pair, tmp_path):
    first, second = pair()
    first._replace(arrays=first.arrays | renamed(second, "M")).save(tmp_path)
    weights = tc.load_weights(tmp_path)
    assert list(weights) == ["L.weight", "M.weight"]
    assert_values(weights["L.weight"], first.values)
    assert_values(weights["M.weight"], second.values)


def test_a_layer_may_span_shards_and_plain_tensors_stay(tmp_path):
    sample = samples.gptq()
    (tmp_path / "config.json").write_text(json.dumps(sample.config))
    bias, gain = np.arange(32, dtype=np.float16), np.ones(4, np.float32)
    first = {"norm.scales": gain, "L.scales": sample.arrays["L.scales"]}
    second = sample.with_arrays(scales=None, bias=bias).arrays
    for number, arrays in enumerate((first, second), 1):
        write_safetensors(tmp_path / f"model-0000{number}-of-00002.safetensors", arrays)
    weights, found = tc.load_weights(tmp_path), logical(tmp_path)
    names = [[tensor.name for tensor in file.tensors] for file in found.files]
    assert names == [["norm.scales"], ["L.weight", "L.bias"]] and found.layout == "GPTQ"
    assert weights["L.bias"].tolist() == bias.tolist()
    assert_values(weights["L.weight"], sample.values)
    with pytest.raises(ValueError, match=r"one shard of a model: .*'L.scales' is missing"):
        tc.load_weights(tmp_path / "model-00002-of-00002.safetensors")


def test_weights_that_the_plain_model_has_transposed_are_named(tmp_path):
    sample = samples.awq()
    arrays = renamed(sample, "h.0.attn.c_attn") | renamed(sample, "lm_head")
    sample._replace(arrays=arrays, config=sample.config | {"model_type": "gpt2"}).save(tmp_path)
    assert logical(tmp_path).transposed == {"h.0.attn.c_attn.weight"}
    assert logical(samples.gpt_oss().save(tmp_path)).transposed == {"L.down_proj"}


@pytest.mark.parametrize("name", ["w.safetensors", "w.gguf"])
def test_gguf_and_our_own_files_load_as_they_are(name, tmp_path):
    samples.gptq().save(tmp_path)
    q = tc.quantize(tc.random.default_rng(0).normal(size=(4, 64)), "mxfp4")
    tc.save(tmp_path / name, {"L.weight": q, "L.weight_scale": tc.ones(3), "n_blocks": tc.ones(2)})
    weights = tc.load_weights(tmp_path / name)
    assert list(weights) == ["L.weight", "L.weight_scale", "n_blocks"]
    assert_values(weights["L.weight"], q.dequantize().numpy())
    assert logical(tmp_path / name).layout is None


def test_a_plain_model_needs_no_valid_config(tmp_path):
    tc.save(tmp_path / "model.safetensors", {"L.weight": tc.ones((2, 2))})
    (tmp_path / "config.json").write_text("{")
    assert list(tc.load_weights(tmp_path)) == ["L.weight"]


def test_a_config_may_quantize_only_the_cache(tmp_path):
    settings = {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}
    arrays = {"weight": np.ones((2, 2), "f4"), "attn.k_scale": np.ones(1, "f4")}
    assert list(tc.load_weights(samples.sample(arrays, settings, None).save(tmp_path))) == [
        "L.weight"
    ]


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["nf4", "symmetric 3-bit GPTQ", "compressed int4"])
def test_reading_twice_gives_the_same_whatever_the_policy(name, tmp_path):
    sample = SAMPLES[name]()
    (file,) = logical(sample.save(tmp_path)).files
    with tc.policy(rounding="stochastic", overflow="raise"):
        twice = [file.tensors[0].read() for _ in range(2)]
    file.tensors[0].release()
    for q in twice:
        assert_values(q, sample.values)


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_opening_reads_no_weight_and_reading_makes_no_wide_copy(tmp_path):
    side, packed_bytes = 8192, 8192 * 8192 // 2
    arrays = {"qweight": np.ones((side // 8, side), "i4"), "scales": np.ones((1, side), "f2")}
    arrays["qzeros"] = np.zeros((1, side // 8), "i4")
    samples.sample(arrays, {"quant_method": "gptq", "bits": 4}, None).save(tmp_path)
    script = """if True:
        import re, sys, tensorcore as tc, tensorcore._io.weights.reader
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        start = peak()
        weights = tc.load_weights(sys.argv[1])
        opened = peak()
        weights["L.weight"]
        print(opened - start, peak() - opened, int("torch" in sys.modules))
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    opening, reading, has_torch = map(int, output.split())
    assert opening < packed_bytes / 3 and reading < 2.5 * packed_bytes and not has_torch
