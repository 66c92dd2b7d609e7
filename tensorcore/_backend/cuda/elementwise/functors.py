"""The elementwise operations of shared/operators.h and shared/functions.h."""

from collections.abc import Sequence
from enum import IntEnum

from tensorcore._backend.cuda.elementwise.maps import Functor
from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import Kernel, c_type, functor_name
from tensorcore._core.array import Array
from tensorcore._dtypes import limits
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype as as_dtype

HalfOperation = IntEnum("HalfOperation", "add subtract multiply", start=0)

# Those that `functor_name` does not give.
_FUNCTORS = {
    "integer_floor_divide": "IntegerDivision<false>",
    "integer_remainder": "IntegerDivision<true>",
    "isfinite": "IsFinite",
    "isinf": "IsInf",
    "isnan": "IsNan",
}


def lane_format(computed: DType) -> DType:
    """A GPU's registers are no narrower than 32 bits."""
    if computed.bits >= 32:
        return computed
    return as_dtype("float32" if limits.is_float(computed) else "int32")


def functor_for(name: str, lanes: DType, format: DType) -> Functor:
    """An operation on values of `lanes`, whose result has this format."""
    operation = _FUNCTORS.get(name) or functor_name(name)
    functor = f"Elementwise<ops::{operation}, {c_type(lanes)}>"
    return Functor(functor, "elementwise/functors.h", {"OPERATION_FORMAT": format.scalar})


def run_in_halves(name: str, out: Array, inputs: Sequence[Array]) -> bool:
    """For float16 or bfloat16 throughout, to nearest even. False if there is no such kernel."""
    if name not in HalfOperation.__members__:
        return False
    if not all(view_of(x, out.shape).merged().is_aligned_row(16) for x in (out, *inputs)):
        return False
    constants = {"OPERATION": HalfOperation[name], "BFLOAT": out.dtype.name == "bfloat16"}
    blocks = blocks_for(out.size, THREADS * RUN)
    launch(Kernel("halves", {}, constants), out.device, blocks, THREADS, out, *inputs, out.size)
    return True
