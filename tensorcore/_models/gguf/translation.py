"""A transformers model as llama.cpp expects it: tensors renamed and reordered, and metadata."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import AnyLayout, Layout, QuantizedLayout
from tensorcore._io.protocols import StoredTensor, stored_tensor
from tensorcore._models.chunks import read_chunks, read_values
from tensorcore._models.config import CONFIG
from tensorcore._models.folders import Model, model_name
from tensorcore._models.gguf.architectures import ARCHITECTURES, HEAD, Architecture, Part
from tensorcore._models.gguf.hyperparameters import Hyperparameters, read_hyperparameters
from tensorcore._models.gguf.vocabulary import read_vocabulary
from tensorcore._models.text import some_of

# llama.cpp works these out for itself.
_BUFFER = re.compile(r".*\.(rotary_emb\.inv_freq|attn\.(masked_)?bias)|rotary_emb\.inv_freq")
_ADVICE = (
    "For other models, run llama.cpp's convert_hf_to_gguf.py, and then convert the GGUF file "
    "that it writes"
)

Move = Callable[[StoredTensor], StoredTensor]


class Translation(NamedTuple):
    """`sources` has the name that each tensor had before.

    `moves` has the function that made it, which also takes that tensor in another format.
    """

    tensors: list[StoredTensor]
    metadata: dict[str, Any]
    sources: dict[str, str]
    moves: dict[str, Move]


def translate(model: Model) -> Translation:
    """Checks every name and shape, and reads no weights but a tied head's."""
    try:
        with blaming(f"cannot make a GGUF model of {model.path}"):
            return _translate(model)
    except ValueError as error:
        raise ValueError(f"{error}. {_ADVICE}") from None


def _translate(model: Model) -> Translation:
    main, *others = model.components
    kind = main.config.get("model_type")
    if kind is None:
        raise ValueError(f"it has no {CONFIG} that names a model_type")
    if not isinstance(kind, str) or kind not in ARCHITECTURES:
        raise ValueError(f"its model_type is {quoted(kind)}, not one of {', '.join(ARCHITECTURES)}")
    if main.unread:
        raise ValueError(main.unread)
    if others:
        raise ValueError(f"it has more weights in {others[0].folder}")
    architecture = ARCHITECTURES[kind]
    with blaming(CONFIG):
        hyperparameters = read_hyperparameters(architecture, main.config)
    tensors, sources, moves = _tensors(architecture, hyperparameters, main.tensors)
    if (divisors := hyperparameters.rope_divisors) is not None:
        layout = Layout(tc.float32, divisors.shape)
        tensors.append(stored_tensor("rope_freqs.weight", layout, partial(tc.asarray, divisors)))
    folder = model.root or model.path.parent
    metadata = {
        "general.architecture": architecture.name,
        "general.type": "model",
        "general.name": model_name(folder),
        **hyperparameters.metadata,
        **read_vocabulary(folder, main.config, hyperparameters.sizes["vocabulary"]),
    }
    return Translation(tensors, metadata, sources, moves)


def gguf_name(config: dict[str, Any], name: str) -> str | None:
    """llama.cpp's name for a transformers weight. Other architectures often share Llama's."""
    architecture = ARCHITECTURES.get(str(config.get("model_type")), ARCHITECTURES["llama"])
    module = name.removeprefix(architecture.prefix).removesuffix(".weight")
    if found := re.fullmatch(rf"{architecture.blocks}\.(\d+)\.(.+)", module):
        part = architecture.block.get(found[2])
        return f"blk.{found[1]}.{part.name}.weight" if part else None
    part = architecture.parts.get(module)
    return f"{part.name}.weight" if part else None


def _parts(architecture: Architecture, blocks: int) -> Iterator[tuple[str, Part]]:
    yield from architecture.parts.items()
    for number in range(blocks):
        for module, part in architecture.block.items():
            numbered = part._replace(name=f"blk.{number}.{part.name}")
            yield f"{architecture.blocks}.{number}.{module}", numbered


