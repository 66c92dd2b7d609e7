"""Launches a kernel. CuPy checks no argument, so each is checked here against the kernel's text."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from numbers import Real
from operator import index
from typing import Any, NamedTuple, TypeVar

import numpy

from tensorcore._backend.cuda.runtime import compiler, driver, memory
from tensorcore._backend.cuda.runtime.layouts import View, view_of
from tensorcore._backend.cuda.runtime.records import Kernel, kernel_file
from tensorcore._core.array import Array, placement
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)
Blocks = int | Sequence[int]
# Work that is planned already, and takes the address and the block of each of its arrays.
Step = Callable[[list[int], list[Any]], None]

WARP = 32
THREADS = 256  # in a block, unless a kernel has a reason for another number
RUN = 8  # kRun: a thread's values, which fill whole bytes in any format
ENOUGH_WARPS = 4096  # to fill a large GPU
MAX_AXES = 36  # kMaxAxes
_MAX_BLOCKS = (2**31 - 1, 65535, 65535)

_INTEGERS = {
    "int": numpy.int32,
    "i32": numpy.int32,
    "u32": numpy.uint32,
    "i64": numpy.int64,
    "u64": numpy.uint64,
}
_FLOATS = {"float": numpy.float32, "double": numpy.float64}
_RECORDS = {
    "Divisor": struct.Struct("3Q"),
    "RandomBits": struct.Struct("3Q"),
    "Parameters": struct.Struct("8Q"),
    "Span": struct.Struct("3q"),
}
_VIEW = struct.Struct(f"Q{2 + 2 * MAX_AXES}q")
# Pointers to these take only arrays of that width. Any other pointer is to bytes or packed codes.
_POINTEE_BITS = {"float": 32, "double": 64, "int": 32, "i32": 32, "i64": 64, "u64": 64}
# A `Problem` (matmul/operands.h) starts with planes: each an address, an offset and this many
# strides. Those after the two operands' are written.
MATMUL_AXES = 34  # kMatmulAxes
_OPERAND_AXES = (*[MATMUL_AXES] * 5, 0, 0)
PLANE_AXES = (*_OPERAND_AXES, *_OPERAND_AXES, MATMUL_AXES, MATMUL_AXES, 0)
READ_PLANES = 2 * len(_OPERAND_AXES)
*PLANE_STARTS, PLANES_END = accumulate((2 + axes for axes in PLANE_AXES), initial=0)  # in words
# An `Operands` (fuse/fused.cu) has so many addresses that are read and written, and then words.
FUSED_INPUTS, FUSED_OUTPUTS, FUSED_WORDS = 96, 32, 376
_PACKED_TYPES = {
    "Operands": numpy.dtype(f"V{8 * (FUSED_INPUTS + FUSED_OUTPUTS + FUSED_WORDS)}"),
    "Problem": numpy.dtype(f"V{8 * (PLANES_END + 9 + MATMUL_AXES)}"),
    "Window": numpy.dtype("V64"),
}


class Record(NamedTuple):
    """A struct that arrives packed, and the memory that it points at."""

    data: Any
    reads: Sequence[Any] = ()
    writes: Sequence[Any] = ()


class Parameter(NamedTuple):
    name: str
    type: str  # of a pointer, what it points at
    is_pointer: bool
    is_written: bool

    @property
    def addresses(self) -> list[tuple[int, bool]]:
        """The bytes at which the argument holds a device's address, and whether that is written."""
        if self.type == "Operands":
            return [(8 * i, i >= FUSED_INPUTS) for i in range(FUSED_INPUTS + FUSED_OUTPUTS)]
        if self.type == "Problem":
            return [(8 * word, i >= READ_PLANES) for i, word in enumerate(PLANE_STARTS)]
        return [(0, self.is_written)] * (self.is_pointer or self.type in ("Input", "Output"))


class Signature(NamedTuple):
    max_threads: int | None  # None if a macro gives it
    parameters: list[Parameter]


@cache
def signature_of(name: str) -> Signature:
    text = (compiler.KERNELS / kernel_file(name)).read_text(encoding="utf-8")
    ((limit, declared),) = re.findall(rf"TC_KERNEL\((.+?)\)\s*{name}\(([^)]*)\)", text)
    parameters = []
    for declaration in declared.split(","):
        *words, own_name = re.findall(r"\w+", declaration)
        kind = next(word for word in words if word != "const")
        is_pointer = "*" in declaration
        is_written = words[0] != "const" if is_pointer else kind == "Output"
        parameters.append(Parameter(own_name, kind, is_pointer, is_written))
    return Signature(int(limit) if limit.isdigit() else None, parameters)


def _record(layout: struct.Struct, *fields: int) -> object:
    return numpy.frombuffer(layout.pack(*fields), f"V{layout.size}")


