"""Reductions, scans and softmax, from the CPU's recipes and reducers."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from tensorcore._backend.cuda.elementwise.maps import Overflowed, unless_overflow
from tensorcore._backend.cuda.reduce.plans import (
    BAND,
    THREADS,
    Axis,
    count_of,
    goes_across,
    in_memory_order,
    plan_teams,
    split_off_line,
)
from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import View, view_of
from tensorcore._backend.cuda.runtime.records import (
    CastMode,
    Codec,
    Kernel,
    Overflow,
    RandomBits,
    Rounding,
    functor_name,
)
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._dtypes.registry import dtype as as_dtype

MOST_SLOTS = 5
_FLOAT64 = as_dtype("float64")

Access = IntEnum("Access", "ANYWHERE ALIGNED PACKED", start=0)


class Reduction(NamedTuple):
    """What a recipe says. Its stages are `reduction_recipes.Stage` records."""

    stages: tuple[Any, ...]
    cast: DType | None
    carrier: DType
    result: DType
    is_scan: bool
    per_value: bool


class Pass(NamedTuple):
    keep: int
    flip: int
    root: bool
    every: bool


class Reading(NamedTuple):
    format: DType
    cast: Codec
    carrier: Codec
    columns: int
    access: Access


class Writing(NamedTuple):
    result: DType
    target: Codec
    packs: bool


class _Problem(NamedTuple):
    """All that a plan depends on. `axes` has each one's size, and its strides in both arrays."""

    reduction: Reduction
    format: DType
    target: Codec
    axes: tuple[tuple[int, int, int], ...]
    reduced: int
    starts: tuple[int, int]  # of both arrays, in bits past a boundary of 16 bytes


class _Plan(NamedTuple):
    steps: list[tuple[Kernel, tuple[int, int]]]  # before the last, each stores states
    finding_overflows: Kernel  # in place of the last
    kept: tuple[tuple[int, ...], ...]  # the sizes of the results' axes, and their two strides
    lines: tuple[tuple[int, ...], ...]
    numbers: tuple[int, ...]  # the kernel's arguments after its views
    states: int  # float64 values


def run_reduction(
    reduction: Reduction,
    source: Array,
    out: Array,
    reduced: int,
    divisors: tuple[float, float],
    cast_mode: CastMode,
) -> Overflowed | None:
    """Both arrays are of real scalars, with as many axes. `reduced` has a bit for each such axis.

    `out` is a view of a new array, in which a misfit's position counts.
    """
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
        states = memory.new_array(type(out), _FLOAT64, plan.states, device)
        launch(kernel, device, parts, THREADS, *arguments, *found, states, RandomBits(), None, -1)
        found[step] = states

    def run(overflow: Overflow, report: Array | None, wanted: int) -> None:
        kernel = plan.finding_overflows if overflow == Overflow.RAISE else last
        rest = (*found, None, cast_mode.random_bits, report, wanted)
        launch(kernel, device, grid, THREADS, *arguments, *rest)

    return unless_overflow(run, cast_mode.overflow, out)


@lru_cache(512)
def _plan(problem: _Problem) -> _Plan:
    axes = [(Axis(*axis), problem.reduced >> at & 1) for at, axis in enumerate(problem.axes)]
    kept = in_memory_order(axis for axis, is_reduced in axes if not is_reduced)
    along = [axis for axis, is_reduced in axes if is_reduced]
    if problem.reduction.is_scan:
        return _plan_scan(problem, kept, *along)
    if not problem.reduction.per_value:
        along = _with_index_strides(along, "arg" in problem.reduction.stages[0].method)
    return _plan_reduction(problem, kept, *split_off_line(in_memory_order(along)))


def _with_index_strides(axes: Sequence[Axis], counted: bool) -> list[Axis]:
    steps = [counted * count_of(axes[at + 1 :]) for at in range(len(axes))]
    return [axis._replace(place_stride=step) for axis, step in zip(axes, steps, strict=True)]


def _class_name(method: str) -> str:
    return functor_name(method)


def _access(starts: Sequence[int], step: int, bits: int, runs: bool) -> Access:
    """For spans with this step, which start at sums of multiples of `starts`."""
    alignment = math.gcd(*starts)
    if runs and step == bits and alignment % (8 * min(bits & -bits, 16)) == 0:
        return Access.PACKED
    is_aligned = bits in (8, 16, 32, 64) and math.gcd(alignment, step) % bits == 0
    return Access.ALIGNED if is_aligned else Access.ANYWHERE


def _reading(problem: _Problem, axes: list[Axis], line: Axis, runs: bool, columns: int) -> Reading:
    """The last of the other `axes` is that of the columns, which are dropped if misaligned."""
    *outer, last = (axis.stride for axis in axes)
    starts = [problem.starts[0], *outer, last * columns]
    access = _access(starts, line.stride, problem.format.bits * columns, runs)
    if access == Access.ANYWHERE and columns > 1:
        return _reading(problem, axes, line, runs, 1)
    cast = Codec(problem.reduction.cast or problem.format, Rounding.TOWARD_ZERO)
    return Reading(problem.format, cast, Codec(problem.reduction.carrier), columns, access)


