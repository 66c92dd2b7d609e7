"""Which format each tensor of a model takes, and that `compare` and `convert` agree on it."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorcore as tc
from tensorcore._models import chunks

IN, OUT = "in.safetensors", "out.safetensors"
CAUSAL = np.tril(np.ones((64, 64), np.float32))
ADDITIVE = np.where(CAUSAL, 0, -np.inf).astype(np.float32)


def normal(*shape, dtype=np.float32):
    return (0.02 * np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


MODEL = {
    "wte.weight": normal(100, 64),
    "h.0.attn.c_attn.weight": normal(64, 192),
    "h.0.attn.c_attn.bias": normal(192),
    "h.0.attn.bias": CAUSAL[None, None],
    "h.0.conv.weight": normal(16, 8, 3, 3),
    "h.0.mlp.up.weight": normal(70, 75) * 100,
    "position_ids": np.arange(8),
}


def tensors(cli, *arguments):
    (row,) = cli.compare(*arguments, "--per-tensor")["formats"].values()
    return {tensor["name"]: tensor for tensor in row["tensors"]}


def formats(path):
    return {n: str(getattr(t, "scheme", None) or t.dtype) for n, t in tc.load(path).items()}


@pytest.mark.parametrize(
    ("name", "values", "role", "axis"),
    [
        ("layers.0.self_attn.q_proj.weight", normal(32, 64), "weight", 1),
        ("layer.0.output.dense.weight", normal(32, 64), "weight", 1),
        ("layer.0.output.weight", normal(32, 64), "weight", 1),
        ("blocks.0.norm1.linear.weight", normal(32, 64), "weight", 1),
        ("mask_decoder.layers.0.fc.weight", normal(32, 64), "weight", 1),
        ("layers.0.experts.up", normal(4, 32, 64), "weight", 2),
        ("h.0.mlp.c_fc.weight", normal(32, 128), "weight", 0),
        ("h.0.mlp.c_fc.weight", normal(128, 32), "weight", 1),
        ("layers_0/dense/kernel", normal(32, 64), "weight", 0),
        ("layers.0.mlp.gate.weight", normal(8, 64), "router", None),
        ("layers.0.moe.router.layer.weight", normal(8, 64), "router", None),
        ("block.0.mlp.router.classifier.weight", normal(8, 64), "router", None),
        ("blocks.0.time_emb_proj.weight", normal(32, 64), "weight", 1),
        ("blocks.0.attention.time_decay", normal(32, 64), "vector", None),
        ("layers.0.fc.input_scale", normal(32, 64), "vector", None),
        ("lm_head.dense.weight", normal(64, 64), "weight", 1),
        ("lm_head.linear.weight", normal(99, 64), "embedding", 1),
        ("decoder.lm_heads.0.weight", normal(99, 64), "embedding", 1),
        ("classifier.out_proj.weight", normal(2, 64), "embedding", 1),
        ("vision_encoder.pos_embed", normal(1, 4, 4, 64), "embedding", 3),
        ("embeddings.register_tokens", normal(1, 4, 64), "embedding", 2),
        ("model.embed_tokens.weight", normal(99, 64), "embedding", 1),
        ("lm_head.weight", normal(99, 64), "embedding", 1),
        ("output.weight", normal(99, 64), "embedding", 1),
        ("shared.weight", normal(99, 64), "embedding", 1),
        ("cls.predictions.decoder.weight", normal(99, 64), "embedding", 1),
        ("classifier.1.weight", normal(10, 64), "embedding", 1),
        ("embeddings.position_embeddings", normal(1, 20, 64), "embedding", 2),
        ("embeddings.patch_embedding.weight", normal(8, 3, 32, 32), "convolution", 1),
        ("encoder.conv1.weight", normal(8, 80, 3), "convolution", 1),
        ("conv_0/kernel", normal(3, 3, 16, 8), "convolution", 0),
        ("embeddings.LayerNorm.weight", normal(64), "vector", None),
        ("layers.0.gain", normal(1, 64, 1, 1), "vector", None),
        ("layers.0.q_norm.weight", normal(4, 64), "vector", None),
        ("block.0.relative_attention_bias.weight", normal(32, 8), "vector", None),
        ("rotary_emb.cos_cached", normal(32, 64), "buffer", None),
        ("h.0.attn.bias", CAUSAL[None, None], "buffer", None),
        ("h.0.table", ADDITIVE, "buffer", None),
        ("h.0.table", np.maximum(ADDITIVE, np.finfo(np.float32).min), "buffer", None),
        ("h.0.table", CAUSAL + np.eye(64, k=-63, dtype=np.float32), "weight", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_roles(cli, name, values, role, axis):
    save_file({name: values, "layers.0.experts.0.w1.weight": normal(8, 32)}, IN)
    found = tensors(cli, IN, "--formats", "mxfp4")[name]
    assert (found["role"], found["axis"]) == (role, axis)


def test_a_bias_or_the_config_tells_the_input_axis(cli):
    save_file({"a.weight": normal(32, 64), "a.bias": normal(64)}, IN)
    assert tensors(cli, IN, "--formats", "mxfp4")["a.weight"]["axis"] == 0
    save_file({"h.0.c_proj.weight": normal(64, 64), "a.b": normal(77, 64)}, "model.safetensors")
    Path("config.json").write_text(json.dumps({"model_type": "gpt2", "vocab_size": 77}))
    found = tensors(cli, "model.safetensors", "--formats", "mxfp4")
    assert (found["h.0.c_proj.weight"]["axis"], found["a.b"]["role"]) == (0, "embedding")


@pytest.mark.parametrize(("up", "down", "axis"), [((64, 96), (48, 64), 1), ((96, 64), (64, 48), 2)])
def test_the_shapes_of_stacked_experts_tell_their_input_axis(cli, up, down, axis):
    save_file({"experts.gate_up_proj": normal(2, *up), "experts.down_proj": normal(2, *down)}, IN)
    assert [t["axis"] for t in tensors(cli, IN, "--formats", "mxfp4").values()] == [axis, axis]


def test_a_file_of_vectors_is_plain_data(cli):
    np.save("my.embeddings.npy", normal(50, 64))
    np.savez("x.npz", embeddings=normal(50, 64), ids=np.arange(50))
    for name in ("my.embeddings.npy", "x.npz"):
        cli.output("convert", name, OUT, "--to", "nvfp4")
        assert "nvfp4" in formats(OUT).values()


@pytest.mark.parametrize(
    ("name", "embedding"),
    [
        ("nvfp4", str(tc.scheme("int8:32:f16"))),
        ("mxfp6_e2m3", str(tc.scheme("int8:32:f16"))),
        ("e4m3fn:row", str(tc.scheme("int8:32:f16"))),
        ("mxint8", "mxint8"),
        ("fp4", "bfloat16"),
        ("e4m3fn", "float8_e4m3fn"),
    ],
)
def test_embeddings_keep_eight_bits(cli, name, embedding):
    save_file({"wte.weight": normal(100, 64), "h.0.w": normal(64, 64) * 100}, IN)
    out = cli.output("convert", IN, OUT, "--to", name)
    assert formats(OUT)["wte.weight"] == embedding
    assert ("keep at least 8 bits" in out) == (name not in ("mxint8", "e4m3fn"))


def test_masks_and_gains_are_kept_and_named(cli):
    save_file(MODEL | {"mask": ADDITIVE}, IN)
    out = cli.output("convert", IN, OUT, "--to", "e4m3fn", "--overflow", "raise", "--all")
    loaded = tc.load(OUT)
    np.testing.assert_array_equal(loaded["mask"].numpy(), ADDITIVE, strict=True)
    assert loaded["h.0.attn.bias"].dtype is tc.float32
    assert loaded["h.0.attn.c_attn.bias"].dtype is tc.float8_e4m3fn
    assert "mask or buffer: " in out and "integer: position_ids" in out


def test_set_keep_and_axis(cli):
    save_file(MODEL, IN)
    sets = ("--set", "h.*=mxint8", "--set", "*.up.*=f16", "--set", "wte*=mxfp4")
    cli.output("convert", IN, OUT, "--to", "nvfp4", *sets, "--keep", "*conv*", "--axis", "-2")
    assert formats(OUT) == {
        "wte.weight": "mxfp4",
        "h.0.attn.c_attn.weight": "mxint8",
        "h.0.attn.c_attn.bias": "float32",
        "h.0.attn.bias": "float32",
        "h.0.conv.weight": "float32",
        "h.0.mlp.up.weight": "float16",
        "position_ids": "int64",
    }
    assert tc.load(OUT)["wte.weight"].axis == 0
    cli.output("convert", IN, OUT, "--to", "nvfp4", "--set", "*c_attn.bias=bf16")
    assert formats(OUT)["h.0.attn.c_attn.bias"] == "bfloat16"


def test_blocks_run_over_a_convolutions_flattened_inputs(cli):
    kernel = normal(64, 64, 3, 3, dtype=np.float16)
    save_file({"conv.weight": kernel}, IN, {"format": "pt"})
    cli.output("convert", IN, OUT, "--to", "int8:row")
    assert tc.load(OUT)["conv.weight"].nbytes == kernel.size + 4 * 64
    expected = tc.quantize(kernel.reshape(64, -1), "int8:row").dequantize().numpy()
    for name in ("int8:row", "float32"):
        cli.output("convert", OUT, OUT, "--to", name, "--overwrite")
    np.testing.assert_array_equal(load_file(OUT)["conv.weight"], expected.reshape(kernel.shape))
    assert tc.load_metadata(OUT) == {"format": "pt"}


def test_no_tensor_grows_under_a_scheme(cli):
    save_file({"thin": normal(64, 2, dtype=np.float16), "wide": normal(2, 64)}, IN)
    assert "no smaller with scales: thin" in cli.output("convert", IN, OUT, "--to", "int8:row")
    assert formats(OUT)["thin"] == "float16"


@pytest.mark.parametrize("name", ["w", "wte.weight", "conv.weight"])
def test_a_tensor_that_has_the_scheme_is_unchanged(cli, name):
    stored = tc.quantize(normal(64, 8, 3, 3) if "conv" in name else normal(64, 48), "nvfp4", axis=0)
    tc.save(IN, {name: stored})
    assert "Kept unchanged: 1 tensor" in cli.output("convert", IN, OUT, "--to", "nvfp4")
    again = tc.load(OUT)[name]
    assert (again.axis, again.dequantize().tolist()) == (0, stored.dequantize().tolist())
    assert cli.compare(IN, "--formats", "nvfp4")["formats"]["nvfp4"]["relative_error"] == 0


@pytest.mark.parametrize("chunk", [48, 1000, 1 << 18])
@pytest.mark.parametrize(
    "options",
    [
        "nvfp4",
        "int4:7:f16 --all",
        "int8:row --axis 0",
        "int3:tensor --keep *conv*",
        "mxfp4 --set *up*=nvfp4:search --set wte*=f16",
        "e4m3fn --rounding stochastic",
    ],
)
def test_compare_scores_what_convert_writes(cli, monkeypatch, options, chunk):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", chunk)
    save_file(MODEL, IN)
    out = cli.output("convert", IN, OUT, "--to", *options.split())
    name, *rest = options.split()
    (row,) = cli.compare(IN, "--formats", name, *rest, "--per-tensor")["formats"].values()
    written, scored = tc.load(OUT), []
    assert row["bytes"] == sum(tensor.nbytes for tensor in written.values())
    for tensor in row["tensors"]:
        original = MODEL[tensor["name"]].astype(np.float64).ravel()
        errors = np.asarray(written[tensor["name"]], np.float64).ravel() - original
        error = np.linalg.norm(errors) / np.linalg.norm(original)
        assert tensor["relative_error"] == pytest.approx(error, rel=1e-9)
        scored += [error] * (tensor["format"] == row["name"])
    assert row["relative_error"] == pytest.approx(np.sqrt(np.mean(np.square(scored))))
    assert f"relative error {100 * row['relative_error']:#.3g}%" in " ".join(out.split())


@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize("name", ["bf16", "e4m3fn", "e5m2", "int8", "nvfp4"])
def test_compare_foresees_a_refusal_over_nan_or_infinity(cli, name, special):
    weight = normal(64, 64) * 500
    weight[3, 3] = special
    save_file({"w": weight}, IN)
    (row,) = cli.compare(IN, "--formats", name)["formats"].values()
    assert bool(row["refused"]) == bool(cli.run("convert", IN, OUT, "--to", name).status)


def test_compare_takes_an_empty_tensor_with_long_rows(cli):
    save_file({"empty": np.zeros((0, 1 << 28), np.float32), "w": normal(4, 64)}, IN)
    assert cli.compare(IN, "--formats", "int8:row")["formats"]["int8:row"]["bytes"] == 4 * (64 + 4)


def test_the_sample_has_two_axes(cli):
    assert "out of range" in cli.refusal("compare", "--axis", "2")


def test_each_tensors_error_can_be_shown(cli):
    save_file(MODEL, IN)
    expected = tensors(cli, IN, "--formats", "nvfp4")["h.0.conv.weight"]["relative_error"]
    for command in (("compare", IN, "--formats"), ("convert", IN, OUT, "--to")):
        lines = cli.output(*command, "nvfp4", "--per-tensor").splitlines()
        (line,) = (line for line in lines if line.startswith("h.0.conv.weight"))
        assert f"{expected:.2%}" in line


@pytest.mark.parametrize(
    ("name", "readers"),
    [("nvfp4", "Only tensorcore"), ("e3m4", "Only tensorcore"), ("f16", "torch and JAX can load")],
)
def test_convert_ends_by_saying_what_can_load_its_output(cli, name, readers):
    save_file(MODEL, IN)
    assert readers in " ".join(cli.output("convert", IN, OUT, "--to", name).splitlines()[-2:])
    # A loader that goes by name must find the tensor, and see that these are not its values.
    entry = load_file(OUT)["h.0.mlp.up.weight"]
    assert (entry.shape == (70, 75)) == (name == "f16")


@pytest.mark.parametrize("name", ["bf16", "e4m3fn", "e5m2"])
def test_jax_is_named_only_if_it_can_load_the_output(cli, name):
    pytest.importorskip("jax")
    from safetensors import flax

    save_file(MODEL, IN)
    is_named = "JAX" in cli.output("convert", IN, OUT, "--to", name)
    assert is_named == (name == "bf16")
    if is_named:
        assert flax.load_file(OUT)["wte.weight"].dtype == ml_dtypes.bfloat16


E4M3 = normal(256, 256).astype(ml_dtypes.float8_e4m3fn)
BYTES, WORDS = np.ones((256, 128), np.uint8), np.ones((256, 32), np.int32)
FOREIGN = {
    "compressed-tensors": {"l.weight_packed": WORDS, "l.weight_scale": normal(256, 2)},
    "bitsandbytes": {"l.weight": BYTES.reshape(-1, 1), "l.weight.absmax": normal(1024)},
    "bitsandbytes ": {"l.weight": normal(64, 2), "l.weight.quant_map": normal(16)},
    "GPTQ or AWQ": {"l.qweight": WORDS, "l.qzeros": WORDS[:2], "l.scales": normal(2, 256)},
    "ModelOpt": {"l.weight": BYTES, "l.weight_scale": E4M3, "l.weight_scale_2": normal(1)},
    "MXFP4": {"l.up_blocks": BYTES, "l.up_scales": BYTES},
    "MLX": {"l.weight": WORDS.view(np.uint32), "l.scales": normal(256, 4)},
    "codes and scales": {"l.W_q": BYTES, "l.scale": normal(256, 2), "l.zero": normal(256, 2)},
    "tensorcore's": {"l.weight.codes": BYTES, "l.weight.scales": BYTES},
}


@pytest.mark.parametrize("layout", FOREIGN)
def test_a_layout_that_is_incomplete_or_unknown_is_refused_by_name(cli, layout):
    tc.save(IN, FOREIGN[layout] | {"l.bias": normal(256), "lm_head.weight": normal(8, 64)})
    for name in ("e4m3fn", "bf16", "nvfp4"):
        assert f"({layout.strip()}" in cli.refusal("convert", IN, OUT, "--to", name)
    assert layout.strip() in cli.refusal("compare", IN)
    assert os.listdir() == [IN]
    assert cli.compare(IN, "--tensor", "lm_head*", "--formats", "f16")["tensors"] == 1


@pytest.mark.parametrize("evidence", ["config", "index"])
def test_codes_whose_scales_are_elsewhere_are_refused(cli, evidence):
    shard = "model-00001-of-00002.safetensors"
    tc.save(shard, {"l.weight": E4M3})
    cli.output("convert", shard, OUT, "--to", "bf16")
    if evidence == "config":
        Path("config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    else:
        weight_map = {"l.weight": shard, "l.weight_scale_inv": shard.replace("1", "2")}
        Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert "fp8)" in cli.refusal("convert", shard, OUT, "--to", "bf16").lower()


def test_learned_scales_are_not_taken_for_a_layout(cli):
    learned = {"l.weight": normal(8, 64), "l.scale": normal(8), "l.index": WORDS}
    tc.save(IN, learned | {"m.weight": E4M3, "m.layer_scale": normal(8)})
    assert "2 tensors converted" in cli.output("convert", IN, OUT, "--to", "bf16")
