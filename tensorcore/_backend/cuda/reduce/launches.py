"""Reductions, scans and softmax on a GPU: chooses the kernels for a plan, and launches them."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from tensorcore._backend.cuda.elementwise.maps import unless_overflow
from tensorcore._backend.cuda.reduce.thread_groups import (
    ROW_BLOCK,
    THREADS,
    Axis,
    count_of,
    goes_across,
    in_memory_order,
    plan_groups,
    split_off_line,
)
from tensorcore._backend.cuda.runtime import records
from tensorcore._backend.cuda.runtime.launch import Launcher, blocks_for
from tensorcore._backend.cuda.runtime.layouts import View, view_of
from tensorcore._backend.cuda.runtime.records import CastMode, Codec, Kernel, Overflow, Rounding
from tensorcore._backend.overflow import Overflowed
from tensorcore._backend.plans.reduce import ReductionPlan
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._dtypes.registry import dtype as as_dtype

MOST_SLOTS = 5
_FLOAT64 = as_dtype("float64")

Access = IntEnum("Access", "ANYWHERE ALIGNED CONTIGUOUS", start=0)


class Pass(NamedTuple):
    keep: int
    flip: int
    root: bool
    every: bool


class Loading(NamedTuple):
    format: DType
    cast: Codec
    compute: Codec
    columns: int
    access: Access


class Storing(NamedTuple):
    result: DType
    target: Codec
    contiguous: bool


class _Problem(NamedTuple):
    """All that the launches depend on. `axes` holds each size, and the strides in both arrays."""

    reduction: ReductionPlan
    format: DType
    target: Codec
    axes: tuple[tuple[int, int, int], ...]
    reduced: int
    starts: tuple[int, int]  # of both arrays, in bits past a boundary of 16 bytes


class _Launches(NamedTuple):
    steps: list[tuple[Kernel, tuple[int, int]]]  # before the last, each stores states
    finding_overflows: Kernel  # in place of the last
    kept: tuple[tuple[int, ...], ...]  # the sizes of the results' axes, and their two strides
    lines: tuple[tuple[int, ...], ...]
    numbers: tuple[int, ...]  # the kernel's arguments after its views
    states: int  # float64 values


def run_reduction(
    launcher: Launcher,
    cast_mode: CastMode,
    reduction: ReductionPlan,
    reduced: int,
    divisors: tuple[float, float],
    out: Array,
    source: Array,
) -> Overflowed | None:
    """`Backend.reduce`."""
    values, places, device = view_of(source), view_of(out), out.device
    axes = tuple(zip(values.sizes, values.strides, places.strides, strict=True))
    starts = (8 * values.address + values.offset) % 128, (8 * places.address + places.offset) % 128
    overflow = Overflow.NATIVE if cast_mode.overflow == Overflow.RAISE else cast_mode.overflow
    target = Codec(out.dtype, cast_mode.rounding, overflow)
    plan = _plan(_Problem(reduction, source.dtype, target, axes, reduced, starts))

    sizes, strides, place_strides = plan.kept
    arguments: list[object] = [values.with_axes(sizes, strides)]
    arguments.append(places.with_axes(sizes, place_strides))
    found: list[Array | None] = [None]
    if reduction.is_scan:
        arguments += plan.numbers
    else:
        sizes, *both_strides = plan.lines
        arguments += [View(values.address, 0, sizes, each, values.block) for each in both_strides]
        arguments += [*plan.numbers, *divisors, reduction.stages[-1].power]
        found.append(None)

    *earlier, (last, grid) = plan.steps
    for step, (kernel, parts) in enumerate(earlier):
        states = launcher.new_array(type(out), _FLOAT64, plan.states, device)
        rest = (*found, states, records.RandomBits(), None, -1)
        launcher.launch(kernel, device, parts, THREADS, *arguments, *rest)
        found[step] = states

    def run(overflow: Overflow, report: Array | None, wanted: int) -> None:
        kernel = plan.finding_overflows if overflow == Overflow.RAISE else last
        rest = (*found, None, cast_mode.random_bits, report, wanted)
        launcher.launch(kernel, device, grid, THREADS, *arguments, *rest)

    return unless_overflow(run, cast_mode.overflow, out)


@lru_cache(512)
def _plan(problem: _Problem) -> _Launches:
    axes = [(Axis(*axis), problem.reduced >> at & 1) for at, axis in enumerate(problem.axes)]
    kept = in_memory_order(axis for axis, is_reduced in axes if not is_reduced)
    along = [axis for axis, is_reduced in axes if is_reduced]
    if problem.reduction.is_scan:
        return _plan_scan(problem, kept, *along)
    if not problem.reduction.per_value:
        along = _with_index_strides(along, "arg" in problem.reduction.stages[0].method)
    return _plan_passes(problem, kept, *split_off_line(in_memory_order(along)))


def _with_index_strides(axes: Sequence[Axis], counted: bool) -> list[Axis]:
    steps = [counted * count_of(axes[at + 1 :]) for at in range(len(axes))]
    return [axis._replace(place_stride=step) for axis, step in zip(axes, steps, strict=True)]


def _access(starts: Sequence[int], step: int, bits: int, runs: bool) -> Access:
    """For slices with this step, which start at sums of multiples of `starts`."""
    alignment = math.gcd(*starts)
    if runs and step == bits and alignment % (8 * min(bits & -bits, 16)) == 0:
        return Access.CONTIGUOUS
    is_aligned = bits in (8, 16, 32, 64) and math.gcd(alignment, step) % bits == 0
    return Access.ALIGNED if is_aligned else Access.ANYWHERE


def _loading(problem: _Problem, axes: list[Axis], line: Axis, runs: bool, columns: int) -> Loading:
    """The last of the other `axes` is that of the columns, which are dropped if misaligned."""
    *outer, last = (axis.stride for axis in axes)
    starts = [problem.starts[0], *outer, last * columns]
    access = _access(starts, line.stride, problem.format.bits * columns, runs)
    if access == Access.ANYWHERE and columns > 1:
        return _loading(problem, axes, line, runs, 1)
    cast = Codec(problem.reduction.cast or problem.format, Rounding.TOWARD_ZERO)
    return Loading(problem.format, cast, Codec(problem.reduction.compute), columns, access)


def _storing(problem: _Problem, axes: list[Axis], line: Axis, runs: bool) -> Storing:
    starts = [problem.starts[1], *(axis.place_stride for axis in axes)]
    access = _access(starts, line.place_stride, problem.target.format.bits, runs)
    contiguous = access == Access.CONTIGUOUS and problem.reduction.per_value
    return Storing(problem.reduction.result, problem.target, contiguous)


def _raising(storing: Storing) -> Storing:
    return storing._replace(target=storing.target._replace(overflow=Overflow.RAISE))


def _columns(problem: _Problem, last: Axis) -> int:
    """How many neighbouring results a thread takes, so that its loads are wide."""
    bits, reduction = problem.format.bits, problem.reduction
    is_light = reduction.compute.bits == 32 and not reduction.per_value
    if not is_light or last.stride != bits or bits not in (2, 4, 8, 16, 32):
        return 1
    # Reducers that widen each value would run short of registers with more.
    most = 2 if reduction.stages[-1].method in ("squares", "product") else 4
    columns = math.gcd(last.size, min(64 // bits, most))
    return columns if columns * bits >= 8 else 1


def _types(reduction: ReductionPlan) -> dict[str, str | int]:
    stages, compute = reduction.stages, reduction.compute
    takes_floats = is_float(compute) and stages[0].method != "count"
    return {
        "FIRST": records.functor_name(stages[0].method),
        "SECOND": records.functor_name(stages[-1].method),
        "PASSES": len(stages),
        "EMITS": int(reduction.per_value),
        "VALUE": "double" if compute.bits == 64 else "float" if takes_floats else "i32",
    }


def _row_block_counts(length: int, runs: bool) -> tuple[int, int, int, int]:
    """A line's row blocks, how many of them are long, and the values in a long and a short one."""
    row_blocks = max(blocks_for(length, ROW_BLOCK), 1)
    if runs:
        return row_blocks, length // ROW_BLOCK, ROW_BLOCK, length % ROW_BLOCK
    longest = blocks_for(length, row_blocks)
    return row_blocks, length - (longest - 1) * row_blocks, longest, longest - 1


