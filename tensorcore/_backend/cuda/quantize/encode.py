"""Quantizing, with blocks along the last axis.

One kernel measures a short block, chooses its scale and encodes it. A long block is measured in
chunks first, and it is encoded by a kernel of its own, as are blocks that end inside a run.
"""

from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from math import frexp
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
from tensorcore._backend.plans.quantize import BEYOND_FLOAT32, SUM_ORDER, QuantizePlan
from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import holds
from tensorcore._dtypes.registry import dtype as as_dtype

FLOAT32, FLOAT64, INT32, UINT64 = map(as_dtype, ("float32", "float64", "int32", "uint64"))
MAX_RULES = 9  # kMaxRules
# The most values that one thread reads per pass. A block that would give it more is long.
THREAD_VALUES = 256
CHOOSING_THREADS = 128
# A retry nearly always has nothing to do, and a small grid finds that out sooner.
RETRY_BLOCKS = 2048

# These are the types of shared/block_params.h.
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


class QuantParams(NamedTuple):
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
    """A plan in one compute type, as block_choices.h takes it."""

    def __init__(self, plan: QuantizePlan, compute: DType) -> None:
        fields, rule_fields = plan.parameters(compute)
        # Kernels are not specialised for a tensor scale that is likely to vary from call to call.
        varies = plan.scheme.tensor_scale is True or frexp(plan.tensor_scale)[0] != 0.5
        params = _record(QuantParams, fields)
        rules = [_record(ScaleRule, rule) for rule in rule_fields]
        self.compute, self.rules = compute, len(rules)
        needs_range = params.zero_point or params.element.lowest == 0
        self.measure = Measure.RANGE if needs_range else Measure.MAGNITUDE
        self.arguments = params.tensor_scale, params.scale.highest
        if varies:
            params = params._replace(tensor_scale=1.0, scale=params.scale._replace(highest=1.0))
        self.constants = {
            "PARAMS": params,
            "SCALE_VARIES": varies,
            "RULES": ScaleRules(rules + rules[:1] * (MAX_RULES - len(rules))),
            "RULE_COUNT": len(rules),
        }


_attempt_for = lru_cache(256)(Attempt)


def _record(kind: Any, fields: Mapping[str, Any]) -> Any:
    def typed(name: str, value: Any) -> object:
        if isinstance(value, Mapping):
            return _record(Grid, value)
        return bool(value) if kind.__annotations__[name] is bool else float(value)

    return kind(**{name: typed(name, value) for name, value in fields.items()})


class _Passes:
    """Launches the kernels that include block_passes.h."""

    def __init__(
        self, values: Array, block: int, compute: DType, measure: Measure, retry_of: Array | None
    ) -> None:
        self._values, self._retry_of, self.is_retry = values, retry_of, retry_of is not None
        self.view = merged_view(values)
        self.blocking = blocking_of(values, block, runs_across_memory(values))
        self._static = {"COMPUTE": c_type(compute)}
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
        group_threads = 1 if self.blocking.across else WARP
        chunk = group_threads * THREAD_VALUES // 2
        split = self.blocking.split(chunk)
        extremes = self.scratch(UINT64, 2 * split.blocks, zeroed=True)
        grid = blocks_for(split.blocks * split.chunks * group_threads, THREADS)
        arguments = (extremes, self.view, split, chunk, self._retry_of)
        self.run("block_extremes", grid, THREADS, {"GROUP_THREADS": group_threads}, *arguments)
        return extremes


def largest_finite(values: Array, compute: DType) -> float:
    """The largest finite magnitude in an array that is not empty. It waits for the device."""
    passes = _Passes(values, values.size, compute, Measure.FINITE_MAGNITUDE, None)
    return float(memory.first_value(passes.extremes(), compute.name))


