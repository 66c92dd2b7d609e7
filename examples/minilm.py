"""Sentence embeddings from all-MiniLM-L6-v2, with its weights in several formats.

    python examples/minilm.py

The forward pass is tensorcore alone, and the same for every format. `huggingface_hub` fetches the
model's files, and `tokenizers` splits the text.
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import tensorcore as tc

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
FORMATS: dict[str, tc.DType | tc.Scheme] = {
    "float32": tc.float32,
    "bfloat16": tc.bfloat16,
    "fp8": tc.Scheme("float8_e4m3fn", block="row"),
    "int8": tc.Scheme("int8", block="row"),
    "nvfp4": tc.scheme("nvfp4"),
}
SENTENCES = [
    "The ferry to the island leaves at seven, unless the wind turns north.",
    "A boat crosses to the island early each morning in calm weather.",
    "Let the dough rest overnight, then bake it in a very hot oven.",
    "Good bread needs little more than flour, water, salt and patience.",
    "Rounding each weight to four bits makes a model about seven times smaller.",
    "She tuned the cello while the rest of the orchestra found their seats.",
    "Interest rates rose for the third time this year.",
    "Why do some birds fly south long before the first frost?",
]


def download() -> Path:
    return Path(snapshot_download(MODEL, allow_patterns=FILES))


def tokenize(folder: Path, sentences: Sequence[str]) -> tuple[tc.Tensor, tc.Tensor]:
    """The tokens, padded to one length, and a mask that is 1 for those that are not padding."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(list(sentences))
    mask = tc.asarray([encoding.attention_mask for encoding in encodings], dtype=tc.float32)
    return tc.asarray([encoding.ids for encoding in encodings]), mask


class Encoder:
    """Every matrix is kept in `format`. Biases, norms and activations stay float32."""

    def __init__(self, folder: Path, format: tc.DType | tc.Scheme = tc.float32) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = {}
        for name, values in tc.load(folder / "model.safetensors").items():
            if name.startswith("pooler.") or name.endswith("position_ids"):
                continue
            if values.ndim == 1:
                self.weights[name] = values
            elif isinstance(format, tc.Scheme):
                self.weights[name] = tc.quantize(values, format)
            else:
                self.weights[name] = values.astype(format)

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.weights.values())

    def __call__(self, tokens: tc.Tensor, mask: tc.Tensor) -> tc.Tensor:
        """One vector of length 1 for each sentence."""
        x = self.look_up("word", tokens) + self.look_up("token_type", tc.asarray([0]))
        x += self.look_up("position", tc.arange(tokens.shape[1]))
        x = self.norm("embeddings", x)
        penalty = tc.log(mask)[:, None, None, :]
        for layer in range(self.config["num_hidden_layers"]):
            x = self.attend(f"encoder.layer.{layer}.attention", x, penalty)
            x = self.feed_forward(f"encoder.layer.{layer}", x)
        pooled = tc.vecdot(x, mask[:, :, None], axis=-2)
        return pooled / tc.sqrt(tc.vecdot(pooled, pooled))[:, None]

    def look_up(self, table: str, indices: tc.Tensor) -> tc.Tensor:
        """Only the rows that are asked for are decoded."""
        return self.weights[f"embeddings.{table}_embeddings.weight"][indices].astype(tc.float32)

    def linear(self, name: str, x: tc.Tensor) -> tc.Tensor:
        y = x @ self.weights[f"{name}.weight"].T
        y += self.weights[f"{name}.bias"]
        return y

    def norm(self, name: str, x: tc.Tensor) -> tc.Tensor:
        x = x - tc.mean(x, axis=-1, keepdims=True)
        variance = tc.vecdot(x, x)[..., None] / x.shape[-1]
        x /= tc.sqrt(variance + self.config["layer_norm_eps"])
        return x * self.weights[f"{name}.LayerNorm.weight"] + self.weights[f"{name}.LayerNorm.bias"]

    def attend(self, name: str, x: tc.Tensor, penalty: tc.Tensor) -> tc.Tensor:
        by_head = (*x.shape[:2], self.config["num_attention_heads"], -1)
        queries, keys, values = (
            tc.permute_dims(self.linear(f"{name}.self.{part}", x).reshape(by_head), (0, 2, 1, 3))
            for part in ("query", "key", "value")
        )
        shares = tc.softmax(queries @ keys.mT * keys.shape[-1] ** -0.5 + penalty, axis=-1)
        mixed = tc.permute_dims(shares @ values, (0, 2, 1, 3)).reshape(x.shape)
        return self.norm(f"{name}.output", x + self.linear(f"{name}.output.dense", mixed))

    def feed_forward(self, name: str, x: tc.Tensor) -> tc.Tensor:
        hidden = tc.gelu(self.linear(f"{name}.intermediate.dense", x))
        return self.norm(f"{name}.output", x + self.linear(f"{name}.output.dense", hidden))


def milliseconds(encoder: Encoder, batch: tuple[tc.Tensor, tc.Tensor], repeats: int = 10) -> float:
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        encoder(*batch)
        best = min(best, time.perf_counter() - start)
    return 1000 * best


def main() -> None:
    folder = download()
    one, batch = tokenize(folder, SENTENCES[:1]), tokenize(folder, SENTENCES)
    reference = Encoder(folder)(*batch)
    print(f"| Weights | MB | One sentence, ms | {len(SENTENCES)} sentences, ms | Least cosine |")
    print("|---" * 5 + "|")
    for name, format in FORMATS.items():
        encoder = Encoder(folder, format)
        cosine = float(tc.min(tc.vecdot(encoder(*batch), reference)))
        times = " | ".join(f"{milliseconds(encoder, inputs):.1f}" for inputs in (one, batch))
        print(f"| {name} | {encoder.nbytes / 1e6:.1f} | {times} | {cosine:.5f} |")


if __name__ == "__main__":
    main()
