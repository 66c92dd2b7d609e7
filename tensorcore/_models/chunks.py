"""Reading a stored tensor in chunks, so that memory does not grow with it."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import tensorcore as tc
from tensorcore._backend.plans.dequantize import is_exact_in_float32
from tensorcore._dtypes.limits import holds
from tensorcore._io.protocols import StoredTensor
from tensorcore._quant.planes import row_axis

# Enough for every thread to get a share of a cast, and few enough that float copies stay cached.
CHUNK_VALUES = 1 << 18
_CHUNKS_PER_RELEASE = 32

Key = tuple[Any, ...]


def read_values(stored: StoredTensor, shape: tuple[int, ...] | None = None) -> Any:
    """A tensor, a quantized one or a NumPy array, in `shape` or else the stored shape."""
    values = stored.read()
    if isinstance(values, tc.Tensor):
        values = tc.asarray(values, values.dtype.scalar)
    if shape in (None, stored.shape):
        return values
    return (tc.asarray(values) if isinstance(values, tc.QuantizedTensor) else values).reshape(shape)


def exact_format(values: tc.Tensor | tc.QuantizedTensor) -> tc.DType:
    """float32 if that holds every value that the format or scheme has, and else float64."""
    if isinstance(values, tc.Tensor):
        is_held = holds(tc.float32, values.dtype)
    else:
        is_held = values.scheme.is_affine or is_exact_in_float32(values.scheme)
    return tc.float32 if is_held else tc.float64


def chunk_keys(shape: tuple[int, ...], axis: int = -1, rows: int = 1) -> Iterator[Key]:
    """Slices that cover a shape. They cut `axis` only if it alone is longer than a chunk.

    They grow to hold whole tiles of that many `rows`.
    """
    if not prod(shape):
        return
    steps, room = [1] * len(shape), CHUNK_VALUES
    axes = list(range(len(shape)))
    for dimension in sorted(reversed(axes), key=lambda other: other != axes[axis]):
        steps[dimension] = min(shape[dimension], room)
        room //= steps[dimension]
    if len(shape) > 1:
        across = row_axis(len(shape), axes[axis])
        steps[across] += -steps[across] % rows
    cuts = [
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in zip(shape, steps, strict=True)
    ]
    for key in product(*cuts):
        yield (*key, ...)


def read_chunks(
    stored: StoredTensor, values: Any, axis: int = -1, rows: int = 1
) -> Iterator[tuple[Key, tc.Tensor]]:
    """Chunks of the tensor's `values`. The file's pages are unmapped along the way."""
    for number, key in enumerate(chunk_keys(values.shape, axis, rows), 1):
        chunk = values[key]
        if isinstance(chunk, tc.QuantizedTensor):
            chunk = chunk.dequantize(exact_format(values))
        yield key, tc.asarray(chunk)
        if number % _CHUNKS_PER_RELEASE == 0:
            stored.release()
    stored.release()


def splits_blocks(shape: tuple[int, ...], axis: int, scheme: tc.Scheme) -> bool:
    """Whether some block of a scheme, or anything else that blocks share, spans chunks."""
    if prod(shape) <= CHUNK_VALUES:
        return False
    if scheme.block == "tensor" or scheme.flat_scales:
        return True
    block = scheme.super_block or scheme.block_columns
    return shape[axis] > CHUNK_VALUES and (isinstance(block, str) or CHUNK_VALUES % block != 0)
