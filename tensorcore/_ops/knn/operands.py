"""Checks the operands of distances and searches, and makes the plan for one call."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy

from tensorcore._backend.plans.knn import (
    BIT_METRICS,
    MATMUL_METRICS,
    MOST_MATMUL_COLUMNS,
    DistancePlan,
)
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import Encoded, planes_of
from tensorcore._core.policy.resolve import product_precision
from tensorcore._core.views import reinterpreted, subview
from tensorcore._dtypes import registry
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped, require_backend
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.knn.metric import Metric

FLOAT32, FLOAT64 = registry.dtype("float32"), registry.dtype("float64")
BOOL, INT1, UINT1 = map(registry.dtype, ("bool", "int1", "uint1"))
NAMED_POWERS = {1: "l1", 2: "l2", math.inf: "linf"}
WHOLE_POWERS = frozenset(range(17))  # these are formed by multiplying, not by exp and log


def as_rows(source: object, role: str, device: Device | None = None) -> Any:
    """A tensor of real scalars, or a quantized one. Lanes join the last axis.

    If `device` is given, a tensor must be on it, and anything else is put there.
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
    return _checked_matrix(as_rows(source, role, device), role)


def _checked_matrix(rows: Any, role: str) -> Any:
    if rows.ndim != 2:
        raise ValueError(f"{role} must be a matrix of rows, not of the shape {rows.shape}")
    if rows.shape[1] == 0:
        raise ValueError(f"{role} has the shape {rows.shape}, so there is nothing to measure")
    return rows


def as_batch(source: object, role: str, device: Device) -> tuple[Any, bool]:
    """A matrix, and whether it was given as one vector."""
    given = as_rows(source, role, device)
    is_vector = given.ndim == 1
    return _checked_matrix(given[None] if is_vector else given, role), is_vector


def check_width(rows: Any, role: str, width: int, others: str) -> None:
    if rows.shape[1] != width:
        raise ValueError(
            f"the widths differ: {rows.shape[1]} columns in {role}, and {width} in {others}"
        )


def format_of(rows: Any) -> DType | None:
    return rows.dtype if isinstance(rows, Array) else None


def row_slice(rows: Any, start: int, stop: int) -> Any:
    """With their exact values. Indexing would round a slice through blocks to float32."""
    if isinstance(rows, Array):
        return subview(rows, slice(start, stop))
    return rows.take(numpy.arange(start, min(stop, rows.shape[0])))


def result_class(rows: Any) -> type[Any]:
    """The class of the tensors that hold these rows."""
    return type(rows if isinstance(rows, Array) else planes_of(rows)[0])


def plan_distances(metric: Metric, operands: Sequence[Any]) -> DistancePlan:
    width, device, formats = operands[0].shape[1], operands[0].device, set(map(format_of, operands))
    p = metric.p or 0
    name, whole_p = NAMED_POWERS.get(p, metric.name), int(p) if p in WHOLE_POWERS else 0
    result = FLOAT64 if FLOAT64 in formats else FLOAT32
    has_float64 = result is FLOAT64 or (
        None in formats
        and any(plane.dtype is FLOAT64 for rows in operands for plane in planes_of(rows))
    )
    precision = "float32"
    if metric.fast and metric.name in MATMUL_METRICS and result is FLOAT32:
        precision = product_precision(device, metric.precision, metric.allow_tf32)
    counts_bits = name in BIT_METRICS and (formats <= {UINT1, BOOL} or formats == {INT1})
    has_matmul_form = name in MATMUL_METRICS and width <= MOST_MATMUL_COLUMNS
    may_multiply = metric.fast and has_matmul_form and not counts_bits
    allocate = partial(allocate_shaped, Array, device=device)
    settings = (width, p, whole_p, metric.squared, has_float64, precision, counts_bits)
    return DistancePlan(name, *settings, may_multiply, result, device, allocate)
