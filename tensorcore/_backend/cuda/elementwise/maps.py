"""Launches map.cu, which computes each output value from the inputs' values at its index."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import AT_ONCE, RUN, THREADS, Launcher, blocks_for
from tensorcore._backend.cuda.runtime.layouts import View, by_value, view_of
from tensorcore._backend.cuda.runtime.records import CastMode, Codec, Kernel, Overflow, Rounding
from tensorcore._backend.overflow import Overflowed
from tensorcore._core.array import Array
from tensorcore._core.buffers import packed_bytes, view_of_buffer
from tensorcore._dtypes import limits
from tensorcore._dtypes.descriptor import DType, may_overflow
from tensorcore._dtypes.registry import dtype as as_dtype

_NOWHERE = by_value(0)


class Functor(NamedTuple):
    """A C++ functor as map.h describes it, with the header that declares it."""

    type: str
    header: str = "elementwise/map.h"
    constants: Mapping[str, object] = {}
    parameters: Sequence[int | float] = ()  # up to 8; a float arrives as a double's code
    ordered: bool = False  # whether it reads the index


class Loader(NamedTuple):
    format: DType
    seen_as: Codec
    by_value: bool


PASS_THROUGH = Functor("PassThrough")
PLAIN = CastMode()


def run_cast(launcher: Launcher, mode: CastMode, out: Array, source: Array) -> Overflowed | None:
    return run_map(out, source.dtype, [(source, source.dtype)], PASS_THROUGH, mode, launcher)


def run_map(
    out: Array,
    result: DType,
    inputs: Sequence[tuple[Array, DType]],
    functor: Functor = PASS_THROUGH,
    cast_mode: CastMode = PLAIN,
    launcher: Launcher = AT_ONCE,
) -> Overflowed | None:
    """Casts the functor's values, of the format `result`, into `out`; or gives the first overflow.

    Each input comes with the format in which the functor sees it. It broadcasts to the output, and
    overlaps it only element for element. One of a single value may be on the CPU.
    """
    if out.size == 0:
        return None
    rounding, overflow, random_bits = cast_mode
    if result is out.dtype or not (limits.is_float(result) or limits.is_float(out.dtype)):
        rounding = Rounding.NEAREST_EVEN  # nothing is rounded, so one kernel serves every mode
    checks = overflow == Overflow.RAISE and may_overflow(result, out.dtype)
    views = [view_of(out), *(input_view(array, out) for array, _ in inputs)]
    if not (functor.ordered or checks or rounding == Rounding.STOCHASTIC):
        views = _in_memory_order(views)
    views = [view.merged() for view in views]
    formats = [out.dtype, *(array.dtype for array, _ in inputs)]
    contiguous = all(
        view.block is None or view.is_aligned_row(format.bits)
        for view, format in zip(views, formats, strict=True)
    )
    loaders = [
        Loader(array.dtype, Codec(seen_as), view.block is None)
        for (array, seen_as), view in zip(inputs, views[1:], strict=True)
    ]
    loaders += [Loader(result, Codec(result), True)] * (3 - len(inputs))
    views += [_NOWHERE] * (3 - len(inputs))
    static = {"FUNCTOR": functor.type, "HEADER": f'"{functor.header}"'}
    constants = dict(zip("ABC", loaders, strict=True), **functor.constants)
    arguments = (*views, out.size, random_bits, parameter_words(functor.parameters))

    def run(overflow: Overflow, report: Array | None, wanted: int) -> None:
        target = Codec(out.dtype, rounding, overflow)
        own = {"RESULT": result, "TARGET": target, "CONTIGUOUS": contiguous}
        blocks = blocks_for(out.size, THREADS * RUN)
        kernel = Kernel("map", static, {**constants, **own})
        launcher.launch(kernel, out.device, blocks, THREADS, *arguments, report, wanted)

    is_unchecked = overflow == Overflow.RAISE and not checks
    return unless_overflow(run, Overflow.NATIVE if is_unchecked else overflow, out)


def unless_overflow(
    run: Callable[[Overflow, Array | None, int], None], overflow: Overflow, out: Array
) -> Overflowed | None:
    """Runs a kernel that reports overflow as map.cu does. `out` is written only without one."""
    if overflow == Overflow.RAISE:
        blank = view_of_buffer(type(out), b"\xff" * 16, as_dtype("int64"), None, 0)
        report = memory.upload(blank, out.device)
        run(Overflow.RAISE, report, -1)
        position, _ = struct.unpack("q8s", _bytes_of(memory.download(report)))
        if position >= 0:
            run(Overflow.RAISE, report, position)
            return Overflowed(*struct.unpack("q8s", _bytes_of(memory.download(report))))
    run(Overflow.NATIVE if overflow == Overflow.RAISE else overflow, None, -1)
    return None


def _bytes_of(array: Array) -> memoryview:
    contents = packed_bytes(array)
    assert contents is not None
    return contents


def input_view(array: Array, out: Array) -> View:
    """An input, broadcast to the output. One on the CPU is a single value, sent as it is."""
    if array.device is out.device:
        return view_of(array, out.shape)
    assert array.size == 1
    constant = by_value(int.from_bytes(_bytes_of(array), "little"), array)
    return constant.with_axes(out.shape or (1,), (0,) * (out.ndim or 1))


def parameter_words(parameters: Sequence[int | float]) -> list[int]:
    """A kernel's `Parameters`."""
    words = [
        int.from_bytes(struct.pack("<d", x), "little") if isinstance(x, float) else x % 2**64
        for x in parameters
    ]
    return words + [0] * (8 - len(words))


def _in_memory_order(views: list[View]) -> list[View]:
    """Reorders the axes of an output and its inputs, so that memory accesses coalesce."""
    out = views[0]
    if len(out.sizes) == 1:
        return views
    axes = [axis for axis, size in enumerate(out.sizes) if size > 1] or [0]
    axes.sort(key=lambda axis: -abs(out.strides[axis]))
    views = [view.permuted(axes) for view in views]
    if views[0].sizes[-1] % RUN:
        return views
    for view in views[1:]:
        spacings = [abs(stride) or 2**64 for stride in view.strides]
        across = spacings.index(min(spacings))
        if view.strides[-1] and across < len(axes) - 1 and view.sizes[across] >= RUN:
            return [_with_runs_across(view, across) for view in views]
    return views


def _with_runs_across(view: View, across: int) -> View:
    """A run still follows the last axis, but the next thread's is one step along `across`."""
    axes = list(zip(view.sizes, view.strides, strict=True))
    (size, stride), moved = axes.pop(), axes.pop(across)
    axes += [(size // RUN, stride * RUN), moved, (RUN, stride)]
    return view.with_axes([size for size, _ in axes], [stride for _, stride in axes])
