"""Running a causal language model through transformers, with one block's weights in memory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.protocols import StoredTensor
from tensorcore._models.chunks import read_values
from tensorcore._models.config import CONFIG, without_quantization
from tensorcore._models.folders import Model
from tensorcore._models.text import some_of

try:
    import accelerate
    import torch
    import transformers
except ImportError as error:
    raise ImportError(
        f"running a model on text needs {error.name}: pip install 'tensorcore[calibrate]'"
    ) from error

__all__ = ["Runner", "as_torch", "torch", "transformers"]

CONTEXT = 512

# Gives the values that a model runs with in place of a stored tensor's, in the same shape.
Reader = Callable[[StoredTensor], Any]


def as_torch(values: Any) -> torch.Tensor:
    """In float32, and in memory of its own."""
    if isinstance(values, tc.QuantizedTensor):
        return torch.from_numpy(values.dequantize("float32").numpy())
    return torch.from_numpy(tc.asarray(values).astype(tc.float32, copy=True).numpy())


class Runner:
    """Hidden states are float32, of shape (sequences, tokens, width).

    Only transformers' own classes are built, so no code in the model's folder is ever run.
    `stored` has the tensor for each of the network's parameters, tied ones included.
    """

    def __init__(self, model: Model) -> None:
        main = model.components[0]
        self._folder = model.root or model.path.parent
        with blaming(f"cannot run {model.path}"):
            if main.unread:
                raise ValueError(main.unread)
            if any(file.container == "gguf" for file in main.files):
                raise ValueError("it is GGUF; start from the transformers model")
            self.network = _empty_network(main.config)
            self.stored = _stored_parameters(self.network, main.tensors)
            self._list_name, self.blocks = _blocks_of(self.network)
        self._names = {module: name for name, module in self.network.named_modules()}
        self._arguments: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def read_tokens(self, path: str | os.PathLike[str], limit: int) -> torch.Tensor:
        """At most `limit` tokens of a text, as sequences of one length from all through it."""
        try:
            text = Path(path).read_text("utf-8")
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text: see byte {error.start}") from None
        if not (file := self._folder / "tokenizer.json").is_file():
            raise ValueError(f"{self._folder} has no {file.name}, which reading a text needs")
        tokenizer = _tokenizer(file)
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        if len(ids) < 2:
            raise ValueError(f"{path} has too little text to run a model on")
        empty = tokenizer.encode("a")
        start = (
            empty.ids[: empty.special_tokens_mask.index(0)]
            if 0 in empty.special_tokens_mask
            else []
        )
        longest = getattr(self.network.config, "max_position_embeddings", None) or CONTEXT
        length = max(min(CONTEXT, longest, limit, len(start) + len(ids)) - len(start), 1)
        available = len(ids) // length
        count = min(available, max(limit // (len(start) + length), 1))
        firsts = numpy.arange(count) * available // count * length
        tokens = torch.tensor([start + ids[first : first + length] for first in firsts])
        if tokens.max() >= self.network.get_input_embeddings().num_embeddings:
            raise ValueError(f"{file} gives tokens that the model has no embedding for")
        return tokens

    def weight_of(self, module: torch.nn.Module) -> StoredTensor:
        return self.stored[f"{self._names[module]}.weight"]

    @contextmanager
    def loaded(self, module: torch.nn.Module, read: Reader = read_values) -> Iterator[None]:
        """Within this, the module has its weights, which ask for no gradients."""
        with self._filled(list(module.modules()), read):
            yield

    def embed(self, tokens: torch.Tensor, read: Reader = read_values) -> torch.Tensor:
        """The first block's input. Blocks then take hidden states of this shape."""
        stand_ins = [_StandIn(block) for block in self.blocks]
        self._run_around_blocks(tokens, stand_ins, read)
        self._arguments = [each.arguments for each in stand_ins]
        return stand_ins[0].hidden

    def run_block(self, number: int, hidden: torch.Tensor) -> torch.Tensor:
        """The block must be `loaded`."""
        others, options = self._arguments[number]
        output = self.blocks[number](hidden, *others, **options)
        return output[0] if isinstance(output, tuple) else output  # type: ignore[no-any-return]

    def head_input(
        self, tokens: torch.Tensor, hidden: torch.Tensor, read: Reader = read_values
    ) -> torch.Tensor:
        """From the last block's output, what the output head multiplies."""
        return self._run_around_blocks(tokens, [_StandIn(b, hidden) for b in self.blocks], read)

    def logits(
        self,
        tokens: torch.Tensor,
        hidden: torch.Tensor,
        head: torch.nn.Module,
        read: Reader = read_values,
    ) -> torch.Tensor:
        """From the last block's output, with `head` in the output head's place."""
        own = self.network.get_output_embeddings()
        self.network.set_submodule(self._names[own], head)
        try:
            stand_ins = [_StandIn(block, hidden) for block in self.blocks]
            return self._run_around_blocks(tokens, stand_ins, read, self.network)
        finally:
            self.network.set_submodule(self._names[own], own)

    def _run_around_blocks(
        self, tokens: torch.Tensor, stand_ins: list["_StandIn"], read: Reader, top: Any = None
    ) -> torch.Tensor:
        base, embedding = top or self.network.base_model, self.network.get_input_embeddings()
        # Only the rows that the tokens name are widened to float32.
        rows, places = torch.unique(tokens, return_inverse=True)
        table = self.weight_of(embedding)

        def read_rows(stored: StoredTensor) -> Any:
            values = read(stored)
            if stored is not table:
                return values
            is_quantized = isinstance(values, tc.QuantizedTensor)
            return values.take(rows.numpy(), 0) if is_quantized else values[rows.numpy()]

        padding, embedding.padding_idx = embedding.padding_idx, None
        self.network.set_submodule(self._list_name, torch.nn.ModuleList(stand_ins))
        try:
            with self._filled(list(base.modules()), read_rows):
                output = base(places, attention_mask=torch.ones_like(places), use_cache=False)
        finally:
            self.network.set_submodule(self._list_name, self.blocks)
            embedding.padding_idx = padding
        return output[0]  # type: ignore[no-any-return]

    @contextmanager
    def _filled(self, modules: list[torch.nn.Module], read: Reader) -> Iterator[None]:
        empty = [(m, leaf, p) for m in modules for leaf, p in m.named_parameters(recurse=False)]
        try:
            for module, leaf, _ in empty:
                stored = self.stored[f"{self._names[module]}.{leaf}"]
                setattr(module, leaf, torch.nn.Parameter(as_torch(read(stored)), False))
                stored.release()
            yield
        finally:
            for module, leaf, parameter in empty:
                setattr(module, leaf, parameter)


