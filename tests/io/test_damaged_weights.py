"""Layouts that are not read, and configs that disagree with their tensors, get one clear line."""

import json

import checkpoint_samples as samples
import numpy as np
import pytest
from checkpoint_samples import SAMPLES

import tensorcore as tc


def assert_refused(path, message):
    with pytest.raises(ValueError, match=message) as caught:
        tc.load_weights(path)
    text = str(caught.value)
    assert text.startswith(str(path)) and text.isprintable() and len(text) < 800


def compressed(sample=samples.compressed_integers, **changes):
    sample = sample()
    (group,) = sample.config["quantization_config"]["config_groups"].values()
    group["weights"] |= changes
    return sample


def with_state(**changes):
    sample, leaf = samples.bitsandbytes_4bit(nested=True), "weight.quant_state.bitsandbytes__nf4"
    state = json.loads(sample.arrays[f"L.{leaf}"].tobytes()) | changes
    return sample.with_arrays(**{leaf: np.frombuffer(json.dumps(state).encode(), np.uint8)})


def undeclared(*leaves):
    return samples.sample(dict.fromkeys(leaves, np.ones((2, 2), "u1")), {}, None)


gptq, awq, mlx = samples.gptq, samples.awq, samples.mlx_affine
ONE = np.ones(1, np.float32)

UNREAD = {
    "'hqq'": lambda: gptq().with_settings(quant_method="hqq"),
    r"'\\x1b\[2j'": lambda: gptq().with_settings(quant_method="\x1b[2J"),
    "GPTQ's 'marlin'": lambda: gptq().with_settings(is_marlin_format=True),
    "GPTQ's 'bitblas'": lambda: gptq().with_settings(checkpoint_format=None, format="bitblas"),
    "GPTQ's 'gptq_p'": lambda: gptq().with_settings(checkpoint_format="gptq_p"),
    "5-bit layout, gptq_p,": lambda: gptq(5).with_settings(meta={"quantizer": ["gptqmodel:7"]}),
    "AWQ's 'gemv'": lambda: awq().with_settings(version="GEMV"),
    "AWQ's 'gemv_fast'": lambda: awq().with_settings(format="gemv_fast"),
    "AWQ's 'llm-awq'": lambda: awq().with_settings(backend="llm-awq"),
    "AutoRound's 'mlx'": lambda: awq().with_settings(
        quant_method="auto-round", packing_format="mlx"
    ),
    "'marlin-24'": lambda: compressed().with_settings(format="marlin-24"),
    "'lut-b'": lambda: compressed().with_settings(format="lut-b"),
    "'sparse-24-bitmask'": lambda: compressed().with_settings(
        sparsity_config={"format": "sparse-24-bitmask"}
    ),
    "transform_config": lambda: compressed().with_settings(transform_config={"config_groups": {}}),
    "'W4A16_AWQ'": lambda: samples.modelopt_nvfp4().with_settings(quant_algo="W4A16_AWQ"),
    "pre_quant_scale": lambda: samples.modelopt_nvfp4().with_arrays(pre_quant_scale=ONE),
    "col_turing": lambda: samples.bitsandbytes_int8().with_arrays(weight_format=np.array(2, "u1")),
    "mode 'other'": lambda: mlx().with_settings(mode="other"),
    "global_scale": lambda: samples.mlx_mxfp4().with_arrays(global_scale=ONE),
    "HQQ": lambda: undeclared("W_q", "scale"),
    "AQLM": lambda: undeclared("codes", "codebooks"),
    "quanto": lambda: undeclared("weight._data", "weight._scale"),
}

