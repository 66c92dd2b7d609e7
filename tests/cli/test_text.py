"""`compare --text` and `convert --bits`, against transformers run on the converted weights."""

import itertools
import json
import logging
import os
import re
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_models import VOCABULARY, write_model

import tensorcore as tc
from tensorcore._cli import plot
from tensorcore._models.budget.globs import as_globs
from tensorcore._models.budget.knapsack import Option, choose
from tensorcore._models.budget.mix import SAMPLE_TEXT
from tensorcore._models.patterns import matching

pytestmark = pytest.mark.cpu_only

TEXT = SAMPLE_TEXT.read_text("utf-8")


@pytest.fixture
def transformers():
    pytest.importorskip("accelerate")
    module = pytest.importorskip("transformers")
    module.utils.logging.disable_progress_bar()
    # It and the packages that it imports log warnings to stderr, which the tests expect empty.
    logging.disable(logging.WARNING)
    yield module
    logging.disable(logging.NOTSET)


@pytest.fixture
def texts(cli):
    Path("a.txt").write_text(TEXT[:200])
    Path("b.txt").write_text(TEXT[600:800])


def log_probabilities(transformers, folder, text):
    """Of every next token, and the tokens that do come next."""
    import torch
    from tokenizers import Tokenizer

    ids = torch.tensor(
        [Tokenizer.from_file("model/tokenizer.json").encode(Path(text).read_text()).ids]
    )
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return network(ids).logits[0, :-1].double().log_softmax(-1).numpy(), ids[0, 1:].numpy()


def quality_of(transformers, converted, text):
    tc.convert(converted, "restored", "float32")
    (p, following), (q, _) = (
        log_probabilities(transformers, f, text) for f in ("model", "restored")
    )
    return {
        "kl": (np.exp(p) * (p - q)).sum(1).mean(),
        "perplexity": np.exp(-q[np.arange(len(q)), following].mean()),
        "top1": (p.argmax(1) == q.argmax(1)).mean(),
    }


def write_other(transformers, kind, **fields):
    import torch

    write_model("model", "qwen2")
    sizes = dict(vocab_size=288, hidden_size=64, num_hidden_layers=2, num_attention_heads=2)
    config = transformers.AutoConfig.for_model(kind, **sizes, initializer_range=0.2, **fields)
    config.bos_token_id = config.eos_token_id = None
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained("model")


@pytest.mark.parametrize("kind", ["llama", "tied", "gpt2", "gemma2"])
def test_the_figures_are_those_of_the_converted_model(cli, transformers, texts, kind):
    if kind in ("llama", "tied"):
        write_model("model", tie_word_embeddings=kind == "tied")
    else:
        capped = dict(intermediate_size=96, num_key_value_heads=2, final_logit_softcapping=2.0)
        write_other(transformers, kind, **(capped if kind == "gemma2" else {}))
    report = cli.compare("model", "--text", "a.txt", "--formats", "f32,iq4_nl")
    exact, row = report["formats"].values()
    assert (exact["kl"], exact["top1"], exact["perplexity"]) == (0, 1, report["text"]["perplexity"])
    tc.convert("model", "small", "iq4_nl")
    expected = quality_of(transformers, "small", "a.txt")
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)


MIXTURES = {
    "mixtral": dict(num_local_experts=3),
    "olmoe": dict(num_experts=3),
    "qwen2_moe": dict(num_experts=3, moe_intermediate_size=32, shared_expert_intermediate_size=32),
    "qwen3_moe": dict(num_experts=3, moe_intermediate_size=32),
    "glm4_moe": dict(n_routed_experts=4, moe_intermediate_size=32),
    "deepseek_v3": dict(
        n_routed_experts=4,
        moe_intermediate_size=32,
        first_k_dense_replace=1,
        n_group=1,
        topk_group=1,
        q_lora_rank=32,
        kv_lora_rank=32,
    ),
}
SMALL = dict(intermediate_size=64, num_key_value_heads=2, num_experts_per_tok=2)


@pytest.mark.parametrize("kind", MIXTURES)
def test_experts_compute_as_in_transformers(cli, transformers, texts, kind):
    write_other(transformers, kind, **SMALL, **MIXTURES[kind])
    (row,) = tc.compare("model", "q4_0", text="a.txt")["formats"]
    tc.convert("model", "small", "q4_0")
    expected = quality_of(transformers, "small", "a.txt")
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_bits_takes_a_mixture_and_an_unknown_one_is_refused(cli, transformers, texts):
    write_other(transformers, "mixtral", **SMALL, **MIXTURES["mixtral"])
    assert tc.convert("model", "out", bits=5, text="a.txt")["mix"]["tokens"] > 100
    write_other(transformers, "phimoe", **SMALL, num_local_experts=3)
    assert "mixtures of experts" in cli.refusal("compare", "model", "--text", "a.txt")


