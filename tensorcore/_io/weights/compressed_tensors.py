"""compressed-tensors, which llm-compressor writes and vLLM and transformers load."""

from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy

from tensorcore._core.array import Array
from tensorcore._core.views import reinterpreted, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.registry import dtype
from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.configs import Config, Settings, length, option, records, tile
from tensorcore._io.weights.groups import group_size, is_reordered, order_by_group, permutation
from tensorcore._io.weights.layers import (
    BYTE,
    CODE_FORMATS,
    E2M1,
    E4M3,
    E8M0,
    FLOAT32,
    FLOATS,
    INT8,
    INT32,
    Entries,
    Entry,
    Join,
    Layer,
    Shape,
    Weight,
    ceil_div,
)
from tensorcore._io.weights.packing import (
    fields,
    flip_sign_bits,
    signed,
    swapped,
    transposed,
    unsigned,
    word_count,
)
from tensorcore._io.weights.scaled import read_as, require_per_block, unpacked_shape
from tensorcore._ops.cast.convert import copied, reshape
from tensorcore._ops.exchange.exporting import to_native, to_scalar
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._quant.schemes import Scheme

NAME = "compressed-tensors"

FLOAT_ELEMENTS = {4: E2M1, 6: dtype("float6_e2m3fn"), 8: E4M3}
_FORMATS = (
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp6-pack-quantized", "mxfp8-quantized"),
)
_INDICES = (INT32, signed(64))


class Group(NamedTuple):
    """The `weights` of one of the config's groups."""

    is_float: bool
    bits: int
    block: int | str | tuple[int, int]
    is_symmetric: bool = True
    has_global_scale: bool = False

    def __str__(self) -> str:
        kind = f"{'float' if self.is_float else 'int'}{self.bits}"
        if isinstance(self.block, tuple):
            return f"{kind} in tiles of {self.block[0]} x {self.block[1]}"
        if isinstance(self.block, int):
            return f"{kind} in groups of {self.block}"
        return f"{kind} with a scale per {self.block}"


# With no config, these are told apart by their shapes.
_SELF_DESCRIBING = (
    Group(True, 4, 16, has_global_scale=True),
    *(Group(True, bits, 32) for bits in FLOAT_ELEMENTS),
    *(Group(is_float, 8, block) for is_float in (True, False) for block in ("row", "tensor")),
)


class Parts(NamedTuple):
    codes: Entry
    scales: Entry
    zero_points: Entry | None
    global_scale: Entry | None
    shape: Entry | None
    indices: Entry | None


def find(entries: Entries, is_declared: bool) -> list[str]:
    scaled = [
        stem
        for stem in entries.stems("weight_scale")
        if is_declared or entries.dtype(f"{stem}weight") in CODE_FORMATS
    ]
    return list(dict.fromkeys([*entries.stems("weight_packed", "weight_global_scale"), *scaled]))


def joiner(config: Config) -> Join:
    if config.method is None:
        return _join_undeclared
    settings = config.settings
    sparsity = option(option(settings, "sparsity_config", {}, dict), "format", "dense", str)
    if sparsity != "dense":
        raise ValueError(f"compressed-tensors' {quoted(sparsity)} layout is not read")
    if settings.get("transform_config"):
        raise ValueError("compressed-tensors' rotated weights (transform_config) are not read")
    groups = []
    by_name: dict[str, Group] = {}
    for record in records(settings, "config_groups"):
        if weights := option(record, "weights", None, dict):
            default = option(settings, "format", "mixed-precision", str)
            if (format := option(record, "format", default, str)) not in _FORMATS:
                raise ValueError(f"compressed-tensors' {quoted(format)} layout is not read")
            groups.append(group := _group(weights))
            targets = option(record, "targets", [], list)
            by_name |= {f"{name}.": group for name in targets if isinstance(name, str)}
    return partial(_join, list(dict.fromkeys(groups)), by_name)


def has_weights(config: Config) -> bool:
    """A config may quantize only activations, or the KV cache."""
    return any(group.get("weights") for group in records(config.settings, "config_groups"))


