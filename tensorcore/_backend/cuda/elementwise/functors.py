"""Chooses the functor or kernel of an elementwise operation."""

from collections.abc import Sequence
from enum import IntEnum

from tensorcore._backend.cuda.elementwise.maps import PLAIN, Functor, run_map
from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, Launcher, blocks_for
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import CastMode, Kernel, c_type, functor_name
from tensorcore._backend.overflow import Overflowed
from tensorcore._backend.plans.elementwise import Operation
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype as as_dtype

_BOOL, _INT32, *_HALVES = map(as_dtype, ("bool", "int32", "float16", "bfloat16"))
HalfOperation = IntEnum("HalfOperation", "add subtract multiply", start=0)

# The C++ names that `functor_name` cannot derive.
_FUNCTORS = {
    "integer_floor_divide": "IntegerDivision<false>",
    "integer_remainder": "IntegerDivision<true>",
    "isfinite": "IsFinite",
    "isinf": "IsInf",
    "isnan": "IsNan",
}


def run_operation(
    launcher: Launcher,
    mode: CastMode,
    operation: Operation,
    format: DType,
    compute: DType,
    out: Array,
    *inputs: Array,
) -> Overflowed | None:
    """`operation`, `format` and `compute` are the fields of a `Step`."""
    name = operation.name
    if name == "where":
        seen = list(zip(inputs, (_BOOL, compute, compute), strict=True))
        return run_map(out, compute, seen, Functor("Where"), PLAIN, launcher)
    if mode == PLAIN and _run_in_halves(launcher, name, out, inputs):
        return None
    compute = compute if compute.bits >= 32 else _INT32  # a GPU has no narrower registers
    result = _BOOL if operation.is_predicate else compute
    functor = functor_for(name, compute, format)
    return run_map(out, result, [(array, compute) for array in inputs], functor, mode, launcher)


def functor_for(name: str, compute: DType, format: DType) -> Functor:
    """An operation on values of a compute type, whose result has this format."""
    functor = f"Elementwise<{operation_arguments(name, compute)}>"
    return Functor(functor, "elementwise/functors.h", {"OPERATION_FORMAT": format.scalar})


def operation_arguments(name: str, compute: DType) -> str:
    """The template arguments of `Operation` in operations.h."""
    return f"ops::{_FUNCTORS.get(name) or functor_name(name)}, {c_type(compute)}"


def _run_in_halves(launcher: Launcher, name: str, out: Array, inputs: Sequence[Array]) -> bool:
    """For float16 or bfloat16 throughout, to nearest even. False if there is no such kernel."""
    if name not in HalfOperation.__members__ or out.dtype not in _HALVES:
        return False
    if any(x.dtype is not out.dtype for x in inputs):
        return False
    if not all(view_of(x, out.shape).merged().is_aligned_row(16) for x in (out, *inputs)):
        return False
    constants = {"OPERATION": HalfOperation[name], "BFLOAT": out.dtype.name == "bfloat16"}
    blocks = blocks_for(out.size, THREADS * RUN)
    kernel = Kernel("halves", {}, constants)
    launcher.launch(kernel, out.device, blocks, THREADS, out, *inputs, out.size)
    return True
