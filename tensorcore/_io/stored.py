"""What every reader gives: a file's tensors, listed without reading their values."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_bool, is_complex, is_float
from tensorcore._io.file_format import AnyLayout, QuantizedLayout


@dataclass(frozen=True)
class StoredTensor:
    """`read` gives a tensor, a quantized one or a NumPy array; `release` gives its pages back.

    `shape` counts lanes as a last axis. `layout` is None if tensorcore has no such format.
    """

    name: str
    format: str
    kind: str
    shape: tuple[int, ...]
    nbytes: int
    layout: AnyLayout | None
    read: Callable[[], Any]
    release: Callable[[], None]

    @property
    def size(self) -> int:
        return prod(self.shape)


class TensorFile(NamedTuple):
    path: Path
    tensors: list[StoredTensor]
    metadata: dict[str, str]


def stored_tensor(
    name: str,
    layout: AnyLayout,
    read: Callable[[], Any],
    release: Callable[[], None] = lambda: None,
) -> StoredTensor:
    shape = layout.shape
    if isinstance(layout, QuantizedLayout):
        format, kind = layout.scheme.name or f"scaled {layout.scheme.element}", "float"
    else:
        format, kind = layout.dtype.name, _kind_of(layout.dtype)
        shape += (layout.dtype.lanes,) if layout.dtype.lanes > 1 else ()
    return StoredTensor(name, format, kind, shape, layout.nbytes, layout, read, release)


def _kind_of(format: DType) -> str:
    if is_float(format):
        return "float"
    return "boolean" if is_bool(format) else "complex" if is_complex(format) else "integer"
