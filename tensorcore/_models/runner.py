"""Running a causal language model through transformers, with one block's weights in memory."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.protocols import StoredTensor
from tensorcore._models.chunks import read_chunks, read_values
from tensorcore._models.config import CONFIG, without_quantization
from tensorcore._models.folders import Model
from tensorcore._models.text import some_of
from tensorcore._models.tokenizing import read_sequences

try:
    import accelerate
    import torch
    import transformers

    from tensorcore._models.experts import ExpertLinear, name_in_network, split_experts
except ImportError as error:
    raise ImportError(
        f"running a model on text needs {error.name}: pip install accelerate torch transformers"
    ) from error

__all__ = [
    "ExpertLinear",
    "Runner",
    "as_torch",
    "input_axis",
    "read_finite",
    "return_free_memory",
    "rows_of",
    "torch",
    "transformers",
]

CONTEXT = 512
_TRIAL_TOKENS = ((9, 4, 12, 6), (5, 14, 14, 8))

# Gives the values that a model runs with in place of a stored tensor's, in the same shape.
Reader = Callable[[StoredTensor], Any]


def as_torch(values: Any) -> torch.Tensor:
    """In float32, and in memory of its own."""
    if isinstance(values, tc.QuantizedTensor):
        return torch.from_numpy(values.dequantize("float32").numpy())
    return torch.from_numpy(tc.asarray(values).astype(tc.float32, copy=True).numpy())


def input_axis(module: torch.nn.Module) -> int | None:
    """Of a linear layer's weight. None for any other module."""
    if isinstance(module, torch.nn.Linear):
        return 1
    return 0 if isinstance(module, transformers.Conv1D) else None


def return_free_memory() -> None:
    """To the system. torch allocates with malloc and we do not, so neither reuses the other's."""
    tc.empty_cache()
    # Only glibc has this function.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def rows_of(values: Any, rows: torch.Tensor) -> Any:
    is_quantized = isinstance(values, tc.QuantizedTensor)
    return values.take(rows.numpy(), 0) if is_quantized else values[rows.numpy()]


def read_finite(stored: StoredTensor) -> Any:
    """NaN would spread through the model, and be noticed in some other tensor."""
    values = read_values(stored)
    if not all(tc.all(tc.isfinite(chunk)) for _, chunk in read_chunks(stored, values)):
        raise ValueError(f"{quoted(stored.name)} holds NaN or infinity, so the model cannot run")
    return values


