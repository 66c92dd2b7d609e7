"""The Llama example against transformers and llama.cpp."""

import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from oracles import ggml_library
from tiny_models import write_model

import tensorcore as tc

hub = pytest.importorskip("huggingface_hub")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
gguf = pytest.importorskip("gguf")

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/llama.py")))

AWKWARD = "Hi,  you!\n\n\tIt's 12345.67; I'LL pay €20 (naïve) 你好 🙂\r\n<|im_start|>a<think> b."
PROSE = (
    "A lighthouse keeper once had to climb the stairs every four hours to wind the weights that "
    "turned the lamp. He trimmed the wicks, polished the lens and wrote the weather in a book. "
    "Supplies came by boat twice a month, if the sea allowed it, and in a bad winter the family "
    "lived on salt fish and potatoes. The children were taught at the kitchen table. When electric "
    "light arrived, the work became easier, and a few years later a machine could do all of it. "
    "The last keeper locked the door and moved inland, where he said that he could not sleep "
    "because the nights were too still. "
)
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"factor": 4.0, "original_max_position_embeddings": 64}


@torch.no_grad()
def their_logits(folder, tokens, path=None):
    """With `path`, transformers gets that file's matrices, as the gguf package decodes them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    stored = {each.name: each for each in gguf.GGUFReader(path).tensors} if path else {}
    for name, weight in model.named_parameters() if path else ():
        tensor = stored[names.get_name(name, try_suffixes=(".weight",))]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            pairs = values.reshape(-1, model.config.head_dim // 2, 2, values.shape[1])
            values = pairs.swapaxes(1, 2).reshape(values.shape)
        weight.copy_(torch.tensor(values))
    return model(torch.tensor([tokens])).logits[0].numpy()


def assert_follows(model, tokens, expected, stops, tolerance):
    """Reads the tokens up to each stop in turn."""
    for start, stop in zip([0, *stops], stops, strict=False):
        logits = model.logits(tokens[start:stop])
        assert logits.shape == expected.shape[1:]
        assert abs(logits.numpy() - expected[stop - 1]).max() < tolerance * expected.std()


@pytest.mark.parametrize(
    ("changes", "formats"),
    [
        ({"tie_word_embeddings": True}, {}),
        ({"rope_scaling": LLAMA3, "head_dim": 32}, {"*attn_v*": "q5_1", "*ffn_up*": "float16"}),
    ],
    ids=["tied", "mixed"],
)
def test_random_models_give_the_logits_of_transformers(changes, formats, tmp_path):
    folder, path, tokens = tmp_path / "model", tmp_path / "model.gguf", list(range(40, 80))
    write_model(folder, **changes)
    tc.convert(folder, path, "q4_0", set=formats)
    model, expected = example.Llama(path), their_logits(folder, tokens, path)
    assert_follows(model, tokens, expected, [1, 2, 3, 20, 21, 40], 1e-4)
    model.reset()
    assert_follows(model, tokens, expected, [7], 1e-4)

    theirs = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    assert example.tokenizer_of(model.metadata).encode(AWKWARD).ids == theirs(AWKWARD).input_ids


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("qwen2", {}, "llama architecture"),
        ("llama", {"mlp_bias": True}, "ffn_.*bias"),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, "RoPE scaling"),
    ],
)
def test_a_model_that_it_would_get_wrong_is_refused(kind, changes, message, tmp_path):
    write_model(tmp_path / "model", kind, **changes)
    tc.convert(tmp_path / "model", tmp_path / "model.gguf")
    with pytest.raises(ValueError, match=message):
        example.Llama(tmp_path / "model.gguf")


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    """Its folder, its file in Q4_0, the tokens of PROSE, and transformers' logits on that file."""
    weights = hub.try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M", "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("SmolLM2-135M is not in Hugging Face's cache")
    folder, path = Path(weights).parent, tmp_path_factory.mktemp("smollm2") / "model.gguf"
    tc.convert(folder, path, "q4_0")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(PROSE).input_ids
    logits = their_logits(folder, tokens, path)
    return SimpleNamespace(
        folder=folder, path=path, tokenizer=tokenizer, tokens=tokens, logits=logits
    )


@pytest.mark.cpu_only
def test_smollm2_gives_the_tokens_and_logits_of_transformers(smollm2):
    model = example.Llama(smollm2.path)
    tokenizer = example.tokenizer_of(model.metadata)
    assert tokenizer.encode(AWKWARD).ids == smollm2.tokenizer(AWKWARD).input_ids
    assert_follows(model, smollm2.tokens, smollm2.logits, [1, 30, 31, 32, 100], 1e-3)


@pytest.mark.cpu_only
def test_the_script_prints_the_likeliest_text_and_its_speed(smollm2, monkeypatch, capsys):
    prompt = smollm2.tokenizer.decode(smollm2.tokens[:12])
    options = ["--tokens", "3", "--precision", "float32"]
    monkeypatch.setattr("sys.argv", ["llama.py", str(smollm2.path), prompt, *options])
    example.main()
    text = capsys.readouterr().out
    assert text.startswith(prompt + smollm2.tokenizer.decode(smollm2.logits[11].argmax()))
    assert text.count("tokens/s") == 2


def llama_cpp_scores(path, context, folder):
    """Its log-probabilities after each token of the second half, and which of them it kept."""
    (folder / "text").write_text(PROSE * 3)
    # Batches of 32 or more may go to a BLAS, which does not round activations.
    options = {"-m": path, "-f": "text", "-c": context, "-ub": 16, "--chunks": 1, "--threads": 1}
    options |= {"--fit": "off", "--kl-divergence-base": "scores"}
    command = [ggml_library.program("llama-perplexity"), "--no-warmup"]
    command += [str(part) for option in options.items() for part in option]
    subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=300)
    # After the header and the tokens, each row has a float32 step and minimum, and 16-bit codes.
    rows = np.fromfile(folder / "scores", np.uint16, offset=20 + 4 * context)
    rows = rows.reshape(context - 1 - context // 2, -1)
    step, least = rows[:, :4].copy().view(np.float32).T[..., None]
    return least + step * rows[:, 4:], rows[:, 4:] > 0


def log_probabilities(logits):
    return torch.tensor(logits).log_softmax(-1).numpy()


@pytest.mark.cpu_only
def test_int8_activations_lose_no_more_than_in_llama_cpp(smollm2, tmp_path):
    tokens, half = smollm2.tokens, len(smollm2.tokens) // 2
    theirs, kept = llama_cpp_scores(smollm2.path, len(tokens), tmp_path)
    model = example.Llama(smollm2.path)
    with tc.policy(precision="int8:32"):
        model.logits(tokens[:half])
        ours = log_probabilities(np.array([model.logits([token]) for token in tokens[half:-1]]))

    def divergence(logits, found):
        """KL in the form whose terms are all positive, so that some can be left out."""
        exact = log_probabilities(logits[half:-1])
        terms = np.exp(exact) * (exact - found - 1) + np.exp(found)
        return terms[kept].sum(dtype=np.float64) / len(kept)

    original = their_logits(smollm2.folder, tokens)
    assert divergence(original, ours) <= 1.05 * divergence(original, theirs)
    # Against the file's own weights, only the activations' rounding is left, and it is noisier.
    assert 1e-5 < divergence(smollm2.logits, ours) <= 1.5 * divergence(smollm2.logits, theirs)
