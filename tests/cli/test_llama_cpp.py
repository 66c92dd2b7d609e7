"""Converted models, run by llama.cpp's own programs and checked against transformers."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from oracles import ggml_library
from tiny_models import write_model

import tensorcore as tc

pytestmark = pytest.mark.cpu_only
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PROMPT = "In the winter of 1234 the river's water ran under the ice, and then the rain came."
AWKWARD = (
    "Hello,  world!\n\n\tIt's 12345.67 o'clock; I'LL pay €20 (naïve café) 你好 🙂\r\n"
    "def f(x):\n    return x**2  \n<|im_start|>user<think> a.\n<|endoftext|>"
)
PROSE = (
    "The town stands where the river meets the sea. For two hundred years its people lived by "
    "fishing, and most of the houses along the harbour were built by the men who owned the boats. "
    "When the railway came, the fish could be sent to the city in a single night, and for a time "
    "the town grew rich. A school was opened, and then a library and a small hospital. But the "
    "catch fell year after year, and by the end of the war only a few boats were left. Many young "
    "people moved away to look for work. Today the town depends on visitors, who come in the "
    "summer to walk along the cliffs, swim at the beach and eat in the restaurants. In winter "
    "the streets are quiet, and half of the shops are closed until the spring. Last year the "
    "council voted to rebuild the old pier, which a storm had broken in two, but nobody could say "
    "where the money would come from. Some want to sell the land behind the station, while others "
    "hope that a new ferry to the islands will bring enough trade to pay for it within ten years."
)
# Without these, llama.cpp rounds keys and values to float16.
EXACT = ("--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32")
QUICK = ("--threads", "1", "--no-warmup", "--fit", "off")
ROPE = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ROPE}


@pytest.fixture(autouse=True)
def workplace(monkeypatch, tmp_path):
    ggml_library.program("llama-debug")
    monkeypatch.chdir(tmp_path)


def run(name, *arguments):
    command = [ggml_library.program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
    assert done.returncode == 0, done.stderr[-1000:]
    return done.stdout


def their_tokens(path, text):
    Path("text").write_bytes(text.encode())
    return json.loads(run("llama-tokenize", "-m", path, "-f", "text", "--ids", "--no-escape"))


def their_logits(path):
    """The prompt's tokens, and the logits that follow the last."""
    options = ("-p", PROMPT, "-c", 64, "--save-logits", *EXACT, *QUICK)
    run("llama-debug", "-m", path, *options)
    start = f"data/llamacpp-{Path(path).stem}"
    return np.fromfile(f"{start}-tokens.bin", np.int32), np.fromfile(f"{start}.bin", np.float32)


@torch.no_grad()
def distance_from_transformers(path, folder):
    """The largest difference between two logits, over the spread of them all."""
    tokens, logits = their_logits(path)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model(torch.tensor([tokens.tolist()])).logits[0, -1].numpy()
    return np.abs(logits - expected).max() / expected.std()


def test_smollm2_in_q8_0_tokenizes_as_transformers_does_and_stays_near_float16(cached_model):
    folder = cached_model("HuggingFaceTB/SmolLM2-135M")
    tc.convert(folder, "half.gguf", "float16")
    tc.convert(folder, "small.gguf", "q8_0")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert their_tokens("small.gguf", AWKWARD + PROSE) == tokenizer(AWKWARD + PROSE).input_ids
    assert distance_from_transformers("half.gguf", folder) < 0.01
    # It wants text for two contexts, scores the second half of one, and reports on 100 tokens up.
    Path("prose").write_text(PROSE * 2)
    options = ("-f", "prose", "-c", 208, "--chunks", 1, "--kl-divergence-base", "base", *QUICK)
    run("llama-perplexity", "-m", "half.gguf", *options)
    report = run("llama-perplexity", "-m", "small.gguf", "--kl-divergence", *options)
    assert 0 < float(re.search(r"Mean\s+KLD:\s+(\S+)", report)[1]) < 0.005


def test_gpt2_gives_the_tokens_and_logits_of_transformers(cached_model):
    folder = cached_model("openai-community/gpt2")
    tc.convert(folder, "gpt2.gguf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert their_tokens("gpt2.gguf", AWKWARD) == tokenizer(AWKWARD).input_ids
    # ggml looks GELU up in a table of float16.
    assert distance_from_transformers("gpt2.gguf", folder) < 0.02


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("qwen2", {}),
        ("qwen2", {"rope_scaling": {"type": "yarn", **ROPE}}),
        ("qwen3", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
        ("llama", {"rope_scaling": LLAMA3}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 90}}),
    ],
    ids=["qwen2", "yarn", "qwen3", "biases", "llama3", "linear"],
)
def test_random_models_give_the_logits_of_transformers(kind, changes):
    write_model("model", kind, **changes)
    tc.convert("model", "model.gguf")
    assert distance_from_transformers("model.gguf", "model") < 1e-4


@pytest.mark.parametrize("kind", ["qwen2", "llama"])
def test_each_pre_tokenizer_splits_as_transformers_does(kind):
    write_model("model", kind)
    tc.convert("model", "model.gguf")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file="model/tokenizer.json")
    assert their_tokens("model.gguf", AWKWARD) == tokenizer(AWKWARD).input_ids


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3"])
def test_llama_cpp_computes_with_the_values_of_every_type(kind):
    """Each matrix has another type. llama.cpp rounds the inputs of a product to 8 bits."""
    write_model("model", kind, hidden_size=256, num_hidden_layers=4, head_dim=64)
    names = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4 sign bf16 f16"
    matrices = [name for name in tc.load("model") if name.endswith("proj.weight")]
    formats = dict(zip(matrices, names.split(), strict=False)) | {"token_embd.weight": "nvfp4"}
    tc.convert("model", "mixed.gguf", "nvfp4", set=formats)
    tc.convert("mixed.gguf", "plain.gguf", "float32")
    (_, logits), (_, expected) = their_logits("mixed.gguf"), their_logits("plain.gguf")
    assert np.linalg.norm(logits - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"])
def test_fallbacks_are_those_of_llama_quantize(name):
    write_model("model", hidden_size=96, num_attention_heads=6, num_key_value_heads=6)
    tc.convert("model", "plain.gguf")
    tc.convert("plain.gguf", "ours.gguf", name)
    run("llama-quantize", "plain.gguf", "theirs.gguf", name, 1)
    ours, theirs = (ggml_library.read_file(f"{whose}.gguf") for whose in ("ours", "theirs"))
    # None of its mixes raises this tensor.
    assert ours["blk.1.ffn_gate.weight"][0] == theirs["blk.1.ffn_gate.weight"][0]
