"""How tensors that safetensors cannot name are kept in it, and described in its metadata.

Files of every version ever written must stay readable. docs/files.md specifies the format.
"""

import json
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

from tensorcore._dtypes import registry
from tensorcore._dtypes.custom import restore_float
from tensorcore._dtypes.descriptor import DType
from tensorcore._io.containers.safetensors_header import TYPE_NAMES, Header, field, parse_object
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import AnyLayout, Layout, QuantizedLayout, checked_shape
from tensorcore._quant.schemes import Scheme

KEY = "tensorcore"
VERSION = 2

_FLAGS = ("offset", "permuted", "flat_scales")
_BYTE = registry.dtype("uint8")
_FLOAT_FIELDS = {
    "exponent_bits": int,
    "mantissa_bits": int,
    "bias": int,
    "specials": str,
    "signed": bool,
}


class Contents(NamedTuple):
    """The tensors of one file. `plane_names` gives a quantized one's entries, by role."""

    layouts: dict[str, AnyLayout]
    plane_names: dict[str, dict[str, str]]
    metadata: dict[str, str]


def name_planes(layouts: Mapping[str, AnyLayout], guarded: bool) -> dict[str, dict[str, str]]:
    """Each plane's entry. Guarded codes keep their tensor's name, so no loader misses it."""
    taken = set(layouts)

    def free(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    return {
        name: {
            role: name if guarded and role == "codes" else free(f"{name}.{role}")
            for role in layout.planes
        }
        for name, layout in layouts.items()
        if isinstance(layout, QuantizedLayout)
    }


def to_entries(contents: Contents, guarded: bool) -> tuple[dict[str, Layout], dict[str, str]]:
    """The container's entries and metadata.

    With `guarded`, packed bytes get another rank than their tensor, so that another program's
    model loader raises an error and does not take them for values.
    """
    entries: dict[str, Layout] = {}
    packed, quantized = {}, {}

    def add(name: str, layout: Layout, as_bytes: bool) -> None:
        entries[name] = layout
        if as_bytes:
            flat = (layout.nbytes,) if len(layout.shape) > 1 else (layout.nbytes, 1)
            is_guarded = guarded and name in contents.layouts
            entries[name] = Layout(_BYTE, flat) if is_guarded else _as_bytes(layout)
            packed[name] = {"dtype": describe_dtype(layout.dtype), "shape": layout.shape}

    for name, layout in contents.layouts.items():
        if isinstance(layout, Layout):
            add(name, layout, not is_native(layout))
            continue
        names = contents.plane_names[name]
        quantized[name] = {"scheme": describe_scheme(layout.scheme), "axis": layout.axis, **names}
        for role, plane in layout.planes.items():
            # Narrow planes go as bytes even where they have a name, so that any reader loads them.
            is_narrow = plane.dtype.bits <= 8
            add(names[role], plane, is_narrow or names[role] == name or not is_native(plane))
    if not packed and not quantized:
        return entries, contents.metadata
    # A file has the lowest version that describes it, so that older releases can read it.
    schemes = [each.scheme for each in contents.layouts.values() if not isinstance(each, Layout)]
    version = 1 if all(scheme.is_simple for scheme in schemes) else 2
    description = {"version": version, "packed": packed, "quantized": quantized}
    return entries, {**contents.metadata, KEY: json.dumps(description, separators=(",", ":"))}


def from_entries(header: Header) -> Contents:
    metadata = dict(header.metadata)
    if KEY not in metadata:
        return Contents(dict(header.entries), {}, metadata)
    damage = f"the {KEY!r} metadata is damaged"
    with blaming(damage):
        description = parse_object(metadata.pop(KEY))
        version = field(description, "version", int)
    if not 1 <= version <= VERSION:
        advice = "; it was written by a newer tensorcore, so upgrade" if version > VERSION else ""
        raise ValueError(
            f"the file has format version {quoted(version)}, "
            f"and this release reads versions 1 to {VERSION}{advice}"
        )
    with blaming(damage):
        entries = _unpacked(header.entries, field(description, "packed", dict))
        return Contents(*_grouped(entries, field(description, "quantized", dict)), metadata)


def _row_bits(layout: Layout) -> int:
    return prod(layout.shape[-1:]) * layout.dtype.bits * layout.dtype.lanes


def is_native(layout: Layout) -> bool:
    # The container wants whole bytes per tensor, but its torch reader wants them per row.
    return layout.dtype in TYPE_NAMES and _row_bits(layout) % 8 == 0


def _as_bytes(layout: Layout) -> Layout:
    if _row_bits(layout) % 8:
        return Layout(_BYTE, (layout.nbytes,))
    return Layout(_BYTE, (*layout.shape[:-1], _row_bits(layout) // 8))


def describe_dtype(format: DType) -> object:
    if format.code < registry.FIRST_REGISTERED_CODE:
        return format.name
    definition = {key: getattr(format._definition, key) for key in _FLOAT_FIELDS}
    return {"name": format.scalar.name, "lanes": format.lanes, **definition}


def parse_dtype(record: object, key: str) -> DType:
    spec = field(record, key, str, dict)
    if isinstance(spec, dict):
        definition = {key: field(spec, key, kind) for key, kind in _FLOAT_FIELDS.items()}
        scalar = restore_float(field(spec, "name", str), **definition)
        return scalar.with_lanes(field(spec, "lanes", int))
    format = registry.dtype(spec[:80])
    if format.code >= registry.FIRST_REGISTERED_CODE:
        raise ValueError(f"{quoted(spec)} is not built in, and the file does not define it")
    return format


def describe_scheme(scheme: Scheme) -> dict[str, object]:
    """Version 2's fields are left out where they have their defaults."""
    scale = scheme.scale
    return {
        "element": describe_dtype(scheme.element),
        "block": scheme.block,
        "scale": describe_dtype(scheme.scale_format),
        "zero_point": scheme.zero_point,
        "tensor_scale": scheme.tensor_scale,
        "scale_rule": scheme.scale_rule,
        **({"scale": describe_scheme(scale)} if isinstance(scale, Scheme) else {}),
        **({"codebook": scheme.codebook} if scheme.codebook else {}),
        **{flag: True for flag in _FLAGS if getattr(scheme, flag)},
    }


def parse_scheme(record: dict[str, Any], is_inner: bool = False) -> Scheme:
    scale = field(record, "scale", str, dict)
    is_nested = isinstance(scale, dict) and "element" in scale and not is_inner
    block = field(record, "block", int, str, list)
    if isinstance(block, list) and not all(type(length) is int for length in block):
        raise ValueError(f"the block {quoted(block)} is not valid")
    codebook = field(record, "codebook", list) if "codebook" in record else None
    if not all(type(entry) in (int, float) for entry in codebook or ()):
        raise ValueError(f"the codebook {quoted(codebook)} is not a list of numbers")
    return Scheme(
        parse_dtype(record, "element"),
        block=block,
        scale=parse_scheme(scale, True) if is_nested else parse_dtype(record, "scale"),
        zero_point=field(record, "zero_point", bool),
        tensor_scale=field(record, "tensor_scale", bool, float),
        scale_rule=field(record, "scale_rule", str),
        codebook=codebook,
        **{flag: field(record, flag, bool) for flag in _FLAGS if flag in record},
    )


def _unpacked(entries: dict[str, Layout], records: dict[str, Any]) -> dict[str, Layout]:
    entries = dict(entries)
    for name, record in records.items():
        with blaming(f"tensor {quoted(name)}"):
            if name not in entries:
                raise ValueError("it is described, but missing from the file")
            stored = entries[name]
            shape = checked_shape(field(record, "shape", list))
            entries[name] = layout = Layout(parse_dtype(record, "dtype"), shape)
            if stored.dtype is not _BYTE or stored.nbytes != layout.nbytes:
                raise ValueError(
                    f"{layout.dtype} of shape {quoted(shape)} does not match "
                    f"the {stored.nbytes:,} bytes of {stored.dtype} that are stored"
                )
    return entries


def _grouped(
    entries: dict[str, Layout], records: dict[str, Any]
) -> tuple[dict[str, AnyLayout], dict[str, dict[str, str]]]:
    plain, plane_names = dict(entries), {}
    by_codes: dict[str, tuple[str, AnyLayout]] = {}
    for name, record in records.items():
        with blaming(f"tensor {quoted(name)}"):
            scheme, axis = parse_scheme(field(record, "scheme", dict)), field(record, "axis", int)
            plane_names[name] = names = {
                p.role: field(record, p.role, str) for p in scheme.stored_planes
            }
            planes = {}
            for role, entry in names.items():
                if entry not in plain:
                    raise ValueError(f"{quoted(entry)}, its {role}, is missing from the file")
                planes[role] = plain.pop(entry)
            ndim = len(planes["codes"].shape)
            if not 0 <= axis < ndim:
                raise ValueError(f"its codes have no axis {quoted(axis)}")
            by_codes[names["codes"]] = name, QuantizedLayout(scheme, axis, planes)
    if clashes := plain.keys() & records.keys():
        raise ValueError(f"{quoted(min(clashes))} names both a plain and a quantized tensor")
    tensors = by_codes | {name: (name, layout) for name, layout in plain.items()}
    return dict(tensors[entry] for entry in entries if entry in tensors), plane_names
