"""Quantizing, with blocks along the last axis.

One kernel measures a short block, chooses its scale and encodes it. A long block is measured in
pieces first, and it is encoded by a kernel of its own, as are blocks that end inside a run.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from tensorcore._backend.cuda.elementwise.maps import run_map
from tensorcore._backend.cuda.quantize.decode import (
    Blocking,
    blocking_of,
    merged_view,
    runs_across_memory,
)
from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import (
    RUN,
    THREADS,
    WARP,
    blocks_for,
    ceiling_power,
    launch,
)
from tensorcore._backend.cuda.runtime.records import Kernel, c_type
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import holds
from tensorcore._dtypes.registry import dtype as as_dtype

FLOAT32, FLOAT64, INT32, UINT64 = map(as_dtype, ("float32", "float64", "int32", "uint64"))
MAX_RULES = 9  # kMaxRules
# The most values that one lane sweeps. A block that would give it more is long.
LANE_VALUES = 256
CHOOSING_THREADS = 128
# A retry nearly always has nothing to do, and a small grid finds that out sooner.
RETRY_BLOCKS = 2048

# These are the types of shared/block_recipe.h.
Measure = IntEnum("Measure", "MAGNITUDE FINITE_MAGNITUDE RANGE", start=0)


class Grid(NamedTuple):
    eps: float
    finest: float
    lowest: float
    highest: float


class ScaleRule(NamedTuple):
    double_above: float
    round_up_below: float
    multiplier: float


class ScaleRules(tuple[ScaleRule, ...]):
    __slots__ = ()


class BlockRecipe(NamedTuple):
    element: Grid
    scale: Grid
    tensor_scale: float
    full_extent: float
    ceiling: float
    scale_limit: float
    zero_point: bool
    lowest_zero_point: float
    highest_zero_point: float
    least_relative_scale: float
    zero_point_reach: float
    reciprocal: bool


class Attempt:
    """The float to compute in, a recipe and its rules, as block_choices.h takes them.

    If the tensor scale `varies` from call to call, kernels are not specialised for it.
    """

    def __init__(
        self,
        lanes: DType,
        fields: Mapping[str, Any],
        rule_fields: Sequence[Mapping[str, Any]],
        varies: bool,
    ) -> None:
        recipe = _record(BlockRecipe, fields)
        rules = [_record(ScaleRule, rule) for rule in rule_fields]
        self.lanes, self.rules = lanes, len(rules)
        needs_range = recipe.zero_point or recipe.element.lowest == 0
        self.measure = Measure.RANGE if needs_range else Measure.MAGNITUDE
        self.arguments = recipe.tensor_scale, recipe.scale.highest
        if varies:
            recipe = recipe._replace(tensor_scale=1.0, scale=recipe.scale._replace(highest=1.0))
        self.constants = {
            "RECIPE": recipe,
            "FACTOR_VARIES": varies,
            "RULES": ScaleRules(rules + rules[:1] * (MAX_RULES - len(rules))),
            "RULE_COUNT": len(rules),
        }


class SumOrder(NamedTuple):
    """How the CPU adds up a block's errors: by spans, and from some length by chunks of those."""

    span: int
    chunk: int
    chunks_from: int


def _record(kind: Any, fields: Mapping[str, Any]) -> Any:
    def typed(name: str, value: Any) -> object:
        if isinstance(value, Mapping):
            return _record(Grid, value)
        return bool(value) if kind.__annotations__[name] is bool else float(value)

    return kind(**{name: typed(name, value) for name, value in fields.items()})


class _Sweeps:
    """Launches the kernels that stand on block_sweeps.h."""

    def __init__(
        self, values: Array, block: int, lanes: DType, measure: Measure, retry_of: Array | None
    ) -> None:
        self._values, self._retry_of, self.is_retry = values, retry_of, retry_of is not None
        self.view = merged_view(values)
        self.blocking = blocking_of(values, block, runs_across_memory(values))
        self._static = {"LANES": c_type(lanes)}
        self._constants = {
            "SOURCE": values.dtype,
            "MEASURE": measure,
            "RETRY": self.is_retry,
            **self.blocking.constants(self.view.is_aligned_row(values.dtype.bits)),
        }

    def scratch(self, dtype: DType, size: int, zeroed: bool = False) -> Array:
        return memory.new_array(type(self._values), dtype, size, self._values.device, zeroed)

    def run(
        self, name: str, grid: int, threads: int, own: Mapping[str, object], *arguments: object
    ) -> None:
        kernel = Kernel(name, self._static, {**self._constants, **own})
        launch(kernel, self._values.device, grid, threads, *arguments)

    def extremes(self) -> Array:
        """Two keys for each block."""
        team = 1 if self.blocking.across else WARP
        piece = team * LANE_VALUES // 2
        cut = self.blocking.cut_into(piece)
        extremes = self.scratch(UINT64, 2 * cut.blocks, zeroed=True)
        grid = blocks_for(cut.blocks * cut.pieces * team, THREADS)
        arguments = (extremes, self.view, cut, piece, self._retry_of)
        self.run("block_extremes", grid, THREADS, {"TEAM": team}, *arguments)
        return extremes