def test_blocks_that_give_tuples_run_on_every_sequence(cli, transformers):
    import torch

    from tensorcore._models.folders import open_model
    from tensorcore._models.runner import Runner

    write_other(transformers, "bloom")
    runner, tokens = Runner(open_model(Path("model"))), torch.arange(20, 35).reshape(3, 5)
    hidden = runner.embed(tokens)
    for number, block in enumerate(runner.blocks):
        with runner.loaded(block):
            hidden = runner.run_block(number, hidden)
    expected = transformers.AutoModel.from_pretrained("model")(tokens)[0]
    torch.testing.assert_close(runner.head_input(tokens, hidden), expected)


def test_a_model_that_would_be_run_wrongly_is_refused(cli, transformers, texts):
    """Each block of Gemma 4 also takes an embedding of its own."""
    if "gemma4_text" not in transformers.CONFIG_MAPPING:
        pytest.skip("this transformers has no Gemma 4")
    own = dict(vocab_size_per_layer_input=288, hidden_size_per_layer_input=32, global_head_dim=32)
    write_other(
        transformers, "gemma4_text", num_key_value_heads=2, intermediate_size=96, head_dim=32, **own
    )
    assert "one block at a time" in cli.refusal("compare", "model", "--text", "a.txt")


def test_a_config_that_fails_only_when_run_is_refused(cli, transformers, texts):
    write_model("model", num_key_value_heads=3)
    assert "does not run" in cli.refusal("compare", "model", "--text", "a.txt")


def test_no_config_within_a_config_names_code(transformers):
    from tensorcore._models.runner import _without_code

    inner = {"attn_implementation": "some/kernel", "auto_map": {}, "hidden_size": 8}
    assert _without_code({"text_config": inner}) == {"text_config": {"hidden_size": 8}}


def test_measuring_sensitivity_names_no_temporary_file(cli, transformers, texts, monkeypatch):
    """So none is left if the process is killed."""
    from tensorcore._models.evaluation.sensitivity import Probe
    from tensorcore._models.folders import open_model
    from tensorcore._models.runner import Runner

    write_model("model")
    probe, listings = Probe(Runner(open_model(Path("model"))), [], "a.txt"), []
    (folder := Path("temporary").absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    probe.measure(lambda _: listings.append(list(folder.iterdir())))
    assert listings == [[]] * 4


@pytest.mark.parametrize("command", ["compare model --text a.txt", "convert model out --bits 5"])
def test_a_nan_is_refused_by_name(cli, transformers, texts, command):
    weights, name = write_model("model"), "model.layers.1.mlp.up_proj.weight"
    weights[name][0, 0] = np.nan
    save_file(weights, "model/model.safetensors")
    assert f"'{name}' holds NaN" in cli.refusal(*command.split())


def test_a_pipe_is_not_read_twice(cli):
    write_model("model")
    os.mkfifo("pipe")
    assert "is a pipe" in cli.refusal("convert", "model", "out", "--bits", 5, "--calibrate", "pipe")


def test_gguf_is_scored_with_its_fallbacks(cli, transformers, texts):
    write_model("model")
    (row,) = tc.compare("model", "q4_k", text="a.txt", layout="gguf")["formats"]
    formats = {"*": "q5_0", "*.down_proj.*": "q4_k", "*embed*": "q8_0", "lm_head.*": "q8_0"}
    tc.convert("model", "small", set=formats)
    assert row["kl"] == pytest.approx(quality_of(transformers, "small", "a.txt")["kl"], rel=1e-3)


def test_the_table_and_the_plot(cli, transformers, texts, monkeypatch):
    figures, figure_of = [], plot.figure_of
    monkeypatch.setattr(plot, "figure_of", lambda *a: figures.append(figure_of(*a)) or figures[0])
    write_model("model")
    options = (
        "model",
        "--formats",
        "q4_0,q8_0,mxfp4,int5:8:f32",
        "--text",
        "a.txt",
        "--tokens",
        99,
    )
    out = cli.output("compare", *options, "--plot", "kl.png")
    ranked = re.findall(r"^([* ]) (\S+) .*%$", out, re.MULTILINE)
    assert ranked == [("*", "q8_0"), (" ", "int5:8:f32"), ("*", "q4_0"), ("*", "mxfp4")]
    assert "98 tokens" in " ".join(out.split()) and "weights alone" not in out
    assert max(map(len, out.splitlines())) <= 80
    points = {tuple(point) for line in figures[0].axes[0].lines for point in line.get_xydata()}
    assert points == {(r["bytes"], r["kl"]) for r in cli.compare(*options)["formats"].values()}
    assert "weights alone" in cli.output("compare", *options[:3])


def test_a_format_that_overflows_has_no_figures(cli, transformers, texts):
    weights = write_model("model")
    weights["model.layers.0.mlp.up_proj.weight"][0, 0] = 1e6
    save_file(weights, "model/model.safetensors")
    row = cli.compare("model", "--text", "a.txt", "--formats", "f16")["formats"]["float16"]
    assert (row["kl"], row["perplexity"], row["top1"], row["unbeaten"]) == (None, None, 0, False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("compare --text a.txt", "for a language model"),
        ("compare model --text none.txt", "none.txt: No such file"),
        ("compare model --tokens 9", "goes with --text"),
        ("compare model --text a.txt --tokens 1", "at least 2"),
        ("convert model out --bits 4 --to q4_0", "takes the place of --to"),
        ("convert model out --bits nan", "such as 4.5"),
        ("convert model out --bits 4 --all", "drop --all"),
        ("convert model out --to q4_0 --text a.txt", "goes with --bits"),
        ("convert model out --bits 4 --keep *_proj.*", "no weight"),
        ("convert model out.gguf --bits 1", "the least is"),
    ],
)
def test_refusals(cli, texts, arguments, words):
    write_model("model")
    assert words in cli.refusal(*arguments.split())
    assert not list(Path().glob("out*"))