def _group(weights: Settings) -> Group:
    kind, bits = option(weights, "type", "int", str).lower(), length(weights, "num_bits", 8)
    if not ((kind == "int" and bits <= 8) or (kind == "float" and bits in FLOAT_ELEMENTS)):
        raise ValueError(f"compressed-tensors' {quoted(kind)} type of {bits} bits is not read")
    implied = {None: "tensor", -1: "channel"}.get(option(weights, "group_size", None, int), "group")
    strategy = option(weights, "strategy", implied, str).lower()
    block: int | str | tuple[int, int] | None
    if strategy in ("group", "tensor_group"):
        block = group_size(weights) or "row"
    elif strategy == "block":
        block = tile(weights, "block_structure")
    else:
        block = {"tensor": "tensor", "channel": "row"}.get(strategy)
    if block is None:
        raise ValueError(f"the config's strategy {quoted(strategy)} gives no block of weights")
    is_symmetric = option(weights, "symmetric", True, bool)
    return Group(kind == "float", bits, block, is_symmetric, strategy == "tensor_group")


def _parts(layer: Layer) -> Parts:
    def optional(ending: str, *formats: DType) -> Entry | None:
        return layer.take(ending, formats) if layer.has(ending) else None

    is_packed = layer.has("weight_packed") or not layer.has("weight")
    ending, formats = ("weight_packed", [INT32, BYTE]) if is_packed else ("weight", [INT8, E4M3])
    return Parts(
        layer.take(ending, formats, [2, 3]),
        layer.take("weight_scale", [*FLOATS, E4M3, E8M0, BYTE]),
        optional("weight_zero_point", INT32, INT8, BYTE, E4M3),
        optional("weight_global_scale", FLOAT32),
        optional("weight_shape", *_INDICES),
        optional("weight_g_idx", *_INDICES),
    )


def _join(groups: list[Group], by_name: dict[str, Group], layer: Layer) -> Weight:
    """Other targets are classes, which a file does not name, or regular expressions.

    Those could take any time to match, and the shapes tell just as well which group a layer has.
    """
    choices = [by_name[layer.stem]] if layer.stem in by_name else groups
    return _only_fit(f"{layer.stem}weight", _parts(layer), choices)


def _join_undeclared(layer: Layer) -> Weight:
    parts = _parts(layer)
    try:
        return _only_fit(f"{layer.stem}weight", parts, list(_SELF_DESCRIBING))
    except ValueError:
        raise ValueError(
            "it cannot be read without the config.json that it was saved with"
        ) from None


def _only_fit(name: str, parts: Parts, groups: list[Group]) -> Weight:
    fits: dict[object, Weight] = {}
    errors = []
    for group in groups:
        try:
            weight = _weight(name, parts, group)
        except ValueError as error:
            errors.append(error)
        else:
            fits.setdefault(_meaning(weight), weight)
    if len(fits) > 1:
        raise ValueError("its shapes fit several of the config's groups")
    if not fits:
        raise errors[0] if errors else ValueError("the config has no group of weights")
    return next(iter(fits.values()))


def _meaning(weight: Weight) -> object:
    """Equal for schemes that give the same values, such as "row" and a block of a row's length."""
    scheme, (rows, columns) = weight.scheme, weight.shape[-2:]
    block_rows = rows if scheme.block == "tensor" else min(scheme.block_rows, rows)
    block = min(scheme.block_columns, columns) if isinstance(scheme.block_columns, int) else columns
    return scheme.element, scheme.zero_point, block_rows, block


def _weight(name: str, parts: Parts, group: Group) -> Weight:
    source = f"the config's {group}"
    is_words = parts.codes.dtype is INT32
    element = _element(parts, group, source)
    shape = _stated_shape(parts) if is_words else unpacked_shape(parts.codes, element)
    is_padded = is_words and _is_padded(parts.codes, shape, group.bits, source)
    if isinstance(group.block, int) and shape[-1] % min(group.block, shape[-1]):
        raise ValueError(f"its rows of {shape[-1]} do not divide into {source}")
    if group.has_global_scale != (parts.global_scale is not None):
        raise ValueError(f"its weight_global_scale does not agree with {source}")
    if parts.global_scale:
        parts.global_scale.require((1,), (), source=source)
    points = _zero_points(parts, group, source)
    order = _column_groups(parts, group, shape, source)
    scheme = Scheme(
        element,
        block=group.block,
        scale=E8M0 if parts.scales.dtype is BYTE else parts.scales.dtype,
        zero_point=points is not None,
        tensor_scale=group.has_global_scale,
        permuted=order is not None,
    )
    per_block = require_per_block(parts.scales, scheme, shape, source)
    if points and points.dtype is INT32:
        *outer, rows, columns = per_block
        per_word = 32 // group.bits
        words = ceil_div(rows, per_word) if is_padded else word_count(rows, group.bits)
        points.require((*outer, words, columns), source=source)
    elif points:
        require_per_block(points, scheme, shape, source)

    def planes() -> dict[str, Any]:
        codes = parts.codes.read()
        if is_words:
            codes = _unpacked(codes, element, shape[-1], is_padded)
        result: dict[str, Any] = {
            "codes": reinterpreted(codes, element),
            "scales": read_as(parts.scales, scheme.scale_format, per_block),
        }
        if points and points.dtype is INT32:
            by_column = _unpacked(transposed(points.read()), element, per_block[-2], is_padded)
            result["zero_points"] = copied(swapped(by_column))
        elif points:
            result["zero_points"] = reshape(points.read(), per_block)
        if parts.global_scale:
            result["tensor_scale"] = reciprocal(to_scalar(parts.global_scale.read()))
        if order:
            result["permutation"] = columns = permutation(order_by_group(order))
            result["codes"] = gather(result["codes"], len(shape) - 1, (columns,), (None,))
        return result

    points_format = points and (element if points.dtype is INT32 else points.dtype)
    return Weight(name, scheme, shape, planes, points_format)