def _writing(problem: _Problem, axes: list[Axis], line: Axis, runs: bool) -> Writing:
    starts = [problem.starts[1], *(axis.place_stride for axis in axes)]
    access = _access(starts, line.place_stride, problem.target.format.bits, runs)
    packs = access == Access.PACKED and problem.reduction.per_value
    return Writing(problem.reduction.result, problem.target, packs)


def _raising(writing: Writing) -> Writing:
    return writing._replace(target=writing.target._replace(overflow=Overflow.RAISE))


def _columns(problem: _Problem, last: Axis) -> int:
    """How many neighbouring results a thread takes, so that its loads are wide."""
    bits, reduction = problem.format.bits, problem.reduction
    is_light = reduction.carrier.bits == 32 and not reduction.per_value
    if not is_light or last.stride != bits or bits not in (2, 4, 8, 16, 32):
        return 1
    # Reducers that widen each value would run short of registers with more.
    most = 2 if reduction.stages[-1].method in ("squares", "product") else 4
    columns = math.gcd(last.size, min(64 // bits, most))
    return columns if columns * bits >= 8 else 1


def _types(reduction: Reduction) -> dict[str, str | int]:
    stages, carrier = reduction.stages, reduction.carrier
    takes_floats = is_float(carrier) and stages[0].method != "count"
    return {
        "FIRST": _class_name(stages[0].method),
        "SECOND": _class_name(stages[-1].method),
        "PASSES": len(stages),
        "EMITS": int(reduction.per_value),
        "VALUE": "double" if carrier.bits == 64 else "float" if takes_floats else "i32",
    }


def _band_counts(length: int, runs: bool) -> tuple[int, int, int, int]:
    """A line's bands, how many of them are long, and the values in a long and a short one."""
    bands = max(blocks_for(length, BAND), 1)
    if runs:
        return bands, length // BAND, BAND, length % BAND
    longest = blocks_for(length, bands)
    return bands, length - (longest - 1) * bands, longest, longest - 1


def _plan_reduction(problem: _Problem, kept: list[Axis], lines: list[Axis], line: Axis) -> _Plan:
    reduction, bits = problem.reduction, problem.format.bits
    passes, results, count = len(reduction.stages), count_of(kept), count_of([*lines, line])
    across = goes_across(kept[-1], line)
    runs = line.stride == bits and not across
    per_line, *counts = _band_counts(line.size, runs)
    bands = count_of(lines) * per_line if count else 0
    columns = _columns(problem, kept[-1]) if across else 1
    teams = plan_teams(
        results // columns,
        kept[-1].size // columns if across else 1,
        bands,
        abs(line.stride) * (BAND if runs else 1),
        share=16 if passes == 1 else 4,  # a second pass should find its values in the cache
    )
    reading = _reading(problem, lines + kept, line, runs, columns)
    writing = _writing(problem, lines + kept, line, runs)

    is_nested = count_of(lines) != 1
    is_quick = reduction.carrier.bits == 32 and reading.access != Access.ANYWHERE and not is_nested
    turns = min(64 // bits, 4) if runs else 1
    constants = {"READING": reading, "RUNS": runs, "NESTED": is_nested, "TURNS": turns * is_quick}
    for name, stage in (("FIRST_PASS", reduction.stages[0]), ("SECOND_PASS", reduction.stages[-1])):
        constants[name] = Pass(stage.keep, stage.flip, stage.root, stage.every)

    def kernel(step: int, writing: Writing) -> Kernel:
        return Kernel("reduce", _types(reduction), {**constants, "WRITING": writing, "STEP": step})

    blocks, last = teams.blocks(results // reading.columns), passes if teams.parts > 1 else -1
    steps = [(kernel(step, writing), (blocks, teams.parts)) for step in range(last)]
    steps.append((kernel(last, writing), (blocks, teams.parts if reduction.per_value else 1)))
    numbers = (line.stride, line.place_stride, per_line, *counts, bands, count, results)
    return _Plan(
        steps,
        kernel(last, _raising(writing)),
        tuple(zip(*kept, strict=True)),
        tuple(zip(*lines, strict=True)),
        (*numbers, *teams.shifts, teams.parts),
        teams.parts * results * MOST_SLOTS,
    )


def _plan_scan(problem: _Problem, kept: list[Axis], line: Axis) -> _Plan:
    lines, bands = count_of(kept), blocks_for(line.size, BAND)
    side_by_side = kept[-1].size if goes_across(kept[-1], line) else 1
    # Every turn is a scan within the team, so a team is as small as the number of lines allows.
    teams = plan_teams(lines, side_by_side, bands, abs(line.stride) * BAND, share=bands)
    part_length = blocks_for(bands, teams.size * teams.parts) * teams.size * BAND
    grid = teams.blocks(lines), blocks_for(line.size, part_length)
    reading, writing = _reading(problem, kept, line, True, 1), _writing(problem, kept, line, True)
    static = {"FIRST": _class_name(problem.reduction.stages[0].method)}

    def kernel(totals: bool, writing: Writing) -> Kernel:
        return Kernel("scan", static, {"READING": reading, "WRITING": writing, "TOTALS": totals})

    steps = [(kernel(True, writing), grid)] if grid[1] > 1 else []
    return _Plan(
        [*steps, (kernel(False, writing), grid)],
        kernel(False, _raising(writing)),
        tuple(zip(*kept, strict=True)),
        (),
        (*line, part_length, lines, *teams.shifts),
        grid[1] * lines * MOST_SLOTS,
    )
