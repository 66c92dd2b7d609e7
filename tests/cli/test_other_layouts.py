"""Converting from another tool's quantized folder, and to compressed-tensors."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from oracles.checkpoint_samples import SAMPLES
from safetensors.numpy import load_file, save_file
from tiny_models import config_of, write_json, write_model

import tensorcore as tc
from tensorcore._models.compressed_tensors.conversion import CHECKED

pytestmark = pytest.mark.cpu_only

COMPRESSED = ("--layout", "compressed-tensors")
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False}


def gptq_layer(module, outputs, inputs, is_shuffled=False):
    """The entries of random codes, and their values as (inputs, outputs)."""
    rng = np.random.default_rng(list(module.encode()))
    codes = rng.integers(0, 16, (inputs, outputs), np.uint32)
    scales = rng.uniform(0.01, 0.02, (inputs // 32, outputs)).astype(np.float16)
    groups = np.arange(inputs, dtype=np.int32) // 32
    groups = rng.permutation(groups) if is_shuffled else groups
    entries = {
        "qweight": sum(codes[at::8] << 4 * at for at in range(8)).view(np.int32),
        "qzeros": np.full((inputs // 32, outputs // 8), 0x77777777, np.int32),
        "scales": scales,
        "g_idx": groups,
    }
    values = (codes.astype(np.float32) - 8) * scales[groups]
    return {f"{module}.{ending}": entry for ending, entry in entries.items()}, values


def write_gptq(is_shuffled=False):
    """A Llama in two shards, with every layer's scales in the second. Returns its weights."""
    weights, entries = write_model("gptq"), {}
    for name, weight in weights.items():
        if name.endswith("proj.weight"):
            layer, values = gptq_layer(name.removesuffix(".weight"), *weight.shape, is_shuffled)
            entries, weights[name] = entries | layer, values.T
        else:
            entries[name] = weight
    os.remove("gptq/model.safetensors")
    homes = {n: f"model-0000{1 + n.endswith(('scales', 'head.weight'))}-of-00002" for n in entries}
    homes = {name: f"{home}.safetensors" for name, home in homes.items()}
    for home in set(homes.values()):
        save_file({n: x for n, x in entries.items() if homes[n] == home}, f"gptq/{home}")
    settings = GPTQ | {"desc_act": is_shuffled}
    write_json("gptq/model.safetensors.index.json", {"weight_map": homes})
    write_json("gptq/config.json", config_of("llama", quantization_config=settings))
    write_json("gptq/quantize_config.json", settings)
    return weights


def assert_holds(path, weights):
    loaded = tc.load_weights(path)
    assert loaded.keys() == weights.keys()
    for name, weight in weights.items():
        np.testing.assert_array_equal(np.asarray(loaded[name]), weight, name)


def config_in(folder):
    return json.loads(Path(folder, "config.json").read_text())


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("options", [(), ("--to", "float32")])
def test_a_quantized_folder_keeps_its_values_and_loses_its_settings(cli, options, is_shuffled):
    weights = write_gptq(is_shuffled)
    assert (
        "So can transformers" in " ".join(cli.output("convert", "gptq", "out", *options).split())
    ) == bool(options)
    assert_holds("out", weights)
    assert config_in("out") == config_of("llama") and "quantize_config.json" not in os.listdir(
        "out"
    )


def test_gptq_moves_to_compressed_tensors_and_on_to_gguf_with_no_loss(cli):
    weights = write_gptq()
    cli.output("convert", "gptq", "packed", *COMPRESSED)
    assert_holds("packed", weights)
    cli.output("convert", "gptq", "plain.gguf", "--to", "float32")
    report = tc.convert("packed", "out.gguf")
    assert {row["format"] for row in report["tensors"]} == {"q4_0", "float32"}
    assert_holds("out.gguf", {name: np.asarray(x) for name, x in tc.load("plain.gguf").items()})