def largest_finite(values: Array, lanes: DType) -> float:
    """The largest finite magnitude in an array that is not empty. It waits for the device."""
    sweeps = _Sweeps(values, values.size, lanes, Measure.FINITE_MAGNITUDE, None)
    return float(memory.first_value(sweeps.extremes(), lanes.name))


def read_findings(findings: Array) -> tuple[int, int]:
    """Those of the first attempt and of the second. It waits for the device."""
    second, first = divmod(int(memory.first_value(findings, "int64")), 1 << 32)
    return first, second


def quantize_blocks(
    values: Array,
    codes: Array,
    scales: Array,
    points: Array | None,
    block: int,
    attempts: Sequence[Attempt],
    order: SumOrder,
) -> Array:
    """Fills the next three arrays, which are packed, from the first, and gives the findings.

    A second attempt takes effect only if the first finds values beyond float32's reach.
    """
    findings = memory.new_array(type(values), INT32, 2, values.device, zeroed=True)
    scale_bytes = _in_whole_bytes(scales)
    point_bytes = None if points is None else _in_whole_bytes(points)
    for number, attempt in enumerate(attempts):
        sweeps = _Sweeps(
            values, block, attempt.lanes, attempt.measure, findings if number else None
        )
        _attempt(sweeps, codes, scale_bytes, point_bytes, attempt, order, findings)
    for out, staged in (scales, scale_bytes), (points, point_bytes):
        if out is not None and staged is not None and staged is not out:
            run_map(out, staged.dtype, [(staged, staged.dtype)])
    return findings


def _in_whole_bytes(array: Array) -> Array:
    """Each block is chosen by another thread, and threads must not share a byte."""
    if array.dtype.bits % 8 == 0:
        return array
    wide = FLOAT32 if holds(FLOAT32, array.dtype) else FLOAT64
    return memory.new_array(type(array), wide, array.shape, array.device)


def _team_for(blocking: Blocking, searches: bool) -> int:
    """The lanes that share a block, so that each has two runs. An ordered sum has to be alone."""
    if searches or blocking.across:
        return 1
    return min(ceiling_power(blocks_for(blocking.block, 2 * RUN)), WARP)


def _attempt(
    sweeps: _Sweeps,
    codes: Array,
    scales: Array,
    points: Array | None,
    attempt: Attempt,
    order: SumOrder,
    findings: Array,
) -> None:
    blocking, values, rules = sweeps.blocking, sweeps.view, attempt.rules
    team = _team_for(blocking, rules > 1)
    is_long = blocking.block > team * LANE_VALUES
    encodes = blocking.is_aligned and not is_long
    constants = {
        **attempt.constants,
        "ELEMENT": codes.dtype,
        "POINT": (scales if points is None else points).dtype,
        "TEAM": 1 if is_long else team,
    }
    extremes = sweeps.extremes() if is_long else None
    errors, cut = None, blocking.cut_into(order.span)
    if is_long and rules > 1:
        errors = sweeps.scratch(FLOAT64, cut.blocks * cut.pieces * rules)
        grid = blocks_for(errors.size, CHOOSING_THREADS)
        inputs = (values, extremes, cut, order.span, *attempt.arguments, findings)
        sweeps.run("block_errors", grid, CHOOSING_THREADS, constants, errors, *inputs)

    factors = None if encodes else sweeps.scratch(attempt.lanes, blocking.blocks)
    per_group = order.chunk // order.span if blocking.block >= order.chunks_from else 1
    grid = blocks_for(blocking.blocks * (1 if is_long else team), CHOOSING_THREADS)
    sweeps.run(
        "block_scales",
        min(grid, RETRY_BLOCKS) if sweeps.is_retry else grid,
        CHOOSING_THREADS,
        {**constants, "SCALE": scales.dtype, "LONG": is_long, "ENCODES": encodes},
        *(codes if encodes else None, scales, points, factors),
        *(values, extremes, errors, cut, per_group, *attempt.arguments, findings),
    )
    if not encodes:
        grid = blocks_for(blocking.size, THREADS * RUN)
        arguments = (merged_view(codes), values, factors, merged_view(points), blocking, findings)
        sweeps.run("block_codes", grid, THREADS, constants, *arguments)
