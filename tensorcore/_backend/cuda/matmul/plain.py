"""The products that suit neither cuBLAS nor the thin kernels."""

from math import prod

from tensorcore._backend.cuda.matmul.epilogue import LONGEST_SPAN, add_in_parts
from tensorcore._backend.cuda.matmul.operands import DEPTH, LINE, ROUNDINGS, Portion, Product
from tensorcore._backend.cuda.runtime.launch import THREADS, WARP, blocks_for

_RESIDENT_THREADS = 2048  # on one multiprocessor
_FEWEST_TERMS, _MOST_TERMS = 32, 4096  # for one thread, once the depth is cut
_TILE = 64


def plan_plain(product: Product) -> None:
    sums = prod(product.batch) * product.rows * product.columns
    # Threads share a sum if the larger factor lies along the depth, so that they read side by side.
    strides = product.right.codes.strides
    others = [abs(stride) for stride in strides[LINE:] if stride]
    group = 1
    if not others or 0 < abs(strides[DEPTH]) <= min(others):
        group = min(WARP, 1 << (product.depth // 8).bit_length())
    wanted_parts = blocks_for(_RESIDENT_THREADS * product.plan.multiprocessors, sums * group)
    terms = min(max(blocks_for(product.depth, wanted_parts * group), _FEWEST_TERMS), _MOST_TERMS)
    span = min(terms * group, LONGEST_SPAN)
    blocks = blocks_for(max(1, blocks_for(product.depth, span)) * sums * group, THREADS)
    portion = ROUNDINGS.get(product.precision, Portion.WHOLE)
    constants = {"SECOND_TERM": product.second, "PORTION": portion, "GROUP": group}
    add_in_parts(product, "plain_product", blocks, span, **constants)


def plan_tiled(product: Product) -> None:
    """For integers whose sums wrap, and so need no spans."""
    tiles = blocks_for(product.rows, _TILE) * blocks_for(product.columns, _TILE)
    add_in_parts(product, "tiled_product", prod(product.batch) * tiles, product.depth)
