"""Quantized matrices as compressed-tensors entries. test_weight_tools.py has its own decoder."""

import json

import numpy as np
import pytest
from checkpoint_samples import EXPRESSIBLE, SAMPLES

import tensorcore as tc
from tensorcore._io.layouts import layout_of
from tensorcore._io.weights import compressed_tensors_writer as writer


def quantized(scheme, shape=(21, 256)):
    values = tc.random.default_rng(0).normal(size=shape)
    return tc.quantize(abs(values) if scheme == "uint4:32" else values, scheme)


def written(folder, **matrices):
    entries = {}
    for module, q in matrices.items():
        own = writer.entries(module, q)
        assert {k: layout_of(v) for k, v in own.items()} == writer.entry_layouts(
            module, layout_of(q)
        )
        entries |= own
    config = writer.quantization_config({module: q.scheme for module, q in matrices.items()})
    tc.save(folder / "model.safetensors", entries)
    assert "tensorcore" not in (folder / "model.safetensors").read_text("latin-1")
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return tc.load_weights(folder)


def assert_same(read, q):
    np.testing.assert_array_equal(read.dequantize().numpy(), q.dequantize().numpy())


def test_every_scheme_comes_back_exactly_from_one_mixed_folder(tmp_path):
    matrices = {f"m{at}": quantized(name) for at, name in enumerate(EXPRESSIBLE) if name != "nvfp4"}
    weights = written(tmp_path, **matrices)
    for module, q in matrices.items():
        assert_same(weights[f"{module}.weight"], q)


@pytest.mark.parametrize("scheme", ["int3:row", "uint5:row:zero_point", "e4m3fn:8x16"])
def test_rows_need_not_fill_words_or_be_contiguous(scheme, tmp_path):
    q = quantized(scheme, (70, 19)).map_planes(lambda plane: plane.T.copy().T)
    assert_same(written(tmp_path, L=q)["L.weight"], q)


@pytest.mark.parametrize("scheme", ["int4:32:zero_point", "uint4:32:f16:zero_point", "mxint8"])
def test_blocks_of_zeros_can_be_written(scheme, tmp_path):
    q = tc.quantize(tc.zeros((2, 64)), scheme)
    assert_same(written(tmp_path, L=q)["L.weight"], q)


def test_nvfp4_rounds_only_its_tensor_scale_and_only_once(tmp_path):
    q = quantized("nvfp4")
    for scale in np.random.default_rng(0).uniform(1e-5, 1, 20).astype(np.float32).tolist():
        q = tc.QuantizedTensor(q.codes, q.scales, "nvfp4", tensor_scale=scale)
        read = written(tmp_path, L=q)["L.weight"]
        assert (read.codes.tobytes(), read.scales.tobytes()) == (
            q.codes.tobytes(),
            q.scales.tobytes(),
        )
        assert float(read.tensor_scale) == pytest.approx(scale, rel=2**-23)
        assert_same(written(tmp_path, L=read)["L.weight"], read)


@pytest.mark.parametrize("name", ["GPTQ", "symmetric 3-bit GPTQ", "AWQ", "LLM.int8", "block FP8"])
def test_other_tools_layers_carry_over_exactly(name, tmp_path):
    q = tc.load_weights(SAMPLES[name]().save(tmp_path))["L.weight"]
    assert_same(written(tmp_path, L=q)["L.weight"], q)


@pytest.mark.parametrize(
    ("scheme", "shape", "why"),
    [
        ("nf4", None, "no codebooks"),
        ("q4_k", None, "no offsets"),
        ("int4:permuted", None, "no permuted"),
        *((name, None, "holds nvfp4") for name in ("mxfp8_e5m2", "mxfp4:16", "e2m1:16:f16")),
        *((name, None, "holds nvfp4") for name in ("int16:32", "int4:f64", "int4:tensor_scale")),
        ("int4:32", (4, 48), "whole groups of 32"),
        ("int4:32", (2, 4, 64), "matrices"),
    ],
)
def test_what_the_layout_lacks_is_named(scheme, shape, why):
    assert why in writer.refusal(tc.scheme(scheme), shape)


def test_nothing_is_written_that_would_change_a_value():
    far_from_zero = tc.quantize(tc.linspace(100, 101, 64).reshape(2, 32), "int4:32:zero_point")
    with pytest.raises(ValueError, match="keeps these zero points as int4, which does not hold -"):
        writer.entries("L", far_from_zero)
    with pytest.raises(ValueError, match="along the inputs"):
        writer.entries("L", quantized("int4:32").T)
    with pytest.raises(ValueError, match="'L' cannot be written in nf4"):
        writer.quantization_config({"L": tc.scheme("nf4")})