@pytest.mark.parametrize("name", SAMPLES)
def test_every_layout_that_is_read_converts_with_no_loss(cli, name):
    os.mkdir("in")
    SAMPLES[name]().save(Path("in"))
    cli.output("convert", "in", "own")
    cli.output("convert", "own", "plain", "--to", "float32")
    weights = {key: np.asarray(weight) for key, weight in tc.load_weights("in").items()}
    # gpt-oss keeps its experts as (in, out) once they are floats.
    assert_holds("plain", {key: x.mT if "gpt-oss" in name else x for key, x in weights.items()})


def test_transformers_is_not_promised_a_model_from_mlx(cli):
    sample = SAMPLES["MLX experts"]()
    os.mkdir("in")
    sample._replace(config=sample.config | {"model_type": "qwen3_moe"}).save(Path("in"))
    assert "transformers" not in tc.convert("in", "out", "bfloat16")["readers"]


def test_compare_scores_the_values_and_not_the_codes(cli):
    write_gptq()
    rows = cli.compare("gptq", "--formats", "q4_0,mxfp4")["formats"]
    assert rows["q4_0"]["converted"] == 14 and rows["q4_0"]["relative_error"] == 0
    assert 0.05 < rows["mxfp4"]["relative_error"] < 0.2


def test_shuffled_columns_need_a_format_to_leave_their_layout(cli):
    write_gptq(is_shuffled=True)
    for output in (("out.gguf",), ("out", *COMPRESSED)):
        assert "give it a format with --to" in cli.refusal("convert", "gptq", *output)
        assert (
            0
            < json.loads(cli.output("convert", "gptq", *output, "--to", "q8_0", "--json"))[
                "max_error"
            ]
            < 0.01
        )


def test_conv1d_gets_its_own_shape_back(cli):
    entries, values = gptq_layer("h.0.mlp.c_fc", 256, 64)
    os.mkdir("gptq")
    save_file(entries, "gptq/model.safetensors")
    write_json("gptq/config.json", {"model_type": "gpt2", "quantization_config": GPTQ})
    cli.output("convert", "gptq", "out", "--to", "float32")
    np.testing.assert_array_equal(load_file("out/model.safetensors")["h.0.mlp.c_fc.weight"], values)
    assert "Conv1D" in cli.refusal("convert", "out", "packed", *COMPRESSED, "--to", "int8:row")
    for paths in (["gptq/model.safetensors"] * 2, ["out", "gptq/model.safetensors"]):
        assert "describes a layout" in cli.refusal("convert", *paths, "--to", "f16", "--overwrite")


def test_settings_that_would_outlive_their_layout_are_refused(cli):
    write_gptq()
    message = cli.refusal("convert", "gptq", "gptq", "--to", "bf16", "--overwrite")
    assert "quantize_config.json describes a layout" in message


@pytest.mark.parametrize("changes", [{"bits": 8}, {"checkpoint_format": "marlin"}])
def test_a_config_that_is_untrue_or_not_read_gets_one_line(cli, changes):
    write_gptq()
    os.remove("gptq/quantize_config.json")
    write_json("gptq/config.json", config_of("llama", quantization_config=GPTQ | changes))
    for output in ("out", "out.gguf"):
        assert "GPTQ" in cli.refusal("convert", "gptq", output, "--to", "q8_0").upper()
    assert os.listdir() == ["gptq"]


