"""Reductions, scans and softmax, from the CPU's recipes and reducers."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from tensorcore._core.array import Array
from tensorcore._cuda import memory
from tensorcore._cuda.launch import blocks_for, launch
from tensorcore._cuda.layouts import View, view_of
from tensorcore._cuda.maps import Misfit, unless_misfit
from tensorcore._cuda.records import Codec, Kernel, Narrowing, Overflow, Rounding
from tensorcore._cuda.reduction_plans import (
    BAND,
    THREADS,
    Axis,
    count_of,
    goes_across,
    in_memory_order,
    plan_teams,
    split_off_line,
)
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._dtypes.registry import dtype as as_dtype

MOST_SLOTS = 5
_FLOAT64 = as_dtype("float64")

Access = IntEnum("Access", "ANYWHERE ALIGNED PACKED", start=0)


class Reduction(NamedTuple):
    """What a recipe says. Its stages are `reduction_recipes.Stage` records."""

    stages: Sequence[Any]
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
    access: Access


# Takes the mode of overflow, and where misfits are reported.
_Run = Callable[[Overflow, Array | None, int], None]


def run_reduction(
    reduction: Reduction,
    source: Array,
    out: Array,
    reduced: int,
    divisors: tuple[float, float],
    narrowing: Narrowing,
) -> Misfit | None:
    """Both arrays are of real scalars, with as many axes. `reduced` has a bit for each such axis.

    `out` is a view of a new array, in which a misfit's position counts.
    """
    values, places = view_of(source), view_of(out)
    axes = list(map(Axis, values.sizes, values.strides, places.strides))
    kept = in_memory_order(axis for at, axis in enumerate(axes) if not reduced >> at & 1)
    along = [axis for at, axis in enumerate(axes) if reduced >> at & 1]
    job = _Job(reduction, source, out, kept, narrowing)
    run = job.scan(*along) if reduction.is_scan else job.reduce(along, divisors)
    return unless_misfit(run, narrowing.overflow, out)


def _with_index_strides(axes: Sequence[Axis], counted: bool) -> list[Axis]:
    steps = [counted * count_of(axes[at + 1 :]) for at in range(len(axes))]
    return [axis._replace(place_stride=step) for axis, step in zip(axes, steps, strict=True)]


def _class_name(method: str) -> str:
    return method.title().replace("_", "")


def _access(view: View, strides: Sequence[int], step: int, bits: int, runs: bool) -> Access:
    """For spans with this step, which start at any multiples of the other strides."""
    starts = math.gcd(8 * view.address + view.offset, *strides)
    if runs and step == bits and starts % (8 * min(bits & -bits, 16)) == 0:
        return Access.PACKED
    is_word = bits in (8, 16, 32, 64)
    return Access.ALIGNED if is_word and math.gcd(starts, step) % bits == 0 else Access.ANYWHERE


class _Job:
    def __init__(
        self, reduction: Reduction, source: Array, out: Array, kept: list[Axis], how: Narrowing
    ) -> None:
        self.reduction, self.format, self.out, self.how = reduction, source.dtype, out, how
        self.kept, self.results = kept, count_of(kept)
        sizes, strides, place_strides = zip(*kept, strict=True)
        self.starts = view_of(source).with_axes(sizes, strides)
        self.places = view_of(out).with_axes(sizes, place_strides)

    def reading(self, columns: int, access: Access) -> Reading:
        cast = Codec(self.reduction.cast or self.format, Rounding.TOWARD_ZERO)
        return Reading(self.format, cast, Codec(self.reduction.carrier), columns, access)

    def writing(self, overflow: Overflow, access: Access) -> Writing:
        target = Codec(self.out.dtype, self.how.rounding, overflow)
        return Writing(self.reduction.result, target, access)

    def states(self, parts: int) -> Array:
        size = parts * self.results * MOST_SLOTS
        return memory.new_array(type(self.out), _FLOAT64, size, self.out.device)

    def columns(self) -> int:
        """How many neighbouring results a thread takes, so that its loads are wide."""
        last, bits = self.kept[-1], self.format.bits
        is_light = self.reduction.carrier.bits == 32 and not self.reduction.per_value
        if not is_light or last.stride != bits or bits not in (2, 4, 8, 16, 32):
            return 1
        columns = math.gcd(last.size, min(64 // bits, 4))
        return columns if columns * bits >= 8 else 1

    def reduce(self, along: list[Axis], divisors: tuple[float, float]) -> _Run:
        stages, _, carrier, _, _, emits = self.reduction
        bits, count = self.format.bits, count_of(along)
        if not emits:
            along = _with_index_strides(along, "arg" in stages[0].method)
        outer, line = split_off_line(in_memory_order(along))
        across = goes_across(self.kept[-1], line)
        runs = line.stride == bits and not across
        per_line = max(blocks_for(line.size, BAND), 1)
        bands = count_of(outer) * per_line if count else 0
        if runs:
            counts = (line.size // BAND, BAND, line.size % BAND)
        else:
            longest = blocks_for(line.size, per_line)
            counts = (line.size - (longest - 1) * per_line, longest, longest - 1)

        columns = self.columns() if across else 1
        teams = plan_teams(
            self.results // columns,
            self.kept[-1].size // columns if across else 1,
            bands,
            abs(line.stride) * (BAND if runs else 1),
            # A second pass should find its values in the cache.
            share=16 if len(stages) == 1 else 4,
        )
        strides = [axis.stride for axis in (*outer, *self.kept)]
        in_words = [*strides[:-1], strides[-1] * columns]
        access = _access(self.starts, in_words, line.stride, bits * columns, runs)
        if access == Access.ANYWHERE:
            columns, access = 1, _access(self.starts, strides, line.stride, bits, runs)
        place_strides = [axis.place_stride for axis in (*outer, *self.kept)]
        stores = _access(
            self.places, place_strides, line.place_stride, self.out.dtype.bits, runs and emits
        )

        is_nested = count_of(outer) != 1
        turns = min(max(64 // (bits * columns), 1), 4) if runs else 1
        is_quick = carrier.bits == 32 and (access != Access.ANYWHERE) and not is_nested
        takes_floats = is_float(carrier) and stages[0].method != "count"
        static = {
            "FIRST": _class_name(stages[0].method),
            "SECOND": _class_name(stages[-1].method),
            "PASSES": len(stages),
            "EMITS": int(emits),
            "VALUE": "double" if carrier.bits == 64 else "float" if takes_floats else "i32",
        }
        first_pass, second_pass = (
            Pass(stage.keep, stage.flip, stage.root, stage.every)
            for stage in (stages[0], stages[-1])
        )
        constants = {
            "FIRST_PASS": first_pass,
            "SECOND_PASS": second_pass,
            "READING": self.reading(columns, access),
            "RUNS": runs,
            "NESTED": is_nested,
            "TURNS": turns if is_quick else 0,
        }
        sizes, line_strides, line_place_strides = zip(*outer, strict=True)
        origin = self.starts._replace(offset=0)
        arguments = (
            *(self.starts, self.places),
            *(origin.with_axes(sizes, line_strides), origin.with_axes(sizes, line_place_strides)),
            *(line.stride, line.place_stride, per_line, *counts, bands, count, self.results),
            *(*teams.shifts, teams.parts, *divisors, float(stages[-1].power)),
        )
        blocks = teams.blocks(self.results // columns)
        found: list[Array | None] = [None, None]

        def run(
            step: int, to: Array | None, overflow: Overflow, report: Array | None, wanted: int
        ) -> None:
            own = {"WRITING": self.writing(overflow, stores), "STEP": step}
            grid = (blocks, teams.parts if emits or to is not None else 1)
            rest = (*found, to, self.how.noise, report, wanted)
            kernel = Kernel("reduce", static, {**constants, **own})
            launch(kernel, self.out.device, grid, THREADS, *arguments, *rest)

        if teams.parts == 1:
            return partial(run, -1, None)
        for step in range(len(stages)):
            states = self.states(teams.parts)
            run(step, states, Overflow.NATIVE, None, -1)
            found[step] = states
        return partial(run, len(stages), None)

    def scan(self, line: Axis) -> _Run:
        bands, across = blocks_for(line.size, BAND), goes_across(self.kept[-1], line)
        side_by_side = self.kept[-1].size if across else 1
        # Every turn is a scan within the team, so a team is as small as the number of lines allows.
        teams = plan_teams(self.results, side_by_side, bands, abs(line.stride) * BAND, share=bands)
        part_length = blocks_for(bands, teams.size * teams.parts) * teams.size * BAND
        grid = (teams.blocks(self.results), blocks_for(line.size, part_length))
        loads, stores = (
            _access(view, view.strides, step, format.bits, True)
            for view, step, format in (
                (self.starts, line.stride, self.format),
                (self.places, line.place_stride, self.out.dtype),
            )
        )
        static = {"FIRST": _class_name(self.reduction.stages[0].method)}
        arguments = (self.starts, self.places, *line, part_length, self.results, *teams.shifts)
        states = self.states(grid[1]) if grid[1] > 1 else None

        def run(totals: bool, overflow: Overflow, report: Array | None, wanted: int) -> None:
            ports = {"READING": self.reading(1, loads), "WRITING": self.writing(overflow, stores)}
            rest = (*((None, states) if totals else (states, None)), self.how.noise, report, wanted)
            kernel = Kernel("scan", static, {**ports, "TOTALS": totals})
            launch(kernel, self.out.device, grid, THREADS, *arguments, *rest)

        if states is not None:
            run(True, Overflow.NATIVE, None, -1)
        return partial(run, False)
