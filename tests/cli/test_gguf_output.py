"""Converting to GGUF, from GGUF and from a transformers folder."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from oracles.gguf_model import TYPES, Tensor, build, decode, pair, random_tensor, split_keys
from safetensors.numpy import save_file
from tiny_models import TEMPLATE, VOCABULARY, config_of, tokenizer_of, write_json, write_model

import tensorcore as tc
from tensorcore._io.reading import open_file
from tensorcore._models import chunks

pytestmark = pytest.mark.cpu_only

IN, OUT = "in.gguf", "out.gguf"
PAIRS = [
    pair("general.architecture", "s", "unheard_of"),
    pair("general.file_type", "I", 0),
    pair("unheard_of.small", "b", -3),
    pair("unheard_of.wide", "d", 0.1),
    pair("unheard_of.words", "a", ("s", ["a", "\x1b[31m", b"\xff"])),
    pair("unheard_of.none", "a", ("H", [])),
]
SHAPES = {
    "token_embd.weight": (40, 256),
    "position_embd.weight": (8, 256),
    "blk.0.attn_norm.weight": (256,),
    "blk.0.ffn_gate_inp.weight": (4, 256),
    "blk.0.ssm_conv1d.weight": (32, 256),
    "blk.0.attn_q.weight": (8, 256),
    "blk.0.ffn_up_exps.weight": (2, 4, 512),
    "blk.0.attn_k.weight": (8, 96),
    "blk.0.attn_v.weight": (8, 40),
}


def normal(*shape):
    return 0.02 * np.random.default_rng(shape).standard_normal(shape, np.float32)


TENSORS = [Tensor(name, 0, shape, normal(*shape).tobytes()) for name, shape in SHAPES.items()]


def stored(path):
    return {tensor.name: tensor for tensor in open_file(Path(path)).tensors}


def values_in(path, name):
    """By a decoder that shares no code with the library."""
    tensor = stored(path)[name]
    return decode(tensor.format, bytes(tensor.verbatim.array.data)).reshape(tensor.shape)


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("name", "fallback", "label"),
    [("q4_k", "q5_0", 14), ("q5_k", "q5_1", 16), ("q3_k", "q4_0", 11), ("iq4_xs", "iq4_nl", 30)],
)
def test_any_architecture_takes_a_type_or_its_fallback(cli, name, fallback, label):
    Path(IN).write_bytes(build(TENSORS, PAIRS))
    out = words(cli.output("convert", IN, OUT, "--to", name))
    formats = ["q8_0", *["float32"] * 4, name, name, fallback, "float16"]
    assert [(t.name, t.format) for t in stored(OUT).values()] == [
        *zip(SHAPES, formats, strict=True)
    ]
    assert f"Rows of 96 do not divide into {name}'s blocks, so it falls back to {fallback}" in out
    assert "falls back to float16 in 1 tensor" in out and "llama.cpp" in out[-90:]
    expected = tc.quantize(normal(2, 4, 512), name).dequantize().tolist()
    assert values_in(OUT, "blk.0.ffn_up_exps.weight").tolist() == expected
    contents = Path(OUT).read_bytes()
    assert b"".join(PAIRS[2:]) in contents
    assert pair("general.file_type", "I", label) in contents
    assert pair("general.quantization_version", "I", 2) in contents


def test_a_tensor_scale_is_written_only_where_llama_cpp_applies_it(cli):
    for kind, has_scales in (("llama", True), ("qwen2", False)):
        write_model(kind, kind)
        out = words(cli.output("convert", kind, OUT, "--to", "nvfp4"))
        assert ("blk.0.ffn_up.scale" in open_file(Path(OUT)).entries) == has_scales
        assert ("may ignore nvfp4's tensor scale" in out) != has_scales
    cli.output("convert", "qwen2", "small", "--to", "nvfp4")
    assert "exactly" in cli.refusal("convert", "small", OUT)


def test_with_no_format_every_byte_is_copied(cli):
    tensors = [random_tensor(kind, (2, 256), f"blk.0.{kind}.weight") for kind in TYPES]
    pairs = [*PAIRS, pair("general.quantization_version", "I", 2)]
    Path(IN).write_bytes(build(tensors, pairs))
    cli.output("convert", IN, OUT)
    assert Path(OUT).read_bytes() == Path(IN).read_bytes()


def test_splits_become_one_file(cli):
    first, count = "m-00001-of-00002.gguf", len(TENSORS)
    Path(first).write_bytes(build(TENSORS[:3], PAIRS + split_keys(0, 2, count)))
    Path(first.replace("1", "2")).write_bytes(build(TENSORS[3:], split_keys(1, 2, count)))
    cli.output("convert", first, OUT)
    assert Path(OUT).read_bytes() == build(TENSORS, PAIRS)
    assert "one whole GGUF file" in cli.refusal("convert", OUT, first)


def test_gguf_comes_back_from_safetensors_unchanged(cli):
    Path(IN).write_bytes(build(TENSORS, PAIRS))
    cli.output("convert", IN, IN, "--to", "q4_k", "--overwrite")
    assert "transformers cannot" in words(cli.output("convert", IN, "between.safetensors"))
    cli.output("convert", "between.safetensors", OUT)
    before, after = (
        {n: bytes(t.verbatim.array.data) for n, t in stored(p).items()} for p in (IN, OUT)
    )
    assert before == after and tc.load_metadata(IN) == tc.load_metadata(OUT)


@pytest.mark.parametrize("chunk", [256, 1 << 18])
@pytest.mark.parametrize("source", ["float32", "q8_0", "q6_k"])
def test_compare_scores_what_convert_writes(cli, monkeypatch, source, chunk):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", chunk)
    Path(IN).write_bytes(build(TENSORS, PAIRS))
    cli.output("convert", IN, IN, "--to", source, "--overwrite")
    rows = cli.compare(IN, "--formats", "q4_k,nf4", "--per-tensor")["formats"]
    assert [row["layout"] for row in rows.values()] == ["gguf", "tensorcore"]
    cli.output("convert", IN, OUT, "--to", "q4_k")
    assert rows["q4_k"]["bytes"] == sum(tensor.nbytes for tensor in stored(OUT).values())
    for row in rows["q4_k"]["tensors"]:
        before, after = (np.asarray(tc.load(p)[row["name"]], "f8") for p in (IN, OUT))
        error = np.linalg.norm(after - before) / np.linalg.norm(before)
        assert row["relative_error"] == pytest.approx(error) and error < 0.08


def test_by_default_a_gguf_file_is_compared_in_its_own_types(cli):
    Path(IN).write_bytes(build(TENSORS, PAIRS))
    names = cli.compare(IN)["formats"].keys()
    assert {"q8_0", "q4_k", "iq4_xs", "float16"} <= names and not {"nf4", "int4"} & names


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--to nf4", "llama.cpp runs no nf4"),
        ("--to Q4_K_M", "mix of formats. Say q4_k;"),
        ("--to UD-Q5_K_XL", "mix of formats. Say q5_k;"),
        ("--to MXFP4_MOE", "mix of formats. Say mxfp4;"),
        ("--to IQ2_XXS", "only llama-quantize makes them"),
        ("--to Q4K", "say q4_k"),
        ("--to q8_0 --all", "drop --all"),
        ("--to q8_0 --set *norm*=f16", "cannot run 'blk.0.attn_norm.weight'"),
        ("--layout compressed-tensors --to int8:row", "for a transformers model"),
        ("--layout mlx", "layout is one of"),
    ],
)
def test_what_llama_cpp_could_not_run_is_refused(cli, options, cause):
    Path(IN).write_bytes(build(TENSORS, PAIRS))
    assert cause in cli.refusal("convert", IN, OUT, *options.split())
    assert os.listdir() == [IN]


def test_a_file_that_is_no_model_takes_any_type_by_name(cli):
    Path(IN).write_bytes(build([TENSORS[5]._replace(name="vectors")]))
    assert "llama.cpp cannot" in words(cli.output("convert", IN, OUT, "--set", "*=q4_k"))
    assert stored(OUT)["vectors"].format == "q4_k"


def test_a_failure_half_way_leaves_the_old_file(cli):
    infinite = Tensor("blk.1.attn_q.weight", 0, (2, 32), np.full(64, 1e30, "f4").tobytes())
    Path(IN).write_bytes(build([*TENSORS, infinite], PAIRS))
    Path(OUT).write_text("old")
    assert "blk.1.attn_q.weight" in cli.refusal("convert", IN, OUT, "--to", "q8_0")
    assert "is the input" in cli.refusal("convert", IN, IN, "--to", "q8_0")
    assert (Path(OUT).read_text(), sorted(os.listdir())) == ("old", [IN, OUT])


def test_names_stay_text(cli):
    Path(IN).write_bytes(build([TENSORS[5]._replace(name="\x1b]0;[red].weight")], PAIRS))
    out = cli.output("convert", IN, OUT, "--to", "q8_0") + cli.output("compare", IN, "--per-tensor")
    assert "\x1b" not in out and r"\x1b]0;[red].weight" in out


def test_a_folder_gets_the_names_and_keys_of_the_gguf_package(cli):
    gguf = pytest.importorskip("gguf")
    weights = write_model("model", "qwen3")
    write_json("model/generation_config.json", {"eos_token_id": [270, 268]})
    cli.output("convert", "model", OUT, "--to", "q8_0", "--keep", "lm_head.weight")
    reader, names = gguf.GGUFReader(OUT), gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
    kinds = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    assert kinds == {
        names.get_name(name, [".weight"]): "F32" if x.ndim == 1 or "head" in name else "Q8_0"
        for name, x in weights.items()
    }
    keys = gguf.Keys.Tokenizer
    found = {key: field.contents() for key, field in reader.fields.items()}
    assert found[keys.CHAT_TEMPLATE] == TEMPLATE
    assert (found[keys.EOS_ID], found[keys.EOT_ID], found[keys.ADD_BOS]) == (270, 268, False)
    assert found[keys.TOKEN_TYPE][267:273] == [1, 3, 3, 3, 4, 5]
    assert len(found[keys.LIST]) == VOCABULARY


def test_a_chat_template_in_its_own_file_comes_first(cli):
    write_model("model")
    Path("model/chat_template.jinja").write_text("plain")
    Path("model/additional_chat_templates").mkdir()
    Path("model/additional_chat_templates/tool-use.jinja").write_text("tools")
    cli.output("convert", "model", OUT)
    found = {k: v for k, v in tc.load_metadata(OUT).items() if k.startswith("tokenizer.chat")}
    assert list(found.values()) == ["plain", ["tool_use"], "tools"]


@pytest.mark.parametrize(
    ("scheme", "kind"),
    [
        ("int4:64:f16", "q4_0"),
        ("uint4:32:f16:zero_point", "q5_0"),
        ("int8:row:f16", "q8_0"),
        ("mxfp4", "mxfp4"),
        ("nvfp4", "nvfp4"),
        ("iq4_nl", "iq4_nl"),
    ],
)
def test_codes_and_scales_move_to_the_type_that_holds_them(cli, scheme, kind):
    write_model("model")
    cli.output("convert", "model", "small", "--to", scheme)
    cli.output("convert", "small", "plain", "--to", "float32")
    cli.output("convert", "plain", IN)
    cli.output("convert", "small", OUT)
    assert stored(OUT)["blk.1.attn_q.weight"].format == kind
    for name, expected in tc.load(IN).items():
        assert tc.all(tc.load(OUT)[name] == expected), name


def test_values_that_no_type_holds_are_not_rounded_unasked(cli):
    write_model("model")
    cli.output("convert", "model", "small", "--to", "nf4")
    assert "exactly; give it a format" in cli.refusal("convert", "small", OUT)
    cli.output("convert", "small", OUT, "--to", "q8_0")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma"}, "'gemma', not one of llama, qwen2, qwen3, gpt2"),
        ({"model_type": "qwen2"}, "lacks layers.0.self_attn.q_proj.bias"),
        ({"num_hidden_layers": 2**31 - 1}, "lacks layers.2."),
        ({"num_hidden_layers": 1}, "no place for model.layers.1."),
        ({"vocab_size": 2**31 - 1}, "but config.json implies"),
        ({"hidden_size": "64"}, "hidden_size must be a positive whole number"),
        ({"head_dim": 2**31 - 2}, "do not make a model"),
        ({"hidden_act": "relu"}, "does not run llama with hidden_act 'relu'"),
        ({"rope_scaling": {"rope_type": "dynamic"}}, "'dynamic', not linear"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "YaRN with beta_fast"),
    ],
)
def test_other_models_are_sent_to_llama_cpps_converter(cli, changes, cause):
    write_model("model")
    write_json("model/config.json", config_of("llama") | changes)
    message = cli.refusal("convert", "model", OUT, "--to", "q8_0")
    assert cause in message and "convert_hf_to_gguf.py" in message
    assert os.listdir() == ["model"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pre_tokenizer": {"type": "Metaspace"}}, "not a byte-level BPE"),
        ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "pre-tokenizer"),
        ({"normalizer": {"type": "Lowercase"}}, "normalizer"),
        ({"added_tokens": [{"id": VOCABULARY, "content": "x"}]}, "not among the embedding's"),
        ({"model": []}, "damaged"),
    ],
)
def test_a_tokenizer_that_llama_cpp_would_not_follow_is_refused(cli, changes, cause):
    write_model("model")
    write_json("model/tokenizer.json", tokenizer_of("llama") | changes)
    assert cause in cli.refusal("convert", "model", OUT)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_tied_head_is_left_out_only_if_it_is_the_embedding(cli, factor):
    weights = write_model("model", tie_word_embeddings=True)
    weights["lm_head.weight"] = factor * weights["model.embed_tokens.weight"]
    save_file(weights, "model/model.safetensors")
    report = json.loads(cli.output("convert", "model", OUT, "--json"))
    assert ("output.weight" in [row["name"] for row in report["tensors"]]) == (factor == 2)


@pytest.mark.parametrize("option", [("--to", "{}"), ("--set", "*attn_q*={}")])
@pytest.mark.parametrize("name", ["mxfp4", "nvfp4"])
def test_fp4_scales_are_searched_and_then_kept(cli, name, option):
    weight, key = normal(8, 256), "blk.0.attn_q.weight"
    tc.save(IN, {key: weight}, {"general.architecture": "llama"})
    option = [word.format(name.upper()) for word in option]
    assert f"1 tensor converted to {name}:" in cli.output("convert", IN, OUT, *option)
    searched = tc.quantize(weight, f"{name}:search")
    assert tc.all(tc.load(OUT)[key] == searched)
    error = np.linalg.norm(searched - weight) / np.linalg.norm(weight)
    scored = cli.compare(IN, "--formats", name)["formats"][name]
    assert scored["relative_error"] == pytest.approx(error, rel=1e-5)
    assert f"already {name}" in cli.output("convert", OUT, "again.gguf", *option)
    assert Path("again.gguf").read_bytes() == Path(OUT).read_bytes()
