"""Folders of small random models, as transformers stores them. Making one needs only NumPy."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MERGES = ["Ġ t", "h e", "Ġt he", "i n", "e r", "Ġ a", "1 2", "12 3", "3 4", "' s", "Ċ Ċ", ". Ċ"]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
VOCABULARY = 288


def byte_tokens():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [*map(chr, visible), *(chr(256 + number) for number in range(256 - len(visible)))]


def tokenizer_of(kind):
    """Qwen's, or Llama 3's, which joins three digits and starts each text with a token."""
    tokens = [*byte_tokens(), *(merge.replace(" ", "") for merge in MERGES)]
    options = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": len(tokens) + number, "content": token, "special": token in SPECIAL, **options}
        for number, token in enumerate([*SPECIAL, "<think>"])
    ]
    words = QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|") if kind == "llama" else QWEN_WORDS
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}
    as_bytes = dict(type="ByteLevel", add_prefix_space=False, trim_offsets=False, use_regex=False)
    first = SPECIAL[0]
    single = [
        {"SpecialToken": {"id": first, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    start = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {first: {"id": first, "ids": [len(tokens)], "tokens": [first]}},
    }
    return {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, as_bytes]},
        "post_processor": start if kind == "llama" else as_bytes,
        "decoder": as_bytes,
        "model": {
            "type": "BPE",
            "ignore_merges": kind == "llama",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": [merge.split() for merge in MERGES],
        },
    }


def config_of(kind, **changes):
    return {
        "model_type": kind,
        "dtype": "float32",
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500.0,
        "tie_word_embeddings": False,
        **({"head_dim": 32} if kind == "qwen3" else {}),
        **changes,
    }


def weights_of(config):
    rng, kind = np.random.default_rng(0), config["model_type"]
    width, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = (head * config[f"num_{each}_heads"] for each in ("attention", "key_value"))
    block = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    if kind == "qwen3":
        block |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = (config["vocab_size"], width)
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{module}": shape for module, shape in block.items()}
    biased = ("q_proj", "k_proj", "v_proj") if kind == "qwen2" else ()
    biased += ("q_proj", "k_proj", "v_proj", "o_proj") * config.get("attention_bias", False)
    biased += ("gate_proj", "up_proj", "down_proj") * config.get("mlp_bias", False)
    weights = {}
    for module, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32)
        weights[f"{module}.weight"] = values / shape[1] ** 0.5 if shape[1:] else 1 + values / 4
        if module.endswith(biased):
            weights[f"{module}.bias"] = rng.standard_normal(shape[0], np.float32) / 4
    return weights


def write_json(path, fields):
    Path(path).write_text(json.dumps(fields))


def write_model(folder, kind="llama", **changes):
    """Returns its weights."""
    folder, config = Path(folder), config_of(kind, **changes)
    folder.mkdir(exist_ok=True)
    settings = {"bos_token": SPECIAL[0], "eos_token": SPECIAL[2], "chat_template": TEMPLATE}
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer_of(kind))
    write_json(folder / "tokenizer_config.json", settings)
    save_file(weights := weights_of(config), folder / "model.safetensors", {"format": "pt"})
    return weights
