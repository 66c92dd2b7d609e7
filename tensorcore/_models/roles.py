"""What each tensor of a model is for, judged by its name, its shape and its neighbours."""

import json
import re
from dataclasses import dataclass
from enum import Enum
from math import prod

import numpy

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import QuantizedLayout, checked_shape
from tensorcore._io.protocols import StoredTensor, TensorFile
from tensorcore._models.accuracy import widened
from tensorcore._models.chunks import read_chunks, read_values
from tensorcore._models.config import setting
from tensorcore._models.folders import Component, Model
from tensorcore._models.foreign import foreign_layouts

# With a tensor's name, the metadata key for the shape that it had before it was flattened.
SHAPE_KEY = "tensorcore.shape."

_BUFFER = re.compile(
    r"mask|inv_freq|freqs|^(cos|sin)$|(cos|sin)_cache|^running_|filters$|^window$|coords_table|^pe$"
)
_GAIN_OR_BIAS = re.compile(r"norm|bias|^ln(_|\d|$)|scale_shift|^(gamma|beta|a_log)$")
# As a layer's name, time_ is a diffusion model's matrix. As a parameter's, it is RWKV's decay.
_GAIN_PARAMETER = re.compile(r"^time_|(^|_)scales?$")
_EMBEDDING = re.compile(r"wte|wpe|lm_heads?|embed_(tokens|positions|in|out)|(tok|word)_embeddings?")
# These could also name plain data, such as a file of vectors to search.
_EMBEDDING_IN_A_MODEL = re.compile(r".*embed.*|(.*_)?embd?|shared|codebook|.*_tokens|rel_pos_.")
_HEAD = re.compile(r"output(_layer|_projection)?|head|proj_out|classifier|score|decoder|qa_outputs")
_LAST_LAYER_OF_A_HEAD = re.compile(r"(^|\.)(lm_head|head|classifier)\.(linear|fc|out_proj)\.")
_ROUTER = re.compile(r"(^|\.)(router|gate\.wg)\.")
_CONV1D = ("c_attn", "q_attn", "c_fc", "c_proj")
# A mask hides a position by adding a number at least this far below zero.
_MASKED = -1e4
_LONGEST_KERNEL = 31

Shape = tuple[int, ...]


class Role(Enum):
    WEIGHT = "weight"
    CONVOLUTION = "convolution"
    EMBEDDING = "embedding or output head"
    VECTOR = "gain or bias"
    BUFFER = "mask or buffer"
    ROUTER = "router of experts"
    FOREIGN = "quantized by another tool"
    FIXED = "llama.cpp runs it only as it is"
    NOT_FLOAT = "not a real float"


@dataclass(frozen=True, eq=False)
class ModelTensor:
    """Blocks run along `axis` of `blocked_shape`, in which a convolution's inputs are one axis.

    `name` begins with the subfolder, if the tensor is in one. `foreign` names the other tool, and
    `unread` is why its layout could not be read.
    """

    name: str
    stored: StoredTensor
    role: Role
    shape: Shape
    blocked_shape: Shape
    axis: int
    foreign: str | None = None
    unread: str | None = None

    @property
    def size(self) -> int:
        return self.stored.size


def classify(model: Model, axis: int | None = None) -> list[ModelTensor]:
    """`axis` takes the place of every matrix's input axis."""
    tensors = []
    for component in model.components:
        classifier = _Classifier(component, axis)
        for file in component.files:
            tensors += [classifier.classify(file, stored) for stored in file.tensors]
    return tensors