class Runner:
    """Hidden states are float32, of shape (sequences, tokens, width).

    Only transformers' own classes are built, so no code in the model's folder is ever run.
    `stored` has the tensor for each of the network's parameters, tied ones included, and `names`
    has each module's name.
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
            split_experts(self.network, (tensor.name for tensor in main.tensors))
            self.stored = _stored_parameters(self.network, main.tensors)
            self._list_name, self.blocks = _blocks_of(self.network)
            self.names = {module: name for name, module in self.network.named_modules()}
            self._arguments: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
            # For each block that gives a tuple, what stands in for all but its hidden states.
            self._extras: dict[torch.nn.Module, tuple[None, ...]] = {}
            self._check_blocks()

    def read_tokens(self, path: str | os.PathLike[str], limit: int) -> torch.Tensor:
        """At most `limit` tokens of a text, as sequences of one length from all through it."""
        file = self._folder / "tokenizer.json"
        longest = getattr(self.network.config, "max_position_embeddings", None) or CONTEXT
        tokens = torch.tensor(read_sequences(path, file, limit, min(CONTEXT, longest)))
        if tokens.max() >= self.network.get_input_embeddings().num_embeddings:
            raise ValueError(f"{file} gives tokens that the model has no embedding for")
        return tokens

    def weight_of(self, module: torch.nn.Module) -> StoredTensor:
        return self.stored[f"{self.names[module]}.weight"]

    @contextmanager
    def loaded(self, module: torch.nn.Module, read: Reader = read_values) -> Iterator[None]:
        """Within this, the module has its weights, which ask for no gradients."""
        with self._filled(list(module.modules()), read):
            yield

    def embed(self, tokens: torch.Tensor, read: Reader = read_values) -> torch.Tensor:
        """The first block's input. Blocks then take hidden states of this shape."""
        stand_ins = self._skipping()
        self._run_around_blocks(tokens, stand_ins, read)
        self._arguments = [each.arguments for each in stand_ins]
        return stand_ins[0].hidden

    def run_block(self, number: int, hidden: torch.Tensor) -> torch.Tensor:
        """The block must be `loaded`."""
        others, options = self._arguments[number]
        output = self.blocks[number](hidden, *others, **options)
        return output[0] if self.blocks[number] in self._extras else output  # type: ignore[no-any-return]

    def head_input(
        self, tokens: torch.Tensor, hidden: torch.Tensor, read: Reader = read_values
    ) -> torch.Tensor:
        """From the last block's output, what the output head multiplies."""
        return self._run_around_blocks(tokens, self._skipping(hidden), read)

    def logits(
        self,
        tokens: torch.Tensor,
        hidden: torch.Tensor,
        head: torch.nn.Module,
        read: Reader = read_values,
    ) -> torch.Tensor:
        """From the last block's output, with `head` in the output head's place."""
        own = self.network.get_output_embeddings()
        self.network.set_submodule(self.names[own], head)
        try:
            return self._run_around_blocks(tokens, self._skipping(hidden), read, self.network)
        finally:
            self.network.set_submodule(self.names[own], own)

    def _check_blocks(self) -> None:
        """Some models pass more than hidden states between blocks, and would be run wrongly."""
        tokens = torch.tensor(_TRIAL_TOKENS) % self.network.get_input_embeddings().num_embeddings
        stand_ins = [_StandIn(block, partial(self._call, block)) for block in self.blocks]
        try:
            expected = self._run_around_blocks(tokens, stand_ins, read_values, renumbers=False)
            sequences = torch.split(tokens, 1)
            states = [self.embed(each) for each in sequences]
            for number, block in enumerate(self.blocks):
                with self.loaded(block):
                    states = [self.run_block(number, hidden) for hidden in states]
            found = torch.cat(list(map(self.head_input, sequences, states)))
            differs = (found - expected).norm() > 1e-2 * expected.norm()
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each model's code fails in a way of its own
            reason = " ".join(str(error).split())
            raise ValueError(f"it does not run one block at a time: {reason}") from error
        if differs:
            raise ValueError("it gives other results when it runs one block at a time")

    def _call(self, block: torch.nn.Module, *arguments: Any, **options: Any) -> Any:
        with self.loaded(block):
            output = block(*arguments, **options)
        if isinstance(output, tuple | list):
            self._extras[block] = (None,) * (len(output) - 1)
        return output

    def _skipping(self, result: torch.Tensor | None = None) -> list["_StandIn"]:
        """Stand-ins that give `result`, or else their input."""

        def skip(block: torch.nn.Module, hidden: torch.Tensor, /, *_: Any, **__: Any) -> Any:
            output = hidden if result is None else result
            return (output, *self._extras[block]) if block in self._extras else output

        return [_StandIn(block, partial(skip, block)) for block in self.blocks]

    def _run_around_blocks(
        self,
        tokens: torch.Tensor,
        stand_ins: list["_StandIn"],
        read: Reader,
        top: Any = None,
        renumbers: bool = True,
    ) -> torch.Tensor:
        base, embedding = top or self.network.base_model, self.network.get_input_embeddings()
        # Only the rows that the tokens name are widened to float32.
        rows, places = torch.unique(tokens, return_inverse=True)
        if not renumbers:
            rows, places = torch.arange(int(tokens.max()) + 1), tokens
        table = self.weight_of(embedding)

        def read_rows(stored: StoredTensor) -> Any:
            return rows_of(read(stored), rows) if stored is table else read(stored)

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
                stored = self.stored[f"{self.names[module]}.{leaf}"]
                setattr(module, leaf, torch.nn.Parameter(as_torch(read(stored)), False))
                stored.release()
            yield
        finally:
            for module, leaf, parameter in empty:
                setattr(module, leaf, parameter)


class _StandIn(torch.nn.Module):
    """Takes a block's place, notes its arguments, and passes them to `answer`."""

    def __init__(self, block: torch.nn.Module, answer: Callable[..., Any]) -> None:
        super().__init__()
        # Some models read a block's settings, such as its kind of attention.
        vars(self).update({k: v for k, v in vars(block).items() if not k.startswith("_")})
        self._answer = answer

    def forward(self, hidden_states: torch.Tensor, *others: Any, **options: Any) -> Any:
        self.hidden, self.arguments = hidden_states, (others, options)
        return self._answer(hidden_states, *others, **options)


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """A config, or one inside it, can also name a kernel on the Hub for transformers to fetch."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key != "auto_map" and "implementation" not in key
    }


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
    fields = _without_code(without_quantization(config))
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
    by_name = {name_in_network(tensor.name).removeprefix(prefix): tensor for tensor in tensors}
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
        is_mixture = any("expert" in name for name in missing)
        why = "; of the mixtures of experts that transformers fuses, only some can be run"
        raise ValueError(
            f"it has no tensor under transformers' name {some_of(missing)}{why * is_mixture}"
        )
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