@in_default_float_mode
def reciprocal(scale: float) -> float:
    """Between a tensor scale and `weight_global_scale`, which divides. Both are float32."""
    with numpy.errstate(all="ignore"):
        return float(numpy.float32(1 / numpy.float64(scale)))


def _element(parts: Parts, group: Group, source: str) -> DType:
    stored = parts.codes.dtype
    if group.is_float and stored is (E4M3 if group.bits == 8 else BYTE):
        return FLOAT_ELEMENTS[group.bits]
    if not group.is_float and stored is INT8:
        return INT8
    if not group.is_float and stored is INT32:
        # Words hold offset binary. If the zero points are words too, the two offsets cancel.
        points = parts.zero_points
        is_offset = not group.is_symmetric and points is not None and points.dtype is INT32
        return unsigned(group.bits) if is_offset else signed(group.bits)
    raise ValueError(f"{quoted(parts.codes.name)} is {stored}, which does not hold {source}")


def _stated_shape(parts: Parts) -> Shape:
    if parts.shape is None:
        raise ValueError("its weight_shape is missing")
    parts.shape.require((len(parts.codes.shape),), source="a length for each axis")
    shape = tuple(to_native(parts.shape.read()).tolist())
    if min(shape) < 1:
        raise ValueError(f"its weight_shape cannot be {shape}")
    return shape


def _is_padded(packed: Entry, shape: Shape, bits: int, source: str) -> bool:
    """Older releases let no field cross from one word into the next."""
    *outer, count = shape
    dense, padded = (*outer, word_count(count, bits)), (*outer, ceil_div(count, 32 // bits))
    packed.require(dense, padded, source=f"the weight_shape {shape} and {source}")
    return packed.shape != dense


def _zero_points(parts: Parts, group: Group, source: str) -> Entry | None:
    points = parts.zero_points
    if not group.is_symmetric:
        if points is None:
            raise ValueError(f"its weight_zero_point is missing, but {source} is asymmetric")
        if points.dtype is INT32 and parts.codes.dtype is not INT32:
            raise ValueError("its weight_zero_point is packed, and its weight is not")
        return points
    # Older releases saved a symmetric layer's zeros.
    if points and (points.dtype is INT32 or to_native(points.read()).any()):
        raise ValueError(f"it has zero points, but {source} is symmetric")
    return None


def _column_groups(parts: Parts, group: Group, shape: Shape, source: str) -> Entry | None:
    """`weight_g_idx`, if it reorders the columns. It holds -1 where it was never set."""
    indices = parts.indices
    if indices is None or (to_native(indices.read()) == -1).all():
        return None
    indices.require(shape[-1:], source=f"{shape[-1]} columns")
    if not isinstance(group.block, int):
        raise ValueError(f"it has a weight_g_idx, but {source} has no groups")
    return indices if is_reordered(indices, group.block) else None


def _unpacked(words: Array, element: DType, count: int, is_padded: bool) -> Array:
    bits = element.bits
    if not is_padded:
        is_signed = element is signed(bits)
        return fields(flip_sign_bits(words, bits, count) if is_signed else words, element, count)
    *outer, length = words.shape
    per_word = 32 // bits
    by_word = _unpacked(reshape(words, (prod(words.shape), 1)), element, per_word, False)
    codes = reshape(copied(by_word), (*outer, length * per_word))
    return subview(codes, (..., slice(count)))
