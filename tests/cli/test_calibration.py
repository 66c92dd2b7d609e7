"""`convert --imatrix` and `--calibrate`."""

import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracles import ggml_library
from safetensors.numpy import save_file
from tiny_models import VOCABULARY, config_of, write_json, write_model

import tensorcore as tc
from tensorcore._models.calibration import base

pytestmark = pytest.mark.cpu_only
SENTENCE = "the river ran under ice in winter and then rain came to a town where 12 boats lay"
UP, HF_UP = "blk.1.ffn_up.weight", "model.layers.1.mlp.up_proj.weight"
LINEAR_LAYERS = {"llama": 15, "gpt2": 9, "gemma2": 15, "gpt_neox": 9, "mixtral": 27}
IMPORTANCE = np.exp(2 * np.random.default_rng(0).normal(size=(3, 64))).astype(np.float32)


def prose(count, seed):
    return " ".join(np.random.default_rng(seed).choice(SENTENCE.split(), count))


@pytest.fixture
def weights(cli):
    Path("text").write_text(prose(450, 0))
    return write_model("model")


@pytest.fixture
def transformers():
    pytest.importorskip("accelerate")
    return pytest.importorskip("transformers")


def write_dat(path, entries):
    data = struct.pack("<i", len(entries))
    for name, values in entries.items():
        data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, values.size)
        data += values.tobytes()
    Path(path).write_bytes(data)


def values_of(q):
    return q.dequantize().numpy()


@pytest.mark.parametrize(("out", "name"), [("out.gguf", UP), ("out.safetensors", HF_UP)])
def test_an_imatrix_weights_the_tensors_that_it_names(cli, weights, out, name):
    write_dat("imatrix", {UP: IMPORTANCE[0]})
    report = cli.output("convert", "model", out, "--to", "q4_0", "--imatrix", "imatrix")
    assert "Calibrated 1 tensor with" in report
    assert "Quantized with no data" in report
    expected = tc.quantize(weights[HF_UP], "q4_0", importance=IMPORTANCE[0])
    assert (values_of(tc.load(out)[name]) == values_of(expected)).all()


def test_each_expert_has_its_own_importance(cli):
    name, w = "blk.0.ffn_up_exps.weight", np.random.default_rng(1).normal(size=(3, 8, 64))
    tc.save("in.gguf", {name: w.astype(np.float32)})
    tc.save("imatrix.gguf", {f"{name}.in_sum2": IMPORTANCE})
    tc.convert("in.gguf", "out.gguf", "q4_0", imatrix="imatrix.gguf")
    for found, own, importance in zip(
        values_of(tc.load("out.gguf")[name]), w, IMPORTANCE, strict=True
    ):
        expected = tc.quantize(own.astype(np.float32), "q4_0", importance=importance)
        assert (found == values_of(expected)).all()


@pytest.mark.parametrize("scheme", ["q4_0", "e4m3fn:3x16", "int4:32:permuted", "nvfp4"])
def test_slabs_give_what_the_whole_tensor_would(cli, weights, scheme, monkeypatch):
    monkeypatch.setattr(base, "_SLAB_VALUES", 1)
    monkeypatch.setattr(base, "_SLAB_ROWS", 100)
    write_dat("imatrix", {UP: IMPORTANCE[0]})
    tc.convert("model", "eight", "q8_0")
    tc.convert("eight", "out", scheme, imatrix="imatrix")
    expected = tc.quantize(values_of(tc.load("eight")[HF_UP]), scheme, importance=IMPORTANCE[0])
    assert (values_of(tc.load("out")[HF_UP]) == values_of(expected)).all()


def peak_in(status):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_imatrix_takes_twice_the_largest_tensor_and_128_mib(cli):
    rows = tc.quantize(np.random.default_rng(0).standard_normal((64, 4096), np.float32), "q5_0")
    tc.save("in.gguf", {UP: (weight := rows.take(np.arange(14336) % 64))})
    write_dat("imatrix", {UP: np.tile(IMPORTANCE[0], 64)})
    script = (
        "import tensorcore as tc; tc.convert('in.gguf', 'out.gguf', 'q4_0', imatrix='imatrix')\n"
        "print(open('/proc/self/status').read())"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(tc.__file__).parents[1])}
    status = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert peak_in(status) < 2 * weight.nbytes + (128 << 20) < 4 * weight.size