def _pack_view(view: View) -> object:
    rest = (0,) * (MAX_AXES - len(view.sizes))
    axes = (*view.sizes, *rest, *view.strides, *rest)
    return _record(_VIEW, view.address, view.offset, len(view.sizes), *axes)


def _pack_pointer(pointee: str, array: Array | None) -> tuple[object, Any]:
    if array is None:
        return numpy.uint64(0), None
    address, offset, _, block = placement(array)
    if offset % 8:
        raise ValueError("the array starts inside a byte")
    bits = _POINTEE_BITS.get(pointee, array.dtype.bits)
    if array.dtype.bits != bits:
        raise TypeError(f"an array of {array.dtype} is not one of {pointee}")
    return numpy.uint64(address + offset // 8), block


def _pack(parameter: Parameter, value: Any, device: Device) -> tuple[object, Any]:
    """The argument for CuPy, and the block of memory that it names, if any."""
    if isinstance(value, Array) and value.device is not device:
        raise ValueError(f"the array is on {value.device}, and the launch on {device}")
    if parameter.is_pointer:
        return _pack_pointer(parameter.type, value)
    if parameter.type in ("Input", "Output"):
        view = value if isinstance(value, View) else view_of(value)
        return _pack_view(view), view.block
    if parameter.type in _INTEGERS:
        return _INTEGERS[parameter.type](index(value)), None
    if parameter.type in _RECORDS:
        return _record(_RECORDS[parameter.type], *value), None
    if not isinstance(value, Real):
        raise TypeError(f"{value!r} is not a number")
    return _FLOATS[parameter.type](value), None


@cache
def _function(kernel: Kernel, gpu: "driver.Gpu") -> Any:
    return gpu.load(compiler.cubin_path(kernel, gpu.architecture), kernel.name)


class Prepared(NamedTuple):
    function: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    reads: list[Any]
    writes: list[Any]


def prepare(
    kernel: Kernel, device: Device, blocks: Blocks, threads: int, arguments: Sequence[object]
) -> Prepared | None:
    """A launch, checked and packed for CuPy. None if it has no blocks."""
    max_threads, parameters = signature_of(kernel.name)
    grid = (blocks,) if isinstance(blocks, int) else tuple(blocks)
    if len(arguments) != len(parameters):
        raise TypeError(f"{kernel.name} takes {len(parameters)} arguments, not {len(arguments)}")
    if threads % WARP or not 0 < threads <= (max_threads or 1024):
        raise ValueError(f"{kernel.name} cannot run in blocks of {threads} threads")
    if any(count > limit for count, limit in zip(grid, _MAX_BLOCKS, strict=False)):
        raise ValueError(f"{grid} blocks are too many for one launch of {kernel.name}")
    if 0 in grid:
        return None
    packed: list[object] = []
    reads: list[Any] = []
    writes: list[Any] = []
    for parameter, value in zip(parameters, arguments, strict=True):
        try:
            if type(value) is Record:
                packed.append(numpy.frombuffer(value.data, _PACKED_TYPES[parameter.type], 1))
                reads += value.reads
                writes += value.writes
                continue
            argument, block = _pack(parameter, value, device)
        except (TypeError, ValueError, OverflowError, struct.error) as error:
            raise TypeError(f"bad {parameter.name} for {kernel.name}: {error}") from error
        packed.append(argument)
        if block is not None:
            (writes if parameter.is_written else reads).append(block)
    return Prepared(_function(kernel, driver.gpu(device)), grid, tuple(packed), reads, writes)


def launch(
    kernel: Kernel, device: Device, blocks: Blocks, threads: int, *arguments: object
) -> None:
    """Queues a kernel on the device's current stream. With no blocks it does nothing."""
    if call := prepare(kernel, device, blocks, threads, arguments):
        function, grid, packed, reads, writes = call
        driver.gpu(device).launch(function, grid, threads, packed, reads, writes)


class Launcher:
    """Launches and allocates at once. A `Recorder` takes its place to plan for later calls."""

    def launch(
        self, kernel: Kernel, device: Device, blocks: Blocks, threads: int, *arguments: object
    ) -> None:
        launch(kernel, device, blocks, threads, *arguments)

    def call(self, step: Step, *arrays: Array) -> None:
        """The step orders its own work among the streams."""
        step([*map(memory.address_of, arrays)], [*map(memory.block_of, arrays)])

    def new_array(
        self, cls: type[_A], dtype: DType, shape: int | Sequence[int], device: Device
    ) -> _A:
        return memory.new_array(cls, dtype, shape, device)


AT_ONCE = Launcher()


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


def round_up(size: int, unit: int) -> int:
    return blocks_for(size, unit) * unit


def ceiling_power(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()