def test_only_linear_layers_with_whole_blocks_are_compressed(cli):
    weights = write_model("model")
    out = cli.output("convert", "model", "out", *COMPRESSED, "--to", "int4:128:bf16")
    assert "rows of 64 are not whole blocks" in out and "so can transformers" in " ".join(
        out.split()
    )
    loaded, config = tc.load_weights("out"), config_in("out")["quantization_config"]
    quantized = [name for name in weights if isinstance(loaded[name], tc.QuantizedTensor)]
    assert quantized == [f"model.layers.{n}.mlp.down_proj.weight" for n in (0, 1)]
    assert {"lm_head", "model.layers.0.mlp.up_proj"} <= set(config["ignore"])
    (row,) = cli.compare("model", *COMPRESSED, "--formats", "int4:128:bf16")["formats"].values()
    assert row["converted"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("out --to q4_k", "no offsets"),
        ("out --to nf4", "no codebooks"),
        ("out --to e4m3fn", "float8_e4m3fn:row"),
        ("out --to bf16", "give --to a scheme"),
        ("out", "give --to a scheme"),
        ("out.safetensors --to int8:row", "must be folders"),
        ("out --to int8:row --set *embed*=int8:row", "not a linear layer"),
    ],
)
def test_what_compressed_tensors_cannot_hold_is_refused(cli, arguments, cause):
    write_model("model")
    assert cause in cli.refusal("convert", "model", *arguments.split(), *COMPRESSED)
    assert os.listdir() == ["model"]


@pytest.fixture
def transformers():
    pytest.importorskip("compressed_tensors")
    return pytest.importorskip("transformers")


def distance(transformers, loader, dtype="float32"):
    """Between the outputs of the folder "out", and of its weights as tensorcore decodes them."""
    import torch

    tc.convert("out", "plain", "float32")
    outputs = []
    for folder in ("out", "plain"):
        model = getattr(transformers, loader).from_pretrained(folder, dtype=dtype)
        with torch.no_grad():
            outputs.append(model(torch.arange(5, 17)[None])[0].float())
    return float((outputs[0] - outputs[1]).norm() / outputs[1].norm())


@pytest.mark.parametrize(
    "name",
    [
        *("int4:32:f16", "uint4:64:zero_point", "int8:row", "int3:32", "q6_k", "mxint8"),
        *("e4m3fn:row", "e4m3fn:tensor", "e4m3fn:32x32", "nvfp4", "mxfp4", "mxfp8_e4m3"),
    ],
)
def test_transformers_gives_the_logits_of_our_dequantized_weights(cli, transformers, name):
    write_model("model", "qwen2", tie_word_embeddings=True)
    tc.convert("model", "out", name, layout="compressed-tensors")
    # It expands these to bfloat16.
    dtype, limit = ("bfloat16", 0.02) if "fp" in name else ("float32", 1e-5)
    assert distance(transformers, "AutoModelForCausalLM", dtype) < limit


def test_transformers_loads_a_mix_of_schemes_in_shards(cli, transformers):
    write_gptq()
    mix = {"lm_head*": "int8:row", "*down_proj*": "e4m3fn:row", "*.1.*up_proj*": "int3:16"}
    tc.convert("gptq", "out", layout="compressed-tensors", set=mix)
    assert distance(transformers, "AutoModelForCausalLM") < 1e-5


@pytest.mark.parametrize("loader", ["AutoModel", "AutoModelForCausalLM"])
@pytest.mark.parametrize("prefix", ["", "model."])
def test_transformers_finds_the_layers_with_or_without_a_prefix(cli, transformers, prefix, loader):
    weights = write_model("model", tie_word_embeddings=True)
    renamed = {prefix + name.removeprefix("model."): weight for name, weight in weights.items()}
    save_file(renamed, "model/model.safetensors")
    tc.convert("model", "out", "int4:32", layout="compressed-tensors")
    assert distance(transformers, loader) < 1e-5


@pytest.mark.parametrize("kind", [*CHECKED, "mixtral"])
def test_transformers_is_promised_only_for_the_architectures_checked_here(cli, transformers, kind):
    sizes = {key: size for key, size in config_of(kind).items() if type(size) is int}
    config = transformers.AutoConfig.for_model(kind, **sizes | {"head_dim": 16}, pad_token_id=0)
    loader = "AutoModelForMaskedLM" if kind == "bert" else "AutoModelForCausalLM"
    getattr(transformers, loader).from_config(config).save_pretrained("model")
    report = tc.convert("model", "out", "int4:32", layout="compressed-tensors")
    assert ("unchecked" in report["readers"]) == (kind == "mixtral")
    assert distance(transformers, loader) < 1e-5