def quantize(
    values: Array, view: BlockView, plan: QuantizePlan, retry: bool, error_factors: Array | None
) -> int:
    """The host waits for the status flags only if the caller could act on one."""
    codes, scales, points, block = view.codes, view.scales, view.zero_points, view.block
    assert scales is not None
    computes = [plan.compute, FLOAT64] if retry and plan.may_need_float64 else [plan.compute]
    attempts = [_attempt_for(plan, compute) for compute in computes]
    flags = memory.new_array(type(values), INT32, 2, values.device, zeroed=True)
    scale_bytes = _in_whole_bytes(scales)
    point_bytes = None if points is None else _in_whole_bytes(points)
    for number, attempt in enumerate(attempts):
        passes = _Passes(values, block, attempt.compute, attempt.measure, flags if number else None)
        _attempt(passes, codes, scale_bytes, point_bytes, attempt, error_factors, flags)
    for out, staged in (scales, scale_bytes), (points, point_bytes):
        if out is not None and staged is not None and staged is not out:
            run_map(out, staged.dtype, [(staged, staged.dtype)])
    if not plan.errors and (retry or not plan.may_need_float64):
        return 0
    second, first = divmod(int(memory.first_value(flags, "int64")), 1 << 32)
    return second if retry and first & BEYOND_FLOAT32 else first


def _in_whole_bytes(array: Array) -> Array:
    """Each block is chosen by another thread, and threads must not share a byte."""
    if array.dtype.bits % 8 == 0:
        return array
    wide = FLOAT32 if holds(FLOAT32, array.dtype) else FLOAT64
    return memory.new_array(type(array), wide, array.shape, array.device)


def _group_threads_for(blocking: Blocking, searches: bool) -> int:
    """Threads per block, so that each has two runs. A search sums in order, so it takes one."""
    if searches or blocking.across:
        return 1
    return min(ceiling_power(blocks_for(blocking.block, 2 * RUN)), WARP)


def _attempt(
    passes: _Passes,
    codes: Array,
    scales: Array,
    points: Array | None,
    attempt: Attempt,
    error_factors: Array | None,
    flags: Array,
) -> None:
    blocking, values, rules = passes.blocking, passes.view, attempt.rules
    weighting = merged_view(error_factors)
    group_threads = _group_threads_for(blocking, rules > 1)
    is_long = blocking.block > group_threads * THREAD_VALUES
    encodes = blocking.is_aligned and not is_long
    constants = {
        **attempt.constants,
        "ELEMENT": codes.dtype,
        "POINT": (scales if points is None else points).dtype,
        "GROUP_THREADS": 1 if is_long else group_threads,
        "WEIGHTED": error_factors is not None,
    }
    extremes = passes.extremes() if is_long else None
    errors, split = None, blocking.split(SUM_ORDER.group)
    if is_long and rules > 1:
        errors = passes.scratch(FLOAT64, split.blocks * split.chunks * rules)
        grid = blocks_for(errors.size, CHOOSING_THREADS)
        inputs = (values, weighting, extremes, split, SUM_ORDER.group, *attempt.arguments, flags)
        passes.run("block_errors", grid, CHOOSING_THREADS, constants, errors, *inputs)

    factors = None if encodes else passes.scratch(attempt.compute, blocking.blocks)
    per_group = SUM_ORDER.chunk // SUM_ORDER.group if blocking.block >= SUM_ORDER.chunks_from else 1
    grid = blocks_for(blocking.blocks * (1 if is_long else group_threads), CHOOSING_THREADS)
    passes.run(
        "block_scales",
        min(grid, RETRY_BLOCKS) if passes.is_retry else grid,
        CHOOSING_THREADS,
        {**constants, "SCALE": scales.dtype, "LONG": is_long, "ENCODES": encodes},
        *(codes if encodes else None, scales, points, factors),
        *(values, weighting, extremes, errors, split, per_group, *attempt.arguments, flags),
    )
    if not encodes:
        grid = blocks_for(blocking.size, THREADS * RUN)
        arguments = (merged_view(codes), values, factors, merged_view(points), blocking, flags)
        passes.run("block_codes", grid, THREADS, constants, *arguments)
