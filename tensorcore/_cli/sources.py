"""The tensors in a file or folder, listed without reading their values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from math import prod
from typing import Any

import tensorcore as tc
from tensorcore._cli.text import some_of
from tensorcore._dtypes.limits import is_bool, is_complex, is_float
from tensorcore._interop.file_format import AnyLayout, QuantizedLayout

# Enough for every thread to get a share of a cast, and few enough that float64 copies stay cached.
SLAB_VALUES = 1 << 18
_SLABS_PER_RELEASE = 32

Key = tuple[Any, ...]


@dataclass(frozen=True)
class Source:
    """A stored tensor. `read` gives a tensor, a quantized one or a NumPy array.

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

    def values(self) -> Any:
        """What `read` gives, in `shape`."""
        stored = self.read()
        return tc.asarray(stored, stored.dtype.scalar) if isinstance(stored, tc.Tensor) else stored

    def slabs(self, values: Any, keys: Iterable[Key]) -> Iterator[tuple[Key, tc.Tensor]]:
        """Pieces of the values. The file's pages are given back along the way."""
        for number, key in enumerate(keys, 1):
            piece = values[key]
            is_quantized = isinstance(piece, tc.QuantizedTensor)
            yield key, piece.dequantize("float64") if is_quantized else tc.asarray(piece)
            if number % _SLABS_PER_RELEASE == 0:
                self.release()
        self.release()


def fits_one_slab(values: int) -> bool:
    return values <= SLAB_VALUES


def slab_keys(shape: tuple[int, ...], unit: int = 1, prefix: Key = ()) -> Iterator[Key]:
    """Indices that cover a shape in slabs. A row is cut only at multiples of `unit`."""
    values = prod(shape)
    if fits_one_slab(values):
        if values:
            yield (*prefix, ...)
        return
    step = SLAB_VALUES // (values // shape[0])
    if len(shape) == 1:
        step = max(step // unit, 1) * unit
    for start in range(0, shape[0], step or 1):
        if step:
            yield (*prefix, slice(start, start + step))
        else:
            yield from slab_keys(shape[1:], unit, (*prefix, start))


def _kind_of(format: tc.DType) -> str:
    if is_float(format):
        return "float"
    return "boolean" if is_bool(format) else "complex" if is_complex(format) else "integer"


def stored_source(
    name: str,
    layout: AnyLayout,
    read: Callable[[], Any],
    release: Callable[[], None] = lambda: None,
) -> Source:
    shape = layout.shape
    if isinstance(layout, QuantizedLayout):
        format, kind = layout.scheme.name or f"scaled {layout.scheme.element}", "float"
    else:
        format, kind = layout.dtype.name, _kind_of(layout.dtype)
        shape += (layout.dtype.lanes,) if layout.dtype.lanes > 1 else ()
    return Source(name, format, kind, shape, layout.nbytes, layout, read, release)


def matching(names: Sequence[str], patterns: Iterable[str]) -> set[str]:
    """The names that a pattern matches or equals. A pattern that matches none is a mistake."""
    matched = set()
    for pattern in patterns:
        found = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            if any(pattern in name for name in names):
                hint = f"a pattern must match a whole name, so try '*{pattern}*'"
            elif nearest := get_close_matches(pattern[:200], names):
                hint = f"nearest: {some_of(nearest)}"
            else:
                hint = f"there are {some_of(names) or 'none'}"
            raise ValueError(f"no tensor matches {pattern!r}; {hint}")
        matched |= found
    return matched
