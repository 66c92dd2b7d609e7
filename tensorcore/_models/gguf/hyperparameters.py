"""A model's sizes and RoPE settings, from config.json to GGUF's keys."""

from collections.abc import Mapping
from math import pi
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._io.file_errors import quoted
from tensorcore._models.gguf.architectures import Architecture

# llama.cpp computes YaRN with these, whatever a file says.
_YARN: dict[str, Any] = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
_YARN |= dict.fromkeys(("attention_factor", "mscale", "mscale_all_dim"))
# RoPE's frequencies are worked out before any tensor has borne the config out.
_WIDEST_HEAD = 1 << 16


class Hyperparameters(NamedTuple):
    """`sizes` has those that `Part.shape` names. `rope_divisors` slow each frequency down."""

    blocks: int
    sizes: dict[str, int]
    is_tied: bool
    metadata: dict[str, Any]
    rope_divisors: NDArray[numpy.float32] | None


def read_hyperparameters(architecture: Architecture, given: Mapping[str, Any]) -> Hyperparameters:
    config = {**architecture.defaults, **_stated(given)}
    for key, allowed in architecture.fixed.items():
        if config.get(key, allowed[0]) not in allowed:
            raise ValueError(_not_run(f"{architecture.name} with {key} {quoted(config[key])}"))

    def count(key: str, default: int | None = None) -> int:
        return _count(config, architecture.keys.get(key, key), default)

    blocks, width = count("num_hidden_layers"), count("hidden_size")
    heads, context = count("num_attention_heads"), count("max_position_embeddings")
    key_heads, head = count("num_key_value_heads", heads), count("head_dim", width // heads)
    inner = count("intermediate_size", None if architecture.has_rope else 4 * width)
    if (
        heads % key_heads
        or head > _WIDEST_HEAD
        or (head % 2 if architecture.has_rope else width % heads)
    ):
        raise ValueError(
            f"{heads} heads of width {head}, with {key_heads} for keys, do not make a model"
        )
    sizes = dict(width=width, inner=inner, head=head, context=context, fused=3 * width)
    sizes |= dict(queries=heads * head, keys=key_heads * head, vocabulary=count("vocab_size"))
    counts = {
        "block_count": blocks,
        "context_length": context,
        "embedding_length": width,
        "feed_forward_length": inner,
        "attention.head_count": heads,
    }
    settings: dict[str, Any] = {key: numpy.uint32(value) for key, value in counts.items()}
    divisors = None
    if architecture.has_rope:
        scaling, divisors = _rope(config, head, context)
        settings |= {
            "attention.head_count_kv": numpy.uint32(key_heads),
            "attention.key_length": numpy.uint32(head),
            "attention.value_length": numpy.uint32(head),
            "attention.layer_norm_rms_epsilon": _number(config, "rms_norm_eps"),
            "rope.dimension_count": numpy.uint32(head),
            **scaling,
        }
        if divisors is not None and architecture.name != "llama":
            raise ValueError(_not_run(f"{architecture.name} with Llama 3's RoPE scaling"))
    else:
        settings["attention.layer_norm_epsilon"] = _number(config, "layer_norm_epsilon")
    metadata = {f"{architecture.name}.{key}": value for key, value in settings.items()}
    is_tied = bool(config.get("tie_word_embeddings"))
    return Hyperparameters(blocks, sizes, is_tied, metadata, divisors)


def _rope(
    config: Mapping[str, Any], head: int, context: int
) -> tuple[dict[str, Any], NDArray[numpy.float32] | None]:
    """transformers 5 has one `rope_parameters`, where 4 has `rope_theta` and `rope_scaling`."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(given, dict):
        raise ValueError(f"its RoPE settings are {quoted(given)}, not an object")
    rope = {
        "rope_theta": config.get("rope_theta", 10_000),
        "original_max_position_embeddings": context,
        **_stated(given),
    }
    kind, base = rope.get("rope_type", rope.get("type", "default")), _number(rope, "rope_theta")
    metadata: dict[str, Any] = {"rope.freq_base": base}
    if rope.get("partial_rotary_factor", 1) != 1:
        raise ValueError(_not_run("this model with RoPE on a part of each head"))
    if kind == "default":
        return metadata, None
    if kind not in ("linear", "yarn", "llama3"):
        raise ValueError(f"its RoPE scaling is {quoted(kind)}, not linear, yarn or llama3")
    factor, original = _number(rope, "factor"), _count(rope, "original_max_position_embeddings")
    if kind == "llama3":
        # Waves that turn often within the original context stay, and slow ones are stretched.
        turns = original / (2 * pi) * float(base) ** -(numpy.arange(0, head, 2) / head)
        limits = [_number(rope, f"{end}_freq_factor") for end in ("low", "high")]
        speeds = numpy.interp(turns, limits, [1 / float(factor), 1])
        return metadata, (1 / speeds).astype(numpy.float32)
    metadata |= {"rope.scaling.type": kind, "rope.scaling.factor": factor}
    if kind == "yarn":
        for key, assumed in _YARN.items():
            if rope.get(key, assumed) != assumed:
                raise ValueError(_not_run(f"YaRN with {key} {quoted(rope[key])}"))
        metadata["rope.scaling.original_context_length"] = numpy.uint32(original)
    return metadata, None


def _stated(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _count(settings: Mapping[str, Any], key: str, default: int | None = None) -> int:
    value = settings.get(key, default)
    if type(value) is not int or not 0 < value < 2**31:
        raise ValueError(f"{key} must be a positive whole number, not {quoted(value)}")
    return value


def _number(settings: Mapping[str, Any], key: str) -> numpy.float32:
    value = settings.get(key)
    if not isinstance(value, int | float) or not 0 < value < 1e38:
        raise ValueError(f"{key} must be a positive number, not {quoted(value)}")
    return numpy.float32(value)


def _not_run(what: str) -> str:
    return f"llama.cpp does not run {what}"