class _Classifier:
    def __init__(self, component: Component, axis: int | None) -> None:
        self._folder, self._config, self._axis = component.folder, component.config, axis
        self._foreign = foreign_layouts(component)
        self._unread = component.unread
        if component.unread and not self._foreign:
            raise ValueError(component.unread)
        self._shapes = shapes = {tensor.name: tensor.shape for tensor in component.tensors}
        is_npy = all(file.path.suffix.lower() == ".npy" for file in component.files)
        self._is_model = not is_npy and any(len(_words(name)) > 1 for name in shapes)
        self._has_experts = any("expert" in name for name in shapes)
        # GPT-2's Conv1D stores (in, out). Its c_attn and c_fc widen, which gives that away.
        self._has_conv1d = self._config.get("model_type") in ("gpt2", "openai-gpt") or any(
            _layer(name) in ("c_attn", "c_fc") and len(shape) == 2 and shape[1] > shape[0]
            for name, shape in shapes.items()
        )

    def classify(self, file: TensorFile, stored: StoredTensor) -> ModelTensor:
        name = f"{self._folder}/{stored.name}" if self._folder.parts else stored.name
        with blaming(f"tensor {quoted(name)}"):
            shape = _model_shape(file, stored)
            role = self._role(stored, shape)
            blocking = self._blocking(stored, shape, role)
        foreign = self._foreign.get(stored.name)
        return ModelTensor(name, stored, role, shape, *blocking, foreign, self._unread)

    def _role(self, stored: StoredTensor, shape: Shape) -> Role:
        if stored.name in self._foreign:
            return Role.FOREIGN
        if stored.kind != "float":
            return Role.NOT_FLOAT
        leaf, layer = _words(stored.name)[-1], _layer(stored.name)
        long_axes = [length for length in shape if length != 1]
        if _BUFFER.search(leaf) and (self._is_model or leaf.endswith("mask")):
            return Role.BUFFER
        if _is_mask(stored):
            return Role.BUFFER
        is_named_as_a_gain = _GAIN_OR_BIAS.search(layer) or _GAIN_PARAMETER.search(leaf)
        if len(long_axes) < 2 or (self._is_model and is_named_as_a_gain):
            return Role.VECTOR
        if len(shape) > 2 and shape[0] != 1 and _is_convolution(stored.name, shape):
            return Role.CONVOLUTION
        if self._is_embedding(stored.name, long_axes):
            return Role.EMBEDDING
        is_router = _ROUTER.search(stored.name) or (self._has_experts and layer == "gate")
        if is_router and shape[0] < shape[-1]:
            return Role.ROUTER
        return Role.CONVOLUTION if _is_convolution(stored.name, shape) else Role.WEIGHT

    def _is_embedding(self, name: str, long_axes: list[int]) -> bool:
        layer = _layer(name)
        if _EMBEDDING.fullmatch(layer):
            return True
        if not self._is_model:
            return False
        if _EMBEDDING_IN_A_MODEL.fullmatch(layer) or _LAST_LAYER_OF_A_HEAD.search(name):
            return True
        if len(long_axes) != 2:
            return False
        words = _words(name)
        is_in_a_block = any(word.isdecimal() for word in words[: words.index(layer)])
        has_a_row_for_each_token = long_axes[0] == setting(self._config, "vocab_size")
        return not is_in_a_block and (bool(_HEAD.fullmatch(layer)) or has_a_row_for_each_token)

    def _blocking(self, stored: StoredTensor, shape: Shape, role: Role) -> tuple[Shape, int]:
        is_matrix = role in (Role.WEIGHT, Role.CONVOLUTION, Role.EMBEDDING, Role.ROUTER)
        if self._axis is not None and is_matrix:
            if not -len(shape) <= self._axis < len(shape):
                raise ValueError(f"--axis {self._axis} is out of range for its shape {shape}")
            return shape, self._axis % len(shape)
        if isinstance(stored.layout, QuantizedLayout):
            return stored.shape, stored.layout.axis
        # Flax and Keras put a kernel's outputs last.
        is_kernel = _words(stored.name)[-1].startswith("kernel")
        if role is Role.CONVOLUTION:
            if is_kernel:
                return (prod(shape[:-1]), shape[-1]), 0
            return (shape[0], prod(shape[1:])), 1
        if role is Role.WEIGHT and (is_kernel or self._is_transposed(stored.name, shape)):
            return shape, len(shape) - 2
        return shape, max((axis for axis, length in enumerate(shape) if length != 1), default=0)

    def _is_transposed(self, name: str, shape: Shape) -> bool:
        """Whether a weight is stored (in, out)."""
        if len(shape) == 3:
            return self._are_experts_transposed(name.rpartition(".")[0])
        bias = self._shapes.get(name.removesuffix("weight") + "bias")
        if bias in (shape[:1], shape[1:]) and shape[0] != shape[1]:
            return bias == shape[1:]
        return self._has_conv1d and _layer(name) in _CONV1D

    def _are_experts_transposed(self, experts: str) -> bool:
        """gate_up_proj has twice as many outputs as down_proj has inputs, which gives that away."""
        up, down = (self._shapes.get(f"{experts}.{leaf}") for leaf in ("gate_up_proj", "down_proj"))
        if up and down and len(up) == len(down) == 3:
            return up[1:] == (down[2], 2 * down[1])
        family = str(self._config.get("model_type"))
        return "experts" in experts and family.startswith(("gpt_oss", "llama4"))


def _words(name: str) -> list[str]:
    return re.split(r"[./]", name.lower())


def _layer(name: str) -> str:
    """The word that says most of a tensor: "q_proj" of "layers.0.q_proj.weight"."""
    telling = [w for w in _words(name) if w not in ("weight", "kernel") and not w.isdecimal()]
    return telling[-1] if telling else _words(name)[-1]


def _is_convolution(name: str, shape: Shape) -> bool:
    """The other tensors of three axes are stacks of matrices, such as experts."""
    if len(shape) == 3:
        return shape[-1] <= _LONGEST_KERNEL or "conv" in name.lower()
    return len(shape) > 3


def _model_shape(file: TensorFile, stored: StoredTensor) -> Shape:
    text = file.metadata.get(SHAPE_KEY + stored.name)
    if text is None or not re.fullmatch(r"\[[\d, ]*\]", text):
        return stored.shape
    shape = checked_shape(json.loads(text))
    return shape if prod(shape) == stored.size else stored.shape


def _is_mask(stored: StoredTensor) -> bool:
    """Whether it holds both zeros and ones, or zeros and huge negatives, and nothing else."""
    if isinstance(stored.layout, QuantizedLayout) or not stored.size:
        return False
    values = read_values(stored)
    corner = widened(tc.asarray(values[(*(slice(2) for _ in stored.shape[:4]), ...)]))
    if not ((corner == 0) | (corner == 1) | (corner <= _MASKED)).all():
        return False
    counts = numpy.zeros(3, numpy.int64)
    for _, chunk in read_chunks(stored, values):
        wide = widened(chunk)
        found = [numpy.count_nonzero(flags) for flags in (wide == 0, wide == 1, wide <= _MASKED)]
        if sum(found) != wide.size:
            return False
        counts += found
    zeros, ones, masked = map(bool, counts)
    return zeros and ones != masked
