"""Where a kernel's sums go: to the result, or in parts to a buffer that is then added up."""

from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.matmul.operands import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Factor,
    Plane,
    Product,
    Window,
    row_major,
)
from tensorcore._backend.cuda.runtime.launch import THREADS, WARP, blocks_for
from tensorcore._backend.cuda.runtime.records import Codec, Kernel, c_type
from tensorcore._dtypes.descriptor import DType

# Over this depth, int32 holds any sum of products of bytes. Float32 sums stop here too, before the
# terms get lost in them.
LONGEST_SPAN = 32768

_NO_SCALES = (Factor(), Factor())


class Writing(NamedTuple):
    codec: Codec
    negated: bool = False


def _constants(product: Product) -> dict[str, object]:
    return {
        "LEFT": product.left.encoding,
        "RIGHT": product.right.encoding,
        "BATCH_AXES": len(product.batch),
        "WRITING": Writing(product.codec, product.negated),
    }


def add_in_parts(product: Product, name: str, blocks: int, span: int, **others: object) -> None:
    """Adds a kernel that cuts the depth into spans, and one to add up their sums if need be."""
    plan, parts = product.plan, max(1, blocks_for(product.depth, span))
    format = INT32 if product.has_narrow_integers else product.sums
    rows, columns, sizes = product.rows, product.columns, product.batch
    count, own = rows * columns * prod(sizes), product
    if parts > 1:
        slot = plan.add_buffer(format, parts * count)
        plane = Plane(slot, row_major((columns, rows, *sizes), format.bits))
        own = product._replace(out=plane, codec=Codec(format), negated=False, overflowed=None)
    kernel = Kernel(name, {"SUM": c_type(format)}, _constants(own) | others)
    plan.add_launch(kernel, blocks, own.template(span, parts, count * format.bits))
    if parts > 1:
        window = Window(0, prod(sizes), 0, rows, 0, columns, rows, columns)
        add_finish(product, own.out.slot, format, parts, window)


def add_finish(
    product: Product,
    slot: int,
    format: DType,
    parts: int,
    window: Window,
    scales: tuple[Factor, Factor] = _NO_SCALES,
) -> None:
    """Writes a window of the result from the parts of its sums, times each factor's `scales`."""
    if format in (INT32, INT64):
        total = INT64
    else:
        total = FLOAT32 if parts == 1 and format is FLOAT32 else FLOAT64
    has_few_sums = window.batches * window.lines * window.length < 64 * parts
    group = WARP if parts >= WARP and has_few_sums else 1
    rows = 4 if window.lines >= 4 else 1
    types = {"SUM": c_type(format), "TOTAL": c_type(total)}
    own = product._replace(left=scales[0], right=scales[1])
    kernel = Kernel("finish_sums", types, _constants(own) | {"GROUP": group, "ROWS": rows})
    threads = window.batches * blocks_for(window.lines, rows) * window.length * group
    blocks = blocks_for(threads, THREADS)
    product.plan.add_launch(kernel, blocks, own.template(parts=parts), window.record(), slot)
