"""Values from their index: ranges and random samples."""

from collections.abc import Sequence
from enum import IntEnum

from tensorcore._backend.cuda.elementwise.maps import Functor, Port, input_view
from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import Codec, Kernel
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype as as_dtype

Distribution = IntEnum(
    "Distribution", "uniform normal exponential bernoulli small_integers integers", start=0
)

TILE, THREADS = 1024, 256  # kTile, kTileThreads
# Enough to fill any GPU. Past that each takes several tiles, and works on the parameters once.
MAX_BLOCKS = 8192


def integer_steps(first: int, step: int) -> Functor:
    return Functor("IntegerSteps", "random/ranges.h", parameters=(first, step), ordered=True)


def real_steps(
    first: float, span: float, steps: float, scale: float, end_index: int, end: float
) -> Functor:
    parameters = (first, first / scale, span, steps, scale, end, end_index)
    return Functor("RealSteps", "random/ranges.h", parameters=parameters, ordered=True)


def fill_samples(
    distribution: str,
    out: Array,
    parameters: Sequence[Array],
    seen_as: DType,
    wide: bool,
    random_bits: tuple[int, int, int],
    limits: tuple[int, int, int],
) -> bool:
    """Fills a packed array, with 64 random bits for each value if `wide`. False if it refuses.

    A parameter of one value may be on the CPU. If all are, the caller has checked them, and the
    host does not wait.
    """
    if out.size == 0:
        return True
    pair = parameters[0], parameters[-1]
    views = [input_view(parameter, out).merged() for parameter in pair]
    ports = [
        Port(parameter.dtype, Codec(seen_as), view.block is None)
        for parameter, view in zip(pair, views, strict=True)
    ]
    refused = None
    if not all(port.by_value for port in ports):
        refused = memory.new_array(type(out), as_dtype("int32"), 1, out.device, zeroed=True)
    static = {"LANES": "double" if wide else "float"}
    constants = {"A": ports[0], "B": ports[1], "TARGET": out.dtype}
    arguments = (view_of(out).merged(), *views, out.size, random_bits)
    tiles = blocks_for(out.size, TILE)
    if distribution == "truncated_normal":
        kernel = Kernel(distribution, static, constants)
        launch(kernel, out.device, tiles, THREADS, *arguments, refused)
    else:
        kernel = Kernel("sample", static, {**constants, "DISTRIBUTION": Distribution[distribution]})
        grid, words = min(tiles, MAX_BLOCKS), (*limits, 0, 0, 0, 0, 0)
        launch(kernel, out.device, grid, THREADS, *arguments, words, refused)
    return refused is None or not memory.first_value(refused, "int32")
