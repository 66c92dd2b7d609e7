"""Each architecture as transformers stores it, and as llama.cpp does."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Part(NamedTuple):
    """A module's name in GGUF, and the shape of its weight there, as names of sizes.

    `bias` is True if it must have one, and None if it may. transformers stores a `transposed`
    weight as (in, out). The rows of an `interleaved` one are reordered within each head, since
    llama.cpp rotates neighbouring pairs where transformers pairs the two halves.
    """

    name: str
    shape: str
    bias: bool | None = False
    transposed: bool = False
    interleaved: bool = False


class Architecture(NamedTuple):
    """`parts` and `block` are keyed by module, less `prefix`, and less `blocks` and a number.

    `keys` has config.json's name for each size, where that is not Llama's. llama.cpp assumes the
    settings in `fixed`, of which the first is transformers' default.
    """

    name: str
    prefix: str
    blocks: str
    parts: Mapping[str, Part]
    block: Mapping[str, Part]
    fixed: Mapping[str, tuple[Any, ...]]
    defaults: Mapping[str, Any]
    keys: Mapping[str, str] = {}
    has_rope: bool = True


HEAD = "lm_head"

LLAMA = Architecture(
    "llama",
    prefix="model.",
    blocks="layers",
    parts={
        "embed_tokens": Part("token_embd", "vocabulary width"),
        "norm": Part("output_norm", "width"),
        HEAD: Part("output", "vocabulary width"),
    },
    block={
        "input_layernorm": Part("attn_norm", "width"),
        "self_attn.q_proj": Part("attn_q", "queries width", bias=None, interleaved=True),
        "self_attn.k_proj": Part("attn_k", "keys width", bias=None, interleaved=True),
        "self_attn.v_proj": Part("attn_v", "keys width", bias=None),
        "self_attn.o_proj": Part("attn_output", "width queries", bias=None),
        "post_attention_layernorm": Part("ffn_norm", "width"),
        "mlp.gate_proj": Part("ffn_gate", "inner width", bias=None),
        "mlp.up_proj": Part("ffn_up", "inner width", bias=None),
        "mlp.down_proj": Part("ffn_down", "width inner", bias=None),
    },
    fixed={"hidden_act": ("silu", "swish"), "partial_rotary_factor": (1,)},
    defaults={"rms_norm_eps": 1e-6, "max_position_embeddings": 2048},
)

_QWEN_BLOCK = {
    module: part._replace(bias=False, interleaved=False) for module, part in LLAMA.block.items()
}

QWEN2 = LLAMA._replace(
    name="qwen2",
    block={
        **_QWEN_BLOCK,
        "self_attn.q_proj": Part("attn_q", "width width", bias=True),
        "self_attn.k_proj": Part("attn_k", "keys width", bias=True),
        "self_attn.v_proj": Part("attn_v", "keys width", bias=True),
    },
    fixed={**LLAMA.fixed, "use_sliding_window": (False,)},
    defaults={**LLAMA.defaults, "max_position_embeddings": 32768},
)

QWEN3 = QWEN2._replace(
    name="qwen3",
    block={
        **_QWEN_BLOCK,
        "self_attn.q_norm": Part("attn_q_norm", "head"),
        "self_attn.k_norm": Part("attn_k_norm", "head"),
    },
    defaults={**QWEN2.defaults, "head_dim": 128},
)

GPT2 = Architecture(
    "gpt2",
    prefix="transformer.",
    blocks="h",
    parts={
        "wte": Part("token_embd", "vocabulary width"),
        "wpe": Part("position_embd", "context width"),
        "ln_f": Part("output_norm", "width", bias=True),
        HEAD: Part("output", "vocabulary width"),
    },
    block={
        "ln_1": Part("attn_norm", "width", bias=True),
        "attn.c_attn": Part("attn_qkv", "fused width", bias=True, transposed=True),
        "attn.c_proj": Part("attn_output", "width width", bias=True, transposed=True),
        "ln_2": Part("ffn_norm", "width", bias=True),
        "mlp.c_fc": Part("ffn_up", "inner width", bias=True, transposed=True),
        "mlp.c_proj": Part("ffn_down", "width inner", bias=True, transposed=True),
    },
    fixed={
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
    },
    defaults={"layer_norm_epsilon": 1e-5, "n_positions": 1024, "tie_word_embeddings": True},
    keys={
        "num_hidden_layers": "n_layer",
        "hidden_size": "n_embd",
        "intermediate_size": "n_inner",
        "num_attention_heads": "n_head",
        "max_position_embeddings": "n_positions",
    },
    has_rope=False,
)

# By config.json's model_type.
ARCHITECTURES = {each.name: each for each in (LLAMA, QWEN2, QWEN3, GPT2)}