class _StandIn(torch.nn.Module):
    """Takes a block's place, and notes its arguments. It gives `result`, or else its input."""

    def __init__(self, block: torch.nn.Module, result: torch.Tensor | None = None) -> None:
        super().__init__()
        # Some models read a block's settings, such as its kind of attention.
        vars(self).update({k: v for k, v in vars(block).items() if not k.startswith("_")})
        self._result = result

    def forward(self, hidden: torch.Tensor, *others: Any, **options: Any) -> torch.Tensor:
        self.hidden, self.arguments = hidden, (others, options)
        return hidden if self._result is None else self._result


def _tokenizer(file: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the only class that it raises
        raise ValueError(f"{file}: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _empty_network(config: dict[str, Any]) -> Any:
    kind = config.get("model_type")
    if not isinstance(kind, str):
        raise ValueError(f"it has no {CONFIG} that names a model_type")
    known = transformers.CONFIG_MAPPING
    if kind not in known or known[kind] not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ValueError(
            f"transformers has no causal language model of type {quoted(kind)}, and a "
            "repository's own code is never run"
        )
    # A config can also name an attention kernel on the Hub, which transformers would fetch.
    fields = {
        key: value
        for key, value in without_quantization(config).items()
        if key != "auto_map" and "implementation" not in key
    }
    builder: Any = transformers.AutoModelForCausalLM
    try:
        with accelerate.init_empty_weights(include_buffers=False):
            network = builder.from_config(
                known[kind].from_dict(fields), dtype=torch.float32, trust_remote_code=False
            )
    except Exception as error:  # transformers has no one class for a config that it cannot use
        raise ValueError(
            f"transformers refuses its {CONFIG}: {' '.join(str(error).split())}"
        ) from None
    return network.eval()


def _stored_parameters(network: Any, tensors: list[StoredTensor]) -> dict[str, StoredTensor]:
    prefix = f"{network.base_model_prefix}."
    by_name = {tensor.name.removeprefix(prefix): tensor for tensor in tensors}
    tied = network.get_expanded_tied_weights_keys(all_submodels=True)
    ties = {**{source: target for target, source in tied.items()}, **tied}
    known = {name.removeprefix(prefix) for name in network.state_dict()}
    others = [tensor for name, tensor in by_name.items() if name not in known]
    head = getattr(network.get_output_embeddings(), "weight", None)
    stored, missing = {}, []
    for name, parameter in network.named_parameters(remove_duplicate=False):
        spellings = [each.removeprefix(prefix) for each in (name, ties.get(name, name))]
        found = [by_name[each] for each in spellings if each in by_name]
        if not found and head is not None and parameter is head:
            # transformers renames some heads as it loads them, such as GPT-NeoX's embed_out.
            found = [t for t in others if t.shape == parameter.shape][:1]
        if not found:
            missing.append(name)
        elif found[0].shape != parameter.shape:
            raise ValueError(
                f"{quoted(found[0].name)} has shape {found[0].shape}, but {CONFIG} implies "
                f"{tuple(parameter.shape)}"
            )
        else:
            stored[name] = found[0]
    if missing:
        raise ValueError(f"it has no tensor under transformers' name {some_of(missing)}")
    buffers = network.state_dict().keys() - stored.keys()
    for name in buffers:
        if (tensor := by_name.get(name.removeprefix(prefix))) is not None:
            buffer = network.get_buffer(name)
            buffer.copy_(as_torch(read_values(tensor)).reshape(buffer.shape))
    return stored


def _blocks_of(network: Any) -> tuple[str, Any]:
    count = getattr(network.config, "num_hidden_layers", None)
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count and count:
            return name, module
    raise ValueError("its layers are not one list of blocks")