def _tensors(
    architecture: Architecture, hyperparameters: Hyperparameters, stored: list[StoredTensor]
) -> tuple[list[StoredTensor], dict[str, str], dict[str, Move]]:
    unplaced = {tensor.name.removeprefix(architecture.prefix): tensor for tensor in stored}
    if len(unplaced) < len(stored):
        raise ValueError(f"it has tensors both with and without {architecture.prefix!r} in front")
    embedding = unplaced.get(f"{next(iter(architecture.parts))}.weight")
    tensors, sources, moves = [], {}, dict[str, Move]()
    head = hyperparameters.sizes["head"]
    for module, part in _parts(architecture, hyperparameters.blocks):
        shape = tuple(hyperparameters.sizes[size] for size in part.shape.split())
        for leaf, is_needed in (("weight", True), ("bias", part.bias)):
            if is_needed is False:
                continue
            source = unplaced.pop(f"{module}.{leaf}", None)
            may_be_tied = module == HEAD and hyperparameters.is_tied
            if may_be_tied and (source is None or _are_equal(source, embedding)):
                continue
            if source is not None:
                name, own_shape = f"{part.name}.{leaf}", shape if leaf == "weight" else shape[:1]
                moves[name] = partial(_moved, name=name, part=part, shape=own_shape, head=head)
                tensors.append(moves[name](source))
                sources[name] = source.name
            elif is_needed:
                raise ValueError(f"it lacks {module}.{leaf}")
    if strays := [tensor.name for name, tensor in unplaced.items() if not _BUFFER.fullmatch(name)]:
        raise ValueError(f"llama.cpp's {architecture.name} has no place for {some_of(strays)}")
    return tensors, sources, moves


def _are_equal(first: StoredTensor, second: StoredTensor | None) -> bool:
    if second is None or first.shape != second.shape:
        return False
    pairs = zip(*(read_chunks(each, read_values(each)) for each in (first, second)), strict=True)
    return all(tc.all(lhs == rhs) for (_, lhs), (_, rhs) in pairs)


def _moved(
    source: StoredTensor, name: str, part: Part, shape: tuple[int, ...], head: int
) -> StoredTensor:
    is_transposed = part.transposed and len(shape) == 2
    expected = shape[::-1] if is_transposed else shape
    if source.kind != "float" or source.layout is None:
        raise ValueError(f"{quoted(source.name)} is {source.format}, not a float")
    if source.shape != expected:
        raise ValueError(
            f"{quoted(source.name)} has shape {source.shape}, but {CONFIG} implies {expected}"
        )
    steps: list[Callable[[Any], Any]] = []
    layout: AnyLayout = source.layout
    if len(shape) == 1 or name == "position_embd.weight":
        # llama.cpp adds and multiplies these elementwise, which it does only in float32.
        layout = Layout(tc.float32, shape)
        steps.append(lambda values: tc.asarray(values).astype(tc.float32))
    elif not isinstance(layout, QuantizedLayout):
        layout = Layout(layout.dtype.scalar, shape)
    elif is_transposed:
        layout = layout._replace(axis=1 - layout.axis)
    if is_transposed:
        steps.append(lambda values: values.T)
    if part.interleaved:
        rows = numpy.arange(shape[0]).reshape(-1, 2, head // 2).transpose(0, 2, 1).ravel()
        if isinstance(layout, QuantizedLayout) and not _has_blocks_within_rows(layout):
            layout = Layout(tc.float32, shape)
        is_plain = isinstance(layout, Layout)
        steps.append(lambda values: tc.asarray(values)[rows] if is_plain else values.take(rows, 0))

    def read() -> Any:
        values = read_values(source)
        for step in steps:
            values = step(values)
        return values

    return stored_tensor(name, layout, read, source.release)


def _has_blocks_within_rows(layout: QuantizedLayout) -> bool:
    return layout.axis == 1 and layout.scheme.block_rows == 1 and not layout.scheme.flat_scales