def test_sensitivity_predicts_each_tensors_kl(cli, transformers, texts):
    from tensorcore._models.budget.costs import costs_of
    from tensorcore._models.evaluation.sensitivity import Probe
    from tensorcore._models.folders import open_model
    from tensorcore._models.roles import classify
    from tensorcore._models.runner import Runner
    from tensorcore._models.targets import parse_target

    write_other(transformers, "gpt2")
    model = open_model(Path("model"))
    tensors = [t for t in classify(model) if len(t.shape) == 2 and ".h.1." not in t.name]
    found = Probe(Runner(model), tensors, "a.txt").measure(lambda _: None)
    for tensor in tensors:
        (cost,) = costs_of(tensor, [parse_target("q8_0")], found[tensor.name])
        (row,) = tc.compare("model", "q8_0", text="a.txt", tensor=tensor.name)["formats"]
        assert 0.6 < cost / row["kl"] < 1.6, tensor.name


@pytest.mark.parametrize(
    ("out", "layout", "single"),
    [
        ("out", "tensorcore", "iq4_nl"),
        ("out.gguf", "gguf", "iq4_nl"),
        ("out", "compressed-tensors", "int4:32:bf16"),
    ],
)
def test_bits_fits_and_its_lines_repeat_it(cli, transformers, texts, out, layout, single):
    write_model("model")
    common = ("--layout", layout, "--keep", "*.0.self_attn.q_proj.*", "--set", "*.1.*.k_proj.*=f32")
    printed = cli.output("convert", "model", out, "--bits", 4.5, "--text", "a.txt", *common)
    lines = re.findall(r"^  (--set .*)", printed, re.MULTILINE)
    command = ("convert", "model", f"again-{out}", *shlex.split(" ".join(lines)), *common, "--json")
    again = json.loads(cli.output(*command))
    (file,) = again["files"]
    assert Path(file).read_bytes() == Path(file.replace("again-", "")).read_bytes()
    formats = [row["format"] for row in again["tensors"]]
    assert len(set(formats)) > 3
    limit = cli.compare("model", "--formats", single, *common)["formats"][single]["bytes"]
    assert 0.98 * limit < sum(row["bytes"] for row in again["tensors"]) <= limit


def test_bits_go_where_they_matter(cli, transformers, texts):
    weights = write_model("model")
    for name in ("mlp.down_proj", "self_attn.o_proj"):
        weights[f"model.layers.1.{name}.weight"] /= 30
    save_file(weights, "model/model.safetensors")
    assert tc.convert("model", "mixed", bits=4.5)["mix"]["tokens"] > 1000
    rows = tc.compare("model", "iq4_nl,q4_0,q4_k,nvfp4", text="b.txt")["formats"]
    assert quality_of(transformers, "mixed", "b.txt")["kl"] < 0.5 * min(r["kl"] for r in rows)


def test_bits_goes_with_calibration(cli, transformers, texts):
    write_model("model")
    report = tc.convert("model", "out.gguf", bits=5, calibrate="a.txt")
    assert report["mix"]["text"] == "a.txt" and report["calibrated"] >= 14


