"""Sort keys, and searches among sorted values."""

from enum import IntEnum
from typing import TypeVar

from tensorcore._backend.cuda.elementwise.maps import Functor, run_map
from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import Codec, Kernel
from tensorcore._backend.plans.sort import KeyLayout
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._dtypes.registry import dtype as as_dtype

_A = TypeVar("_A", bound=Array)


Answer = IntEnum("Answer", "LEFT RIGHT PRESENT ABSENT", start=0)


def recode(out: Array, source: Array, layout: KeyLayout | None, inverse: bool) -> None:
    """Maps codes to keys, or back. With no layout, it moves as many bits as both formats have."""
    same_bits = KeyLayout(nan_key=(1 << min(out.dtype.bits, source.dtype.bits)) - 1)
    constants = {"LAYOUT": layout or same_bits, "INVERSE": inverse}
    run_map(out, out.dtype, [(source, source.dtype)], Functor("Recode", "sort/recode.h", constants))


def _common_format(*formats: DType) -> DType:
    """The one in which NumPy compares them."""
    if any(map(is_float, formats)):
        return as_dtype("float64")
    return as_dtype("uint64" if as_dtype("uint64") in formats else "int64")


def search_sorted(needles: _A, ordered: Array, answer: str) -> _A:
    format = as_dtype("int64" if answer in ("left", "right") else "bool")
    found = memory.new_array(type(needles), format, needles.shape, needles.device)
    constants = {
        "NEEDLE": needles.dtype,
        "ORDERED": ordered.dtype,
        "COMMON": Codec(_common_format(needles.dtype, ordered.dtype)),
        "ANSWER": Answer[answer.upper()],
    }
    kernel, blocks = Kernel("search_sorted", {}, constants), blocks_for(found.size, THREADS)
    arguments = (found, view_of(needles).merged(), ordered, found.size)
    launch(kernel, found.device, blocks, THREADS, *arguments)
    return found