DISAGREEING = {
    "8 bits in groups of 32": lambda: gptq().with_settings(bits=8),
    "4 bits in groups of 64": lambda: gptq().with_settings(group_size=64),
    "2 to 8 bits, but the config says 16": lambda: gptq().with_settings(bits=16),
    "'bits' cannot be '4'": lambda: gptq().with_settings(bits="4"),
    "'group_size' cannot be 0": lambda: gptq().with_settings(group_size=0),
    "has no 'bits'": lambda: gptq().with_settings(bits=None),
    "not all 7": lambda: gptq().with_settings(sym=True),
    "not all 8": lambda: gptq(sym=True).with_settings(checkpoint_format="gptq_v2"),
    "no desc_act": lambda: gptq(desc_act=True).with_settings(desc_act=False),
    "32 columns in each group": lambda: gptq().with_arrays(g_idx=np.full(96, 1 << 30, "i4")),
    "several of the config's settings": lambda: gptq().with_settings(
        dynamic={"": {"group_size": 40}}
    ),
    "'L.scales' is int32": lambda: gptq().with_arrays(scales=np.ones((3, 32), "i4")),
    r"cannot have the shape \(0,": lambda: gptq().with_arrays(qweight=np.ones((0, 1 << 40), "i4")),
    "names both": lambda: gptq().with_arrays(weight=ONE),
    "GPTQ's or AWQ's, which cannot be read without": lambda: gptq()._replace(config={}),
    "AWQ layer 'L': 'L.scales' has the shape": lambda: gptq().with_settings(
        quant_method="awq", checkpoint_format=None
    ),
    "says bitsandbytes, but layer 'L' has the entries of GPTQ": lambda: gptq().with_settings(
        quant_method="bitsandbytes"
    ),
    "says GPTQ, but no tensor": lambda: gptq()._replace(arrays={"L.weight": ONE}),
    "only with 4 bits": lambda: awq().with_settings(bits=8),
    "4 bits in groups of 128": lambda: awq().with_settings(group_size=128),
    "it is nf4, but the config says 'fp4'": lambda: with_state().with_settings(
        bnb_4bit_quant_type="fp4"
    ),
    "double_quant' should be True": lambda: with_state().with_settings(
        bnb_4bit_use_double_quant=False
    ),
    "the config says load_in_8bit": lambda: with_state().with_settings(
        load_in_4bit=False, load_in_8bit=True
    ),
    "not of the size": lambda: with_state(shape=[1 << 40, 1 << 20]),
    "in blocks of 64": lambda: with_state(blocksize=64),
    "'nested_offset' cannot be nan": lambda: with_state(nested_offset=float("nan")),
    "quant_state is damaged": lambda: with_state(shape=None),
    "int8 in groups of 20": lambda: compressed(num_bits=8),
    "do not divide into the config's int4 in groups of 21": lambda: compressed(group_size=21),
    "int4 in groups of 40": lambda: compressed(group_size=40),
    "is asymmetric": lambda: compressed(symmetric=False),
    "is symmetric": lambda: compressed(
        lambda: samples.compressed_integers(4, False), symmetric=True
    ),
    "does not hold the config's float4": lambda: compressed(type="float"),
    "strategy 'token'": lambda: compressed(strategy="token"),
    "weight_global_scale does not agree": lambda: compressed(
        samples.compressed_nvfp4, strategy="group"
    ),
    "weight_shape cannot be": lambda: compressed().with_arrays(weight_shape=np.array([21, -1])),
    "without the config.json": lambda: compressed()._replace(config={}),
    "config's tiles of 16 x 16": lambda: samples.block_fp8().with_settings(
        weight_block_size=[16, 16]
    ),
    "no 'weight_block_size'": lambda: samples.block_fp8().with_settings(weight_block_size=None),
    "it is NVFP4, but the config says FP8": lambda: samples.modelopt_nvfp4().with_settings(
        quant_algo="FP8"
    ),
    "the config says 32": lambda: samples.modelopt_nvfp4().with_settings(group_size=32),
    "config's 8 bits in groups of 32": lambda: mlx().with_settings(bits=8),
    "no whole number of 5-bit codes": lambda: mlx().with_settings(bits=5),
    "says that it is not": lambda: mlx().with_settings(L=False),
    "mxfp4 does not have": lambda: samples.mlx_mxfp4().with_settings(group_size=64),
    "MLX's, which cannot be read without": lambda: mlx()._replace(config={}),
}


@pytest.mark.parametrize("name", UNREAD)
def test_other_layouts_are_refused_by_name(name, tmp_path):
    assert_refused(UNREAD[name]().save(tmp_path), f"{name}.* not read")


@pytest.mark.parametrize("message", DISAGREEING)
def test_a_config_must_agree_with_its_tensors(message, tmp_path):
    assert_refused(DISAGREEING[message]().save(tmp_path), message)


@pytest.mark.parametrize("name", SAMPLES)
def test_no_entry_may_be_missing_or_cut_short(name, tmp_path):
    sample = SAMPLES[name]()
    for entry, array in sample.arrays.items():
        leaf = entry.removeprefix("L.")
        # One scale suits a weight of any shape.
        is_free = leaf == "weight" and name in ("tensor FP8", "ModelOpt FP8")
        if not is_free and leaf not in ("g_idx", "weight_g_idx", "weight_format", "input_scale"):
            for changed in (
                None,
                array[: len(array) // 2] if array.ndim else np.stack([array] * 2),
            ):
                assert_refused(sample.with_arrays(**{leaf: changed}).save(tmp_path), "'L|no tensor")


def test_two_configs_must_agree(tmp_path):
    (gptq().save(tmp_path) / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    assert_refused(tmp_path, "quantize_config.json: its 'checkpoint_format' is 'gptq_v2', but")


@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 100_000, '{"quantization_config": 3}'])
def test_a_damaged_config_is_named(text, tmp_path):
    (gptq().save(tmp_path) / "config.json").write_text(text)
    assert_refused(tmp_path, "config.json: ")


def test_a_late_zero_point_that_is_not_symmetric_is_found_on_reading(tmp_path):
    sample = gptq(sym=True)
    sample.arrays["L.qzeros"][-1, -1] = 0
    weights = tc.load_weights(sample.save(tmp_path))
    with pytest.raises(ValueError, match=r"tensor 'L\.weight': the config says 'sym'"):
        weights["L.weight"]
