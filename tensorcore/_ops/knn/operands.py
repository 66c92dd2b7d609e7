"""What distances and searches share: their operands, and the plan for one call."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy

from tensorcore._backend.cpu.knn import prefilter as screens
from tensorcore._backend.cpu.knn.distances import (
    BIT_METRICS,
    PREPARED_METRICS,
    PRODUCT_METRICS,
    RowSet,
    Ruler,
)
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_numpy
from tensorcore._core.device import Device
from tensorcore._core.encoded import Encoded
from tensorcore._core.policy.resolve import product_precision
from tensorcore._core.views import reinterpreted
from tensorcore._dtypes import registry
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped, on_gpu, require_backend
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.knn.metric import Metric

if TYPE_CHECKING:
    from tensorcore._backend.cuda.knn.distances import Measure

FLOAT32, FLOAT64 = registry.dtype("float32"), registry.dtype("float64")
BOOL, INT1, UINT1, UINT8 = map(registry.dtype, ("bool", "int1", "uint1", "uint8"))
NAMED_POWERS = {1: "l1", 2: "l2", math.inf: "linf"}
LARGEST_WHOLE_P = 16  # up to here, a whole power is formed by multiplying
SAMPLE_ROWS = 63
SAMPLE_VALUES = 1 << 18
# With fewer queries or multiplications, a product does not repay preparing the rows for it.
PRODUCT_QUERIES = 4
PRODUCT_WORK = 1 << 21


def as_rows(source: object, role: str, device: Device | None = None) -> Any:
    """A tensor of real scalars, or a quantized one. Lanes join the last axis.

    With a device, it must be there, or else be no tensor yet.
    """
    rows: Any = source if isinstance(source, Encoded) else operand(source, device)
    if device is not None and rows.device is not device:
        raise ValueError(f"one tensor is on {device}, and {role} on {rows.device}")
    require_backend(rows.device)
    if isinstance(rows, Array):
        if "complex" in rows.dtype.name:
            raise TypeError(f"distances are between real rows, but {role} is {rows.dtype}")
        if rows.dtype.lanes > 1:
            try:
                return reinterpreted(rows, rows.dtype.scalar)
            except ValueError:
                return reinterpreted(copied(rows), rows.dtype.scalar)
    return rows


def as_matrix(source: object, role: str, device: Device | None = None) -> Any:
    rows = as_rows(source, role, device)
    if rows.ndim != 2:
        raise ValueError(f"{role} must be a matrix of rows, not of the shape {rows.shape}")
    if rows.shape[1] == 0:
        raise ValueError(f"{role} has the shape {rows.shape}, so there is nothing to measure")
    return rows


def check_width(rows: Any, role: str, width: int, others: str) -> None:
    if rows.shape[1] != width:
        raise ValueError(
            f"the widths differ: {rows.shape[1]} columns in {role}, and {width} in {others}"
        )


class GpuRows:
    """Stands in for a RowSet, since a GPU keeps nothing beside the rows."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)


def row_set(rows: Any) -> Any:
    if on_gpu(rows.device):
        return GpuRows(rows)
    factor = None if isinstance(rows, Array) else rows.tensor_scale
    return RowSet(rows, 1.0 if factor is None else to_scalar(factor))


def format_of(rows: Any) -> DType | None:
    return rows.dtype if isinstance(rows, Array) else None


def fields_of(rows: Any) -> list[Any]:
    """The tensors that hold the values."""
    if isinstance(rows, Array):
        return [rows]
    fields = (rows.codes, rows.scales, rows.zero_points, rows.tensor_scale)
    return [field for field in fields if field is not None]


def uses_product(metric: Metric, width: int) -> bool:
    return metric.fast and _kernel_name(metric) in PRODUCT_METRICS and width <= screens.WIDEST


def _kernel_name(metric: Metric) -> str:
    return NAMED_POWERS.get(metric.p or 0, metric.name)


