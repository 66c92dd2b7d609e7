"""Converted models, loaded and run in transformers."""

import math
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = (
    "The town stands where the river meets the sea. For two hundred years its people lived by "
    "fishing, and most of the houses along the harbour were built by the men who owned the boats. "
    "When the railway came, the fish could be sent to the city in a single night, and for a time "
    "the town grew rich. A school was opened, and then a library and a small hospital. But the "
    "catch fell year after year, and by the end of the war only a few boats were left. Many young "
    "people moved away to look for work. Today the town depends on visitors, who come in the "
    "summer to walk along the cliffs, swim at the beach and eat in the restaurants near the "
    "water. In winter the streets are quiet, and half of the shops are closed until the spring."
)


def tokens_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids


@torch.no_grad()
def perplexity(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = tokens_of(folder)
    return math.exp(model(tokens, labels=tokens).loss)


@torch.no_grad()
def embedding(folder):
    model = transformers.AutoModel.from_pretrained(folder)
    return model(tokens_of(folder)).last_hidden_state[0].float().mean(0)


def convert(cli, *arguments):
    outcome = cli.run("convert", *arguments)
    assert outcome.status == 0, outcome.err


def test_gpt2_survives_four_bits(cli, cached_model):
    original = cached_model(GPT2)
    row = cli.compare(original, "--formats", "nvfp4")["formats"]["nvfp4"]
    assert row["relative_error"] == pytest.approx(0.094, abs=0.002)
    convert(cli, original, "small", "--to", "nvfp4")
    assert Path("small/model.safetensors").stat().st_size == pytest.approx(row["bytes"], rel=1e-3)
    convert(cli, "small", "back", "--to", "float32")
    assert perplexity("back") < 1.1 * perplexity(original)


def test_transformers_refuses_codes_and_does_not_make_weights_up(cli, cached_model):
    convert(cli, cached_model(SMOLLM2), "small", "--to", "nvfp4")
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained("small")


@pytest.mark.parametrize(("name", "least"), [("bf16", 0.999), ("e4m3fn", 0.98), ("nvfp4", 0.95)])
def test_minilm_gives_nearly_the_same_embedding(cli, cached_model, name, least):
    original = cached_model(MINILM)
    convert(cli, original, "out", "--to", name)
    if name == "nvfp4":
        convert(cli, "out", "out", "--to", "float32", "--overwrite")
    assert torch.cosine_similarity(embedding("out"), embedding(original), dim=0) > least
