"""Generates text with a Llama model from a GGUF file, whose weights stay quantized.

    python examples/llama.py model.gguf "The capital of France is"

The model is tensorcore alone. `tokenizers` splits the text, by the vocabulary in the file.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import tensorcore as tc


class Linear:
    """Matrices that share their input. Those of one format are stacked, to make one product."""

    def __init__(self, *matrices: Any) -> None:
        self.stacks = []
        for scheme, group in groupby(matrices, lambda matrix: getattr(matrix, "scheme", None)):
            parts, concat = list(group), tc.QuantizedTensor.concat if scheme else tc.concat
            self.stacks.append((concat(parts) if len(parts) > 1 else parts[0]).T)

    def __call__(self, x: tc.Tensor) -> tc.Tensor:
        if len(self.stacks) == 1:
            return x @ self.stacks[0]
        return tc.concat([x @ stack for stack in self.stacks], axis=-1)


class Block:
    def __init__(self, tensors: Any, number: int) -> None:
        def take(*names: str) -> list[Any]:
            return [tensors.pop(f"blk.{number}.{name}.weight") for name in names]

        self.attention_norm, self.ffn_norm = take("attn_norm", "ffn_norm")
        self.qkv = Linear(*take("attn_q", "attn_k", "attn_v"))
        self.output = Linear(*take("attn_output"))
        self.gate_and_up = Linear(*take("ffn_gate", "ffn_up"))
        self.down = Linear(*take("ffn_down"))


@tc.fuse
def swiglu(gate: tc.Tensor, up: tc.Tensor) -> tc.Tensor:
    return tc.silu(gate) * up


class Llama:
    """Activations are float32. Under `tc.policy(precision="int8:32")`, products round them."""

    def __init__(self, path: str | Path) -> None:
        self.metadata = tc.load_metadata(path)
        tensors = tc.load(path, device=tc.current_policy().device)
        settings = {key.removeprefix("llama."): value for key, value in self.metadata.items()}
        if settings.get("general.architecture") != "llama" or "expert_count" in settings:
            raise ValueError(f"{path} is not a dense model of the llama architecture")
        if settings.get("rope.scaling.type", "none") != "none":
            raise ValueError(f"{path} has a RoPE scaling that this example lacks")
        self.heads = int(settings["attention.head_count"])
        self.key_heads = int(settings.get("attention.head_count_kv", self.heads))
        self.width = int(
            settings.get("attention.key_length", settings["embedding_length"] // self.heads)
        )
        self.eps = float(settings["attention.layer_norm_rms_epsilon"])
        self.base = float(settings.get("rope.freq_base", 10_000))
        self.rope_divisors = tensors.pop("rope_freqs.weight", None)
        self.embedding = tensors.pop("token_embd.weight")
        self.norm = tensors.pop("output_norm.weight")
        self.head = Linear(tensors.pop("output.weight", self.embedding))
        self.blocks = [Block(tensors, number) for number in range(settings["block_count"])]
        if tensors:
            raise ValueError(
                f"{path} has a tensor that this example lacks: {next(iter(tensors))!r}"
            )
        self.cache = self.new_cache(0)
        self.length = 0

    def new_cache(self, tokens: int) -> tc.Tensor:
        """Each block's keys and values."""
        return tc.empty((len(self.blocks), 2, self.key_heads, tokens, self.width), dtype=tc.float32)

    def reset(self) -> None:
        """Empties the cache."""
        self.length = 0

    def logits(self, token_ids: Sequence[int]) -> tc.Tensor:
        """Appends the tokens to the cache, and gives the logits of the token that follows them."""
        if len(token_ids) == 0:
            raise ValueError("there are no tokens to read")
        start, stop = self.length, self.length + len(token_ids)
        if stop > self.cache.shape[3]:
            old, self.cache = self.cache, self.new_cache(2 * stop)
            self.cache[..., :start, :] = old[..., :start, :]
        x = self.embedding[tc.asarray(token_ids, dtype=tc.int64)].astype(tc.float32)
        positions = tc.arange(start, stop, dtype=tc.int64)
        for block, cache in zip(self.blocks, self.cache[..., :stop, :], strict=True):
            qkv = block.qkv(tc.rms_norm(x, block.attention_norm, eps=self.eps))
            x += block.output(self.attend(qkv, positions, *cache))
            both = block.gate_and_up(tc.rms_norm(x, block.ffn_norm, eps=self.eps))
            half = both.shape[1] // 2
            x += block.down(swiglu(both[:, :half], both[:, half:]))
        self.length = stop
        return self.head(tc.rms_norm(x[-1], self.norm, eps=self.eps))

    def attend(
        self, qkv: tc.Tensor, positions: tc.Tensor, keys: tc.Tensor, values: tc.Tensor
    ) -> tc.Tensor:
        """The last rows of `keys` and `values` are filled here."""
        tokens = len(qkv)
        by_head = tc.permute_dims(qkv.reshape(tokens, -1, self.width), (1, 0, 2))
        turned = self.rotate(by_head[: -self.key_heads], positions)
        keys[:, -tokens:] = turned[self.heads :]
        values[:, -tokens:] = by_head[-self.key_heads :]
        mixed = tc.attention(turned[: self.heads], keys, values, causal=True)
        return tc.permute_dims(mixed, (1, 0, 2)).reshape(tokens, -1)

    def rotate(self, x: tc.Tensor, positions: tc.Tensor) -> tc.Tensor:
        if self.rope_divisors is None:
            return tc.rope(x, positions, base=self.base, interleaved=True)
        # Llama 3.1 slows each pair by its own factor. A lone pair turns by just its position.
        speeds = self.base ** (tc.arange(0, self.width, 2, dtype=tc.float64) / -self.width)
        angles = positions[:, None] * (speeds / self.rope_divisors)
        return tc.rope(x.reshape(*x.shape[:-1], -1, 2), angles).reshape(x.shape)

    def generate(self, token_ids: Sequence[int], most: int) -> Iterator[int]:
        """The likeliest token each time, up to the end of the text."""
        ends = [self.metadata.get(f"tokenizer.ggml.{end}_token_id") for end in ("eos", "eot")]
        for _ in range(most):
            token_ids = [int(tc.argmax(self.logits(token_ids)))]
            if token_ids[0] in ends:
                return
            yield token_ids[0]


LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CONTROL, USER_DEFINED = 3, 4  # GGUF's types of token that are matched whole


def tokenizer_of(metadata: dict[str, Any]) -> Any:
    """The file's byte-level BPE. GGUF only names the rule that splits text into words."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers as split, processors

    fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    to_bytes = split.ByteLevel(add_prefix_space=False, use_regex=fields.get("pre") != "llama-bpe")
    steps = {
        "gpt-2": [to_bytes],
        "smollm": [split.Digits(individual_digits=True), to_bytes],
        "llama-bpe": [split.Split(Regex(LLAMA_3_WORDS), "isolated"), to_bytes],
    }
    if fields.get("model") != "gpt2" or fields.get("pre") not in steps:
        raise ValueError(f"this example has only the tokenizers {', '.join(steps)}")
    tokens, merges = fields["tokens"], [tuple(merge.split(" ")) for merge in fields["merges"]]
    numbers = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(numbers, merges, ignore_merges=fields["pre"] == "llama-bpe"))
    tokenizer.pre_tokenizer = split.Sequence(steps[fields["pre"]])
    tokenizer.decoder = decoders.ByteLevel()
    kinds = zip(tokens, fields["token_type"], strict=True)
    tokenizer.add_special_tokens(
        [token for token, kind in kinds if kind in (CONTROL, USER_DEFINED)]
    )
    if fields.get("add_bos_token", fields["pre"] == "llama-bpe"):
        first = [("first", int(fields["bos_token_id"]))]
        tokenizer.post_processor = processors.TemplateProcessing("first $A", special_tokens=first)
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text with a Llama model.")
    parser.add_argument("path", help="a GGUF file")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--precision", default="int8:32", help="float32 keeps activations exact")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    arguments = parser.parse_args()
    tc.set_default_device(arguments.device)
    model = Llama(arguments.path)
    tokenizer = tokenizer_of(model.metadata)
    prompt = tokenizer.encode(arguments.prompt).ids

    reply, times = [], [time.perf_counter()]
    with tc.policy(precision=arguments.precision):
        for token in model.generate(prompt, arguments.tokens):
            reply.append(token)
            times.append(time.perf_counter())
    # A model can emit the control characters that a terminal would obey.
    text = arguments.prompt + tokenizer.decode(reply)
    print("".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text))
    if reply:
        print(f"\nprompt: {len(prompt) / (times[1] - times[0]):.0f} tokens/s")
    if len(reply) > 1:
        print(f"generation: {(len(reply) - 1) / (times[-1] - times[1]):.0f} tokens/s")


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