def test_both_of_llama_imatrixs_formats_are_read_with_no_torch(cli, weights):
    tc.convert("model", "f32.gguf")
    for kind in ("gguf", "dat"):
        command = [ggml_library.program("llama-imatrix"), "-m", "f32.gguf", "-f", "text", "-t", "1"]
        options = ["-c", "64", "--chunks", "2", "--fit", "off", "--output-format", kind]
        subprocess.run([*command, *options, "-o", f"i.{kind}"], check=True, capture_output=True)
    script = (
        "import sys, tensorcore as tc; sys.modules['torch'] = None\n"
        "for kind in ('gguf', 'dat'):\n"
        "    figures = tc.convert('model', kind + '.gguf', 'q4_0', imatrix='i.' + kind)\n"
        "    print(figures['calibrated'])\n"
        "tc.convert('model', 'out.gguf', 'q4_0', calibrate='text')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["14", "14"]
    assert "pip install accelerate torch transformers" in done.stderr
    new, old = (values_of(tc.load(f"{kind}.gguf")[UP]) for kind in ("gguf", "dat"))
    assert (new == old).mean() > 0.99


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        ({UP: IMPORTANCE[0, :32]}, (), "another model: it has 32 inputs"),
        ({UP: IMPORTANCE[0] * np.nan}, (), f"'{UP}' holds NaN"),
        ({"other": IMPORTANCE[0]}, (), "names none of the tensors"),
        ({}, (), "no importance matrix"),
        ({}, ("--calibrate", "text"), "one or the other"),
        ({}, ("--tokens", "9"), "goes with --calibrate"),
        ({}, ("--axis", "0"), "drop --axis"),
        ({}, ("--keep", "*"), "nothing to calibrate"),
    ],
)
def test_a_wrong_imatrix_is_refused(cli, weights, entries, options, message):
    write_dat("imatrix", entries)
    arguments = ("convert", "model", "out", "--to", "q4_0", "--imatrix", "imatrix", *options)
    assert message in cli.refusal(*arguments)
    assert not Path("out").exists()


def test_a_text_or_a_cut_file_is_no_imatrix(cli, weights):
    write_dat("cut", {UP: IMPORTANCE[0]})
    Path("cut").write_bytes(Path("cut").read_bytes()[:-5])
    for name in ("text", "cut"):
        refusal = cli.refusal("convert", "model", "out", "--to", "q4_0", "--imatrix", name)
        assert "no importance matrix" in refusal


def write_other_model(transformers, kind):
    """GPT-2 has Conv1D, Gemma 2 norms what it adds, and GPT-NeoX has parallel branches."""
    import torch

    sizes = dict(vocab_size=VOCABULARY, hidden_size=64, num_hidden_layers=2, num_attention_heads=4)
    if kind != "gpt2":
        sizes |= dict(intermediate_size=128, num_key_value_heads=4, head_dim=16)
    if kind == "mixtral":
        sizes |= dict(num_local_experts=3)
    config = transformers.AutoConfig.for_model(kind, **sizes, initializer_range=0.1)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained("model")


def logit_error(transformers, folder):
    """On text that calibration has not seen, with transformers' own loop over the blocks."""
    import torch
    from tokenizers import Tokenizer

    tokens = torch.tensor([Tokenizer.from_file("model/tokenizer.json").encode(prose(50, 1)).ids])
    tc.convert(folder, f"{folder}-plain", "float32")
    load = transformers.AutoModelForCausalLM.from_pretrained
    with torch.no_grad():
        original, own = (load(each)(tokens).logits for each in ("model", f"{folder}-plain"))
    return float((own - original).square().mean())


@pytest.mark.parametrize("kind", LINEAR_LAYERS)
def test_calibrating_lowers_the_error_of_the_logits(cli, weights, transformers, kind):
    if kind != "llama":
        write_other_model(transformers, kind)
    tc.convert("model", "plain", "q4_0")
    figures = tc.convert("model", "fitted", "q4_0", calibrate="text")
    assert figures["calibrated"] == LINEAR_LAYERS[kind]
    assert logit_error(transformers, "fitted") < 0.6 * logit_error(transformers, "plain")


