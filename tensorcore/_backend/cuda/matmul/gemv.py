"""A few rows by narrow weights, which are read where they lie and decoded in registers."""

from math import gcd, prod

from tensorcore._backend.cuda.matmul.compute_types import digits_of, has_narrow_range
from tensorcore._backend.cuda.matmul.epilogue import LONGEST_SPAN, add_in_parts
from tensorcore._backend.cuda.matmul.operands import (
    DEPTH,
    FLOAT32,
    LINE,
    ROUNDINGS,
    Factor,
    Portion,
    Product,
)
from tensorcore._backend.cuda.runtime.launch import blocks_for, ceiling_power, round_up

MOST_ROWS = 16

_STRIP = 32
_KEPT_DIGITS = {"tf32": 11, "bfloat16": 8}
_BLOCKS_WANTED = 2  # for each multiprocessor; with fewer, the depth is cut


def plan_thin(product: Product) -> bool:
    """False, with nothing planned, if it does not suit. The weights are the right factor."""
    weights = product.right
    bits = weights.encoding.codes.bits
    if product.rows > MOST_ROWS or bits > 16 or product.second.exists:
        return False
    if product.sums is not FLOAT32 and not product.has_narrow_integers:
        return False
    if weights.encoding.is_scaled and not has_narrow_range(weights.encoding.codes):
        return False
    # The kernels round only the rows.
    kept = _KEPT_DIGITS.get(product.precision)
    if kept and digits_of(weights.encoding) > kept:
        return False
    if weights.codes.strides[DEPTH] == bits and product.depth >= 128 and product.columns >= 8:
        return _dots(product)
    if weights.codes.strides[LINE] == bits and product.depth >= 32 and product.columns >= 64:
        return _sweeps(product)
    return False


def _segment(weights: Factor, axis: int) -> int:
    """How many codes of a strip along this axis share a scale."""
    if not weights.varies_in_scale(axis):
        return _STRIP
    return gcd(weights.encoding.block, _STRIP) if weights.encoding.blocked_axis == axis else 1


def _piece(weights: Factor, axis: int) -> int:
    """The bytes in one load of a strip; 0 if strips do not start on words."""
    bits = weights.encoding.codes.bits
    piece = min(weights.codes.alignment(axis), _STRIP * (bits & -bits)) // 8
    return piece if piece >= 4 else 0


def _rows_at_once(rows: int, most: int) -> int:
    return min(ceiling_power(rows), most)


def _add(product: Product, name: str, blocks: int, unit: int, **constants: int) -> bool:
    """`blocks` is their number for one matrix and one span. A span is a multiple of `unit`."""
    blocks *= prod(product.batch)
    wanted_parts = max(1, _BLOCKS_WANTED * product.plan.multiprocessors // blocks)
    span = min(round_up(blocks_for(product.depth, wanted_parts), unit), LONGEST_SPAN)
    portion = ROUNDINGS.get(product.precision, Portion.WHOLE)
    blocks *= blocks_for(product.depth, span)
    add_in_parts(product, name, blocks, span, PORTION=portion, **constants)
    return True


def _dots(product: Product) -> bool:
    weights = product.right
    segment = _segment(weights, DEPTH)
    if segment < 4:
        return False
    rows = _rows_at_once(product.rows, 8)
    lines = 2 if rows >= 4 or weights.encoding.codes.bits > 8 else 4
    blocks = blocks_for(product.rows, rows) * blocks_for(product.columns, 8 * lines)
    is_light = rows == 1 and weights.encoding.codes.bits <= 4 and segment >= 16
    shape = {"ROWS": rows, "LINES": lines, "SEGMENT": segment, "RESIDENT": 4 if is_light else 2}
    return _add(product, "thin_dots", blocks, 4096, PIECE=_piece(weights, DEPTH), **shape)


def _sweeps(product: Product) -> bool:
    weights, encoding = product.right, product.right.encoding
    segment = _segment(weights, LINE)
    if segment < 4:
        segment = 1
        if encoding.blocked_axis == LINE or _segment(weights, DEPTH) < 4:
            return False
    rows = _rows_at_once(product.rows, 4 if segment > 1 else 1 if encoding.has_zeros else 2)
    # As many loads in flight as the registers allow, beside the sums and any scales.
    words = 8 if rows == 4 or segment == 1 else 16
    steps = next((steps for steps in (4, 2) if steps * encoding.codes.bits <= words), 1)
    blocks = blocks_for(product.rows, rows) * blocks_for(product.columns, 256)
    is_light = rows == 1 and segment >= 16
    shape = {"ROWS": rows, "STEPS": steps, "SEGMENT": segment, "RESIDENT": 2 if is_light else 1}
    return _add(product, "thin_sweeps", blocks, 512, PIECE=_piece(weights, LINE), **shape)
