"""A quantized matrix as one torch tensor of bytes, and a string that describes them.

torch's operators take only tensors, numbers and strings. As bytes, the scales are also safe from
`Module.half()` and the like.

Each plane is in row-major order, and padded. The bytes end with a digest of the description, since
two schemes may take the same room. Saved state dicts have this layout, so it must stay readable.
"""

import json
from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from math import lcm, prod
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

import tensorcore as tc
from tensorcore._io.containers.safetensors_metadata import (
    describe_dtype,
    describe_scheme,
    parse_dtype,
    parse_scheme,
)
from tensorcore._io.layouts import Layout

_ALIGNMENT = 64
_DIGEST_BYTES = 16

# Wrapping the planes takes longer than a small product does.
_views: Any = WeakIdKeyDictionary()


class Packing(NamedTuple):
    """`planes` has each plane's layout, and its range of bytes."""

    scheme: tc.Scheme
    shape: tuple[int, ...]
    planes: dict[str, tuple[Layout, slice]]
    digest: bytes
    nbytes: int


def describe(
    scheme: tc.Scheme, shape: tuple[int, ...], planes: Mapping[str, tc.Tensor] | None = None
) -> str:
    """With no `planes`, their formats are those that quantizing gives."""
    formats = {
        plane.role: describe_dtype(planes[plane.role].dtype if planes else plane.dtype)
        for plane in scheme.stored_planes
    }
    return json.dumps({"scheme": describe_scheme(scheme), "shape": shape, "planes": formats})


@cache
def packing_of(description: str) -> Packing:
    record = json.loads(description)
    scheme, shape = parse_scheme(record["scheme"]), tuple(record["shape"])
    planes, start = {}, 0
    for plane in scheme.stored_planes:
        format = parse_dtype(record["planes"], plane.role)
        layout = Layout(format, plane.shape(shape, 1) if plane.block else ())
        stop = start + layout.nbytes + -layout.nbytes % lcm(_ALIGNMENT, format.bits)
        planes[plane.role], start = (layout, slice(start, stop)), stop
    digest = blake2b(description.encode(), digest_size=_DIGEST_BYTES).digest()
    return Packing(scheme, shape, planes, digest, start + _DIGEST_BYTES)


def pack(q: tc.QuantizedTensor) -> tuple[torch.Tensor, str]:
    """A copy of a matrix whose blocks run along its rows."""
    description = describe(q.scheme, q.shape, q.planes())
    packing = packing_of(description)
    place = str(q.device).replace("cuda_host", "cpu")
    packed = torch.zeros(packing.nbytes, dtype=torch.uint8, device=place)
    packed[-_DIGEST_BYTES:] = torch.tensor(list(packing.digest), device="cpu")
    for role, plane in _planes(packed, packing).items():
        plane[...] = q.planes()[role]
    return packed, description


def is_packed_as(packed: torch.Tensor, description: str) -> bool:
    packing = packing_of(description)
    if packed.shape != (packing.nbytes,):
        return False
    return bytes(packed[-_DIGEST_BYTES:].tolist()) == packing.digest


def unpack(
    packed: torch.Tensor, description: str, is_transposed: bool = False
) -> tc.QuantizedTensor:
    """A view, with no copy."""
    key, known = (packed.data_ptr(), description), _views.get(packed)
    if known is None or known[0] != key:
        packing = packing_of(description)
        view = tc.QuantizedTensor(**_planes(packed, packing), scheme=packing.scheme, axis=1)
        _views[packed] = known = key, view, view.T
    return known[1 + is_transposed]  # type: ignore[no-any-return]


def _planes(packed: torch.Tensor, packing: Packing) -> dict[str, Any]:
    # Through an alias, so that the cache of views does not keep its own keys alive.
    whole = tc.from_dlpack(packed.detach())
    return {
        role: whole[part].view(layout.dtype)[: prod(layout.shape)].reshape(layout.shape)
        for role, (layout, part) in packing.planes.items()
    }