def with_uneven_columns(weights, gain_dtype=np.float32):
    """The same model but for one gain of zero, with every 16th column of some layers 8 times up."""
    for name, weight in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight", "down_proj.weight")):
            weight[:, ::16] *= 8
        elif name.endswith(("input_layernorm.weight", "up_proj.weight")):
            weight[::16] /= 8
    weights["model.layers.0.input_layernorm.weight"][3] = 0
    stored = {name: w.astype(gain_dtype) if "norm" in name else w for name, w in weights.items()}
    save_file(stored, "model/model.safetensors", {"format": "pt"})


def test_balancing_columns_lowers_the_error_and_keep_prevents_it(cli, weights, transformers):
    with_uneven_columns(weights)
    arguments = ("--to", "q4_0", "--calibrate", "text")
    report = cli.output("convert", "model", "balanced", *arguments)
    assert "4 norms" in report and "input_layernorm" not in report
    assert "LoRA" not in cli.output("convert", "model", "kept", *arguments, "--keep", "*norm*")
    kept = tc.load("kept")
    assert all((kept[name].numpy() == weights[name]).all() for name in weights if "norm" in name)
    assert logit_error(transformers, "balanced") < 0.75 * logit_error(transformers, "kept")


@pytest.mark.parametrize(
    ("kind", "options", "is_balanced"),
    [
        ("llama", {}, True),
        ("llama", {"mlp_bias": True}, False),
        ("mistral", {}, True),
        ("qwen2", {}, True),
        ("qwen3", {}, True),
    ],
)
def test_balancing_leaves_the_function_as_it_was(cli, transformers, kind, options, is_balanced):
    """With 16-bit codes, even the rounding of a float16 gain would show."""
    Path("text").write_text(prose(40, 0))
    with_uneven_columns(weights := write_model("model", kind, **options), np.float16)
    figures = tc.convert("model", "out", "int16:32:f32", calibrate="text")
    gain = "model.layers.1.input_layernorm.weight"
    assert np.allclose(tc.load("out")[gain].numpy(), weights[gain], 0.01) != is_balanced
    assert figures["relative_error"] < 1e-3
    assert logit_error(transformers, "out") < 1e-7


@pytest.mark.parametrize("place", [0, 7])
def test_attention_sinks_and_the_mean_input_get_little_error(transformers, place):
    """The first token is a sink, and so is one whose hidden state is huge."""
    import torch

    from tensorcore._models.calibration.moments import Moments

    rng, moments = np.random.default_rng(0), Moments(160)
    w, (mean, sink) = rng.normal(size=(64, 160)), rng.normal(size=(2, 160))
    sizes = torch.ones(200).index_fill(0, torch.tensor(place), 1000 if place else 1)
    inputs = rng.normal(size=(20, 200, 160)) + 0.1 * mean
    inputs[:, [0, place]] = sink * [[place == 0], [1]]
    for rows in torch.from_numpy(inputs).float():
        moments.add_sequence(rows, sizes)
    flat = inputs.reshape(-1, 160)
    ours = tc.quantize(w, "q4_0", covariance=moments.finish())
    plain = tc.quantize(w, "q4_0", covariance=flat.T @ flat, samples=len(flat))
    for x in (sink, flat.mean(0)):
        own, other = (np.square((values_of(q) - w) @ x).sum() for q in (ours, plain))
        assert own < 0.4 * other


@pytest.mark.parametrize("scheme", ["q4_k", "uint4:32:zero_point", "int4:32:permuted"])
def test_rows_cancel_each_others_errors_where_gradients_are_correlated(transformers, scheme):
    import torch

    from tensorcore._models.calibration.rows import GradientMoments

    rng = np.random.default_rng(0)
    w, mixing = rng.normal(size=(60, 256)).astype(np.float32), rng.normal(size=(3, 2, 20))

    def quantized(gradients):
        moments = GradientMoments(60, 20)
        moments.add(torch.from_numpy(gradients.reshape(-1, 60)).float())
        return moments.quantize(torch.from_numpy(w), lambda rows: tc.quantize(rows, scheme))

    def loss(q):
        return np.square(mixing @ (values_of(q) - w).reshape(3, 20, -1)).sum()

    q = quantized(np.einsum("thi,hij->thj", rng.normal(size=(500, 3, 2)), mixing))
    assert q.scheme == scheme and loss(q) < 0.4 * loss(tc.quantize(w, scheme))
    for useless in (rng.normal(size=(500, 60)), np.zeros((9, 60)), np.full((9, 60), np.nan)):
        assert quantized(useless) is None


