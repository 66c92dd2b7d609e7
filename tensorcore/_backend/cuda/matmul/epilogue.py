"""The epilogue: sums go to the result, or by K-split to a buffer that a second kernel adds up."""

from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.matmul.dtypes import FLOAT32, FLOAT64, INT32, INT64
from tensorcore._backend.cuda.matmul.operands import Operand, Plane, Problem, Window, row_major
from tensorcore._backend.cuda.runtime.launch import THREADS, WARP, blocks_for
from tensorcore._backend.cuda.runtime.records import Codec, Kernel, c_type
from tensorcore._dtypes.descriptor import DType

# For a K up to this, int32 holds any sum of products of bytes. Float32 sums are split here too,
# before they grow so large that new terms are rounded away.
MAX_K_SPLIT = 32768

_NO_SCALES = (Operand(), Operand())


class Writing(NamedTuple):
    codec: Codec
    negated: bool = False


def _constants(problem: Problem) -> dict[str, object]:
    return {
        "LHS": problem.lhs.encoding,
        "RHS": problem.rhs.encoding,
        "BATCH_AXES": len(problem.batch),
        "WRITING": Writing(problem.codec, problem.negated),
    }


def add_with_k_splits(
    problem: Problem, name: str, blocks: int, k_split: int, **others: object
) -> None:
    """Adds a kernel that sums K in splits, and one to add up the splits if there are several."""
    plan, splits = problem.plan, max(1, blocks_for(problem.k_size, k_split))
    format = INT32 if problem.has_narrow_integers else problem.accumulator
    rows, columns, sizes = problem.rows, problem.columns, problem.batch
    count, own = rows * columns * prod(sizes), problem
    if splits > 1:
        slot = plan.add_buffer(format, splits * count)
        plane = Plane(slot, row_major((columns, rows, *sizes), format.bits))
        own = problem._replace(out=plane, codec=Codec(format), negated=False, overflowed=None)
    kernel = Kernel(name, {"SUM": c_type(format)}, _constants(own) | others)
    plan.add_launch(kernel, blocks, own.template(k_split, splits, count * format.bits))
    if splits > 1:
        window = Window(0, prod(sizes), 0, rows, 0, columns, rows, columns)
        add_finish(problem, own.out.slot, format, splits, window)


def add_finish(
    problem: Problem,
    slot: int,
    format: DType,
    splits: int,
    window: Window,
    scales: tuple[Operand, Operand] = _NO_SCALES,
) -> None:
    """Writes a window of the result: the total of its K-splits, times each operand's `scales`."""
    if format in (INT32, INT64):
        total = INT64
    else:
        total = FLOAT32 if splits == 1 and format is FLOAT32 else FLOAT64
    has_few_sums = window.batches * window.mn_size * window.length < 64 * splits
    group = WARP if splits >= WARP and has_few_sums else 1
    rows = 4 if window.mn_size >= 4 else 1
    types = {"SUM": c_type(format), "TOTAL": c_type(total)}
    own = problem._replace(lhs=scales[0], rhs=scales[1])
    kernel = Kernel("finish_sums", types, _constants(own) | {"GROUP": group, "ROWS": rows})
    threads = window.batches * blocks_for(window.mn_size, rows) * window.length * group
    blocks = blocks_for(threads, THREADS)
    problem.plan.add_launch(kernel, blocks, own.template(splits=splits), window.record(), slot)
