"""Values from their index: ranges and random samples."""

from collections.abc import Sequence
from enum import IntEnum

from tensorcore._backend.cuda.elementwise.maps import Functor, Loader, input_view, run_map
from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import CastMode, Codec, Kernel
from tensorcore._backend.overflow import Overflowed
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype as as_dtype

Distribution = IntEnum(
    "Distribution", "uniform normal exponential bernoulli small_integers integers", start=0
)

TILE, THREADS = 1024, 256  # kTile, kTileThreads
# Enough to fill any GPU. Past that a block takes several tiles, and reads the parameters once.
MAX_BLOCKS = 8192


def fill_integer_range(
    out: Array, wide: DType, mode: CastMode, first: int, step: int
) -> Overflowed | None:
    functor = Functor("IntegerSteps", "random/ranges.h", parameters=(first, step), ordered=True)
    return run_map(out, wide, [], functor, mode)


def fill_real_range(out: Array, mode: CastMode, **values: float) -> Overflowed | None:
    """`values` are the fields of a `RealRange`."""
    first, *rest = (values[key] for key in ("first", "span", "steps", "scale", "end", "end_index"))
    parameters = (first, first / values["scale"], *rest)
    functor = Functor("RealSteps", "random/ranges.h", parameters=parameters, ordered=True)
    return run_map(out, as_dtype("float64"), [], functor, mode)


def sample(
    distribution: str,
    out: Array,
    parameters: Sequence[Array],
    seen_as: DType,
    wide: bool,
    random_bits: tuple[int, int, int],
    limits: tuple[int, int, int],
) -> bool:
    """Fills a contiguous array, with 64 random bits a value if `wide`. False for a bad parameter.

    A parameter of one value may be on the CPU. If all are, the caller has checked them, and the
    host does not wait.
    """
    if out.size == 0:
        return True
    pair = parameters[0], parameters[-1]
    views = [input_view(parameter, out).merged() for parameter in pair]
    loaders = [
        Loader(parameter.dtype, Codec(seen_as), view.block is None)
        for parameter, view in zip(pair, views, strict=True)
    ]
    refused = None
    if not all(loader.by_value for loader in loaders):
        refused = memory.new_array(type(out), as_dtype("int32"), 1, out.device, zeroed=True)
    static = {"COMPUTE_TYPE": "double" if wide else "float"}
    constants = {"A": loaders[0], "B": loaders[1], "TARGET": out.dtype}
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
