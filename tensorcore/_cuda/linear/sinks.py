"""Where a kernel's sums go: to the result, or in parts to a buffer that is then added up."""

import struct
from collections.abc import Callable
from functools import cache
from math import prod
from typing import NamedTuple

from tensorcore._core.array import Array
from tensorcore._cuda.launch import WARP, Record, blocks_for, launch
from tensorcore._cuda.linear.factors import (
    C_TYPES,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Encoding,
    Factor,
    Product,
    Window,
    plane_of,
    record_of,
    row_major,
)
from tensorcore._cuda.memory import new_array
from tensorcore._cuda.records import Codec, Kernel
from tensorcore._dtypes.descriptor import DType

THREADS = 256
# Over this depth, int32 holds any sum of products of bytes. Float32 sums stop here too, before the
# terms get lost in them.
LONGEST_SPAN = 32768

_SINK_WORDS = struct.Struct("2q3Q")
_NO_SCALES = (Factor(), Factor())


class Writing(NamedTuple):
    codec: Codec
    negated: bool = False


def writing_of(product: Product) -> Writing:
    how = product.narrowing
    return Writing(Codec(product.result, how.rounding, how.overflow), product.negated)


def sink_of(product: Product, part_stride: int = 0) -> Record:
    rest = _SINK_WORDS.pack(product.sought, part_stride, *product.narrowing.noise)
    return record_of((product.out, product.indices, product.misfit), rest)


def partial_format(product: Product) -> DType:
    """Of the sums over one span."""
    return INT32 if product.has_narrow_integers else product.sums


def launch_in_parts(
    product: Product, kernel_for: Callable[[Writing], Kernel], blocks: int, span: int
) -> None:
    """Runs a kernel that cuts the depth into spans, and then adds up their sums if need be."""
    device, parts = product.gpu.device, max(1, blocks_for(product.depth, span))
    arguments = (product.extent(span, parts), product.left.record(), product.right.record())
    if parts == 1:
        kernel = kernel_for(writing_of(product))
        launch(kernel, device, blocks, THREADS, *arguments, sink_of(product))
        return
    format, sizes = partial_format(product), (product.columns, product.rows, *product.batch)
    sums = new_array(Array, format, parts * prod(sizes), device)
    plane = plane_of(sums, ()).with_strides(row_major(sizes, format.bits))
    sink = sink_of(product._replace(out=plane, misfit=None), prod(sizes) * format.bits)
    launch(kernel_for(Writing(Codec(format))), device, blocks, THREADS, *arguments, sink)
    columns, rows = sizes[:2]
    finish(product, sums, parts, Window(0, prod(product.batch), 0, rows, 0, columns, rows, columns))


def finish(
    product: Product,
    sums: Array,
    parts: int,
    window: Window,
    scales: tuple[Factor, Factor] = _NO_SCALES,
) -> None:
    """Writes a window of the result from the parts of its sums, times each factor's `scales`."""
    if product.sums in (INT32, INT64):
        total = INT64
    else:
        total = FLOAT32 if parts == 1 and sums.dtype is FLOAT32 else FLOAT64
    few_sums = window.batches * window.lines * window.length < 64 * parts
    group, rows = WARP if parts >= WARP and few_sums else 1, 4 if window.lines >= 4 else 1
    left, right = scales
    kernel = _finish_kernel(
        (sums.dtype, total),
        (left.encoding, right.encoding),
        writing_of(product),
        len(product.batch),
        group,
        rows,
    )
    threads = window.batches * blocks_for(window.lines, rows) * window.length * group
    arguments = (window.record(), sums, left.record(), right.record(), sink_of(product))
    blocks = blocks_for(threads, THREADS)
    launch(kernel, product.gpu.device, blocks, THREADS, product.extent(0, parts), *arguments)


@cache
def _finish_kernel(
    formats: tuple[DType, DType],
    scales: tuple[Encoding, Encoding],
    writing: Writing,
    batch_axes: int,
    group: int,
    rows: int,
) -> Kernel:
    constants = {
        "LEFT": scales[0],
        "RIGHT": scales[1],
        "WRITING": writing,
        "BATCH_AXES": batch_axes,
        "GROUP": group,
        "ROWS": rows,
    }
    return Kernel(
        "finish_sums", {"SUM": C_TYPES[formats[0]], "TOTAL": C_TYPES[formats[1]]}, constants
    )


@cache
def summing_kernel(
    name: str,
    sums: DType,
    left: Encoding,
    right: Encoding,
    batch_axes: int,
    writing: Writing,
    **others: object,
) -> Kernel:
    constants = {"LEFT": left, "RIGHT": right, "BATCH_AXES": batch_axes, "WRITING": writing}
    return Kernel(name, {"SUM": C_TYPES[sums]}, {**constants, **others})


def kernel_maker(name: str, product: Product, **constants: object) -> Callable[[Writing], Kernel]:
    """For one of the kernels that take the two factors and a sink."""
    left, right = product.left.encoding, product.right.encoding
    common = (name, partial_format(product), left, right, len(product.batch))
    return lambda writing: summing_kernel(*common, writing, **constants)