def _plan_passes(problem: _Problem, kept: list[Axis], lines: list[Axis], line: Axis) -> _Launches:
    reduction, bits = problem.reduction, problem.format.bits
    passes, results, count = len(reduction.stages), count_of(kept), count_of([*lines, line])
    across = goes_across(kept[-1], line)
    runs = line.stride == bits and not across
    per_line, *counts = _row_block_counts(line.size, runs)
    row_blocks = count_of(lines) * per_line if count else 0
    columns = _columns(problem, kept[-1]) if across else 1
    groups = plan_groups(
        results // columns,
        kept[-1].size // columns if across else 1,
        row_blocks,
        abs(line.stride) * (ROW_BLOCK if runs else 1),
        share=16 if passes == 1 else 4,  # a second pass should find its values in the cache
    )
    loading = _loading(problem, lines + kept, line, runs, columns)
    storing = _storing(problem, lines + kept, line, runs)

    is_nested = count_of(lines) != 1
    is_quick = reduction.compute.bits == 32 and loading.access != Access.ANYWHERE and not is_nested
    unroll = min(64 // bits, 4) if runs else 1
    constants = {"LOADING": loading, "RUNS": runs, "NESTED": is_nested, "UNROLL": unroll * is_quick}
    for name, stage in (("FIRST_PASS", reduction.stages[0]), ("SECOND_PASS", reduction.stages[-1])):
        constants[name] = Pass(stage.keep, stage.flip, stage.root, stage.every)

    def kernel(step: int, storing: Storing) -> Kernel:
        return Kernel("reduce", _types(reduction), {**constants, "STORING": storing, "STEP": step})

    blocks, last = groups.blocks(results // loading.columns), passes if groups.parts > 1 else -1
    steps = [(kernel(step, storing), (blocks, groups.parts)) for step in range(last)]
    steps.append((kernel(last, storing), (blocks, groups.parts if reduction.per_value else 1)))
    numbers = (line.stride, line.place_stride, per_line, *counts, row_blocks, count, results)
    return _Launches(
        steps,
        kernel(last, _raising(storing)),
        tuple(zip(*kept, strict=True)),
        tuple(zip(*lines, strict=True)),
        (*numbers, *groups.shifts, groups.parts),
        groups.parts * results * MOST_SLOTS,
    )


def _plan_scan(problem: _Problem, kept: list[Axis], line: Axis) -> _Launches:
    lines, row_blocks = count_of(kept), blocks_for(line.size, ROW_BLOCK)
    abreast = kept[-1].size if goes_across(kept[-1], line) else 1
    # Every iteration scans within the group, so a group is as small as the number of lines allows.
    groups = plan_groups(lines, abreast, row_blocks, abs(line.stride) * ROW_BLOCK, row_blocks)
    part_length = blocks_for(row_blocks, groups.size * groups.parts) * groups.size * ROW_BLOCK
    grid = groups.blocks(lines), blocks_for(line.size, part_length)
    loading, storing = _loading(problem, kept, line, True, 1), _storing(problem, kept, line, True)
    static = {"FIRST": records.functor_name(problem.reduction.stages[0].method)}

    def kernel(totals: bool, storing: Storing) -> Kernel:
        return Kernel("scan", static, {"LOADING": loading, "STORING": storing, "TOTALS": totals})

    steps = [(kernel(True, storing), grid)] if grid[1] > 1 else []
    return _Launches(
        [*steps, (kernel(False, storing), grid)],
        kernel(False, _raising(storing)),
        tuple(zip(*kept, strict=True)),
        (),
        (*line, part_length, lines, *groups.shifts),
        grid[1] * lines * MOST_SLOTS,
    )