def write_model_with_a_huge_head_input(transformers):
    """As in GPT-2, where a few of the head's inputs are hundreds of times the rest."""
    import torch

    sizes = dict(vocab_size=VOCABULARY, n_embd=512, n_inner=256, n_layer=1, n_head=4)
    write_model("model")
    torch.manual_seed(0)
    network = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    network.transformer.ln_f.bias.data[5] = 100
    network.transformer.wte.weight.data[:, 5] = 0.01
    network.save_pretrained("model")


def test_sensitivity_foresees_feedback_and_the_rounding_of_inputs(cli, transformers, texts):
    from tensorcore._models.evaluation.sensitivity import Probe
    from tensorcore._models.folders import open_model
    from tensorcore._models.roles import classify
    from tensorcore._models.runner import Runner

    write_model_with_a_huge_head_input(transformers)
    model = open_model(Path("model"))
    tensors = [tensor for tensor in classify(model) if len(tensor.shape) == 2]
    plain, fitted = (
        Probe(Runner(model), tensors, "a.txt", is_calibrated).measure(lambda _: None)
        for is_calibrated in (False, True)
    )
    shares = {name: fitted[name].columns.sum() / plain[name].columns.sum() for name in plain}
    assert shares.pop("transformer.wpe.weight") == pytest.approx(1)
    assert shares.pop("transformer.wte.weight") < 0.1
    assert all(0.01 < share < 1 for share in shares.values())
    assert [name for name in plain if plain[name].coarse_inputs] == ["transformer.wte.weight"]


def test_gguf_avoids_super_blocks_for_a_head_whose_inputs_they_coarsen(cli, monkeypatch):
    from tensorcore._models.budget import mix
    from tensorcore._models.evaluation.results import Sensitivity

    def head_format(coarse_inputs):
        def measure(source, items, *_):
            ones = {i.tensor.name: (i.tensor, *map(np.ones, i.tensor.shape)) for i in items}
            found = {name: (t, Sensitivity(r, c)) for name, (t, r, c) in ones.items()}
            tensor, head = found["output.weight"]
            return found | {
                "output.weight": (tensor, head._replace(coarse_inputs=coarse_inputs))
            }, 1

        monkeypatch.setattr(mix, "_measure", measure)
        tc.convert("model", out := f"{coarse_inputs}.gguf", bits=4.5)
        return tc.load(out)["output.weight"].scheme

    write_model("model", hidden_size=256, num_hidden_layers=1)
    assert head_format(0).super_block and not head_format(1e9).super_block


def test_bits_without_a_model_goes_by_the_weights(cli):
    rng = np.random.default_rng(0)
    names = ("token_embd.weight", "blk.0.ffn_up.weight", "blk.1.ffn_up.weight")
    weights = {name: rng.standard_normal((16, 256), np.float32) for name in names}
    weights["blk.1.ffn_up.weight"][:] = 0
    tc.save("in.gguf", weights)
    out = cli.output("convert", "in.gguf", "out.gguf", "--bits", 4.6)
    assert "weights alone" in " ".join(out.split())
    assert [str(q.scheme) for q in tc.load("out.gguf").values()] == ["q8_0", "q6_k", "q2_k"]
    least = cli.refusal("convert", "in.gguf", "out.gguf", "--bits", 2).split()[-1]
    assert least == "2.63"
    cli.output("convert", "in.gguf", "out.gguf", "--bits", least)


def test_the_choice_is_near_the_best():
    rng = np.random.default_rng(0)
    for _ in range(10):
        items = [
            [Option(size * bits, weight / 4**bits) for bits in (3, 4, 6)]
            for size, weight in zip([30, 1, 2, 1, 3, 2, 1], rng.lognormal(size=7), strict=True)
        ]
        room = rng.uniform(120, 240)
        chosen = [options[pick] for options, pick in zip(items, choose(items, room), strict=True)]
        totals = [np.sum(each, 0) for each in itertools.product(*items)]
        nbytes, cost = np.sum(chosen, 0)
        assert nbytes <= room and cost <= 1.25 * min(c for n, c in totals if n <= room)


def test_globs_reach_only_their_tensors():
    rng = np.random.default_rng(0)
    names = [f"h.{n}.{leaf}" for n in range(25) for leaf in ("w", "x.w", "a[0]*", "e.1.w")] + ["*"]
    formats = {name: str(rng.integers(3)) for name in names if name != "h.7.x.w"}
    pairs = as_globs(formats, lambda globs: matching(names, globs))
    assert {name: format for glob, format in pairs for name in matching(names, [glob])} == formats
    assert len(pairs) < len(formats) / 2
