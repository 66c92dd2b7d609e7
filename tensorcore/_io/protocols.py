"""The `Reader` and `Writer` that each container implements, and what a reader returns."""

from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_bool, is_complex, is_float
from tensorcore._io.layouts import AnyLayout, QuantizedLayout


class RawArray(NamedTuple):
    format: str
    shape: tuple[int, ...]
    data: memoryview


class Verbatim(NamedTuple):
    """A tensor as its file has it, which that container's `Writer` can copy without decoding.

    `arrays` has the tensor under `name`, and any others that are part of it, in the file's order.
    """

    name: str
    arrays: dict[str, RawArray]

    @property
    def array(self) -> RawArray:
        return self.arrays[self.name]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def nbytes(self) -> int:
        return sum(len(array.data) for array in self.arrays.values())


class StoredTensor(NamedTuple):
    """`read` gives a tensor, a quantized one or a NumPy array; `release` unmaps its pages.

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
    verbatim: Verbatim | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)


class TensorFile(NamedTuple):
    """`entries` has the bytes of each array as the container names it, for a shard index.

    The values of `metadata` are strings, except in GGUF.
    """

    path: Path
    container: str
    tensors: list[StoredTensor]
    metadata: dict[str, Any]
    entries: Mapping[str, int] = {}


class Reader(Protocol):
    def __call__(self, path: Path, mapping: memoryview, /) -> TensorFile | None:
        """Lists a mapped file's tensors from its header; None if it is another container's."""


class Writer(Protocol):
    def __call__(
        self,
        file: BinaryIO,
        layouts: Mapping[str, AnyLayout],
        metadata: Mapping[str, Any],
        produce: Callable[[str], Any],
        /,
    ) -> dict[str, int]:
        """Writes the header, then each tensor as `produce` gives it, holding one at a time.

        Returns the new file's `entries`.
        """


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


@cache
def _kind_of(format: DType) -> str:
    if is_float(format):
        return "float"
    return "boolean" if is_bool(format) else "complex" if is_complex(format) else "integer"