class Plan:
    """A metric under the current policy, for operands of these formats and this width."""

    def __init__(self, metric: Metric, operands: Sequence[Any]) -> None:
        first = operands[0]
        formats = set(map(format_of, operands))
        self.name, self.width, self.device = _kernel_name(metric), first.shape[1], first.device
        self.result = FLOAT64 if FLOAT64 in formats else FLOAT32
        self.counts_bits = self.name in BIT_METRICS and (
            formats <= {UINT1, BOOL} or formats == {INT1}
        )
        self.may_multiply = uses_product(metric, self.width) and not self.counts_bits
        self.precision = "float32"
        if metric.fast and metric.name in PRODUCT_METRICS and self.result is FLOAT32:
            self.precision = product_precision(self.device, metric.precision, metric.allow_tf32)
        self._class = type(first if isinstance(first, Array) else first.codes)
        self.on_gpu = on_gpu(self.device)
        p = metric.p or 0
        whole_p = int(p) if p <= LARGEST_WHOLE_P and p == int(p) else 0
        has_float64 = FLOAT64 in formats or (
            None in formats
            and any(field.dtype is FLOAT64 for rows in operands for field in fields_of(rows))
        )
        settings = (self.width, p, whole_p, metric.squared, has_float64)
        self._how = (self.name, *settings, self.precision, self.counts_bits)
        scratch = partial(allocate_shaped, Array, UINT8, device=self.device)
        self.ruler = Ruler(*self._how, self.device, scratch)

    def gpu_measure(self) -> "Measure":
        from tensorcore._backend.cuda.knn.distances import Measure

        return Measure(*self._how, self.name in PREPARED_METRICS, self.device)

    def allocate(self, dtype: DType, *shape: int) -> Any:
        return allocate_shaped(self._class, dtype, shape, self.device)

    def repays_product(self, queries: int, rows: int) -> bool:
        is_large = queries * rows * (self.width + 32) >= PRODUCT_WORK
        return self.may_multiply and queries >= PRODUCT_QUERIES and is_large

    @in_default_float_mode
    def find_origin(self, parts: Sequence[RowSet]) -> Origin:
        """Any origin gives the same neighbours. Medians keep bounds tight despite outliers."""
        total = sum(map(len, parts))
        count = max(1, min(total, SAMPLE_ROWS, SAMPLE_VALUES // self.width))
        positions = numpy.arange(count) * total // count
        loaded, done = numpy.zeros((count, self.ruler.row_length)), 0
        for part in parts:
            inside = positions[(positions >= 0) & (positions < len(part))]
            self.ruler.load(part, inside.tolist(), view_of_numpy(Array, loaded[done:]))
            done, positions = done + len(inside), positions - len(part)

        # NumPy 2.4 crashes if memory runs out as it buffers a strided or broadcast operand.
        sample, centre = loaded[:, : self.width].copy(), numpy.zeros(self.ruler.row_length)
        with numpy.errstate(all="ignore"):
            if self.name in ("cosine", "correlation"):
                lengths = numpy.sqrt(numpy.square(sample).sum(axis=1, keepdims=True))
                sample = sample / lengths.repeat(self.width, axis=1)
            sample = sample[numpy.isfinite(sample).all(axis=1)]
            if not len(sample):
                return Origin(self.ruler, view_of_numpy(Array, centre), 1.0)
            centre[: self.width] = numpy.sort(sample, axis=0)[len(sample) // 2]
            if self.name == "correlation":  # a centre with a mean would loosen every bound
                centre[: self.width] -= centre[: self.width].mean()
            sample -= numpy.tile(centre[: self.width], (len(sample), 1))
            spreads = numpy.abs(sample).max(axis=1)
        spreads = numpy.sort(spreads[spreads > 0])
        spread = spreads[len(spreads) // 2] if len(spreads) else numpy.abs(centre).max()
        exponent = min(max(math.frexp(spread)[1], -120), 120)
        return Origin(self.ruler, view_of_numpy(Array, centre), math.ldexp(1, -exponent))