def test_feedback_between_rows_takes_transposed_weights(cli, weights, transformers, monkeypatch):
    monkeypatch.setattr("tensorcore._models.calibration.rows._WORTHWHILE", 2)
    write_other_model(transformers, "gpt2")
    tc.convert("model", "plain", "q4_0")
    tc.convert("model", "fitted", "q4_0", calibrate="text")
    assert logit_error(transformers, "fitted") < 0.6 * logit_error(transformers, "plain")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_text(cli, transformers):
    """The longer text alone has 48 MiB, and the MLP's activations on its tokens have 96."""
    write_model("model", num_hidden_layers=1, intermediate_size=1024)
    Path("text").write_text(prose(450, 0))
    with Path("long").open("w") as file:
        file.writelines([prose(2000, 0)[:4096]] * 12288)
    peaks = []
    for text in ("text", "long"):
        Path("/proc/self/clear_refs").write_text("5")
        tc.convert("model", f"{text}.gguf", "q4_0", calibrate=text, tokens=8192)
        peaks.append(peak_in(Path("/proc/self/status").read_text()))
    assert peaks[1] < peaks[0] + (32 << 20)


def test_every_layout_gets_the_same_values(cli, weights, transformers):
    options = {"calibrate": "text", "tokens": 256, "keep": ["lm_head.*", "*embed*"]}
    tc.convert("model", "own", "q4_0", **options)
    tc.convert("model", "direct.gguf", "q4_0", **options)
    tc.convert("model", "compressed", "q4_0", layout="compressed-tensors", **options)
    tc.convert("own", "later.gguf")
    assert (
        values_of(tc.load("own")[HF_UP]) == values_of(tc.load_weights("compressed")[HF_UP])
    ).all()
    direct, later = tc.load("direct.gguf"), tc.load("later.gguf")
    assert all((tc.asarray(direct[name]) == tc.asarray(later[name])).all() for name in later)


def test_the_report_counts_the_tokens_and_a_tiny_text_does_no_harm(cli, weights, transformers):
    report = cli.output(
        "convert", "model", "out", "--to", "q4_0", "--calibrate", "text", "--tokens", 4
    )
    assert "Calibrated 15 tensors with 4 tokens of text" in report
    tc.convert("model", "plain", "q4_0")
    assert logit_error(transformers, "out") < 1.2 * logit_error(transformers, "plain")


def test_torchs_modes_change_nothing(cli, weights, transformers):
    import torch

    tc.convert("model", "usual", "q4_0", calibrate="text", tokens=64)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.inference_mode():
            tc.convert("model", "other", "q4_0", calibrate="text", tokens=64)
    finally:
        torch.set_default_dtype(torch.float32)
    assert (values_of(tc.load("usual")[HF_UP]) == values_of(tc.load("other")[HF_UP])).all()


def test_a_repositorys_own_code_is_never_run(cli, weights, transformers):
    Path("model/custom.py").write_text("open('ran', 'w')")
    own = {"auto_map": {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}}
    arguments = ("convert", "model", "out", "--to", "q4_0", "--calibrate", "text", "--tokens", 8)
    write_json("model/config.json", config_of("custom", **own))
    assert "own code is never run" in cli.refusal(*arguments)
    write_json("model/config.json", config_of("llama", **own))
    assert json.loads(cli.output(*arguments, "--json"))["calibrated"] == 15
    assert not Path("ran").exists()


def test_what_cannot_be_calibrated_is_refused(cli, weights, transformers):
    def refusal(text, model="model"):
        return cli.refusal("convert", model, "out.gguf", "--to", "q4_0", "--calibrate", text)

    Path("empty").touch()
    Path("binary").write_bytes(b"ab\xff")
    tc.convert("model", "f32.gguf")
    assert "No such file" in refusal("missing")
    assert "too little text" in refusal("empty")
    assert "not UTF-8" in refusal("binary")
    assert "start from the transformers model" in refusal("text", "f32.gguf")
    weights[HF_UP][3, 4] = np.nan
    save_file(weights, "model/model.safetensors")
    assert f"'{HF_UP}' holds NaN" in refusal("text")
    assert not Path("out.gguf").exists()
