"""Rotary position embeddings."""

from tensorcore._backend.cuda.runtime.launch import THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import Codec, Kernel, c_type
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType

MOST_HEADS = 16  # for one thread
ENOUGH_THREADS = 1 << 17


def rope(
    out: Array, x: Array, positions: Array, base: float, interleaved: bool, compute: DType
) -> None:
    half, length = x.shape[-1] // 2, positions.size
    heads = x.size // (2 * half * length)
    step = min(max(x.size // ENOUGH_THREADS, 1), MOST_HEADS)
    constants = {
        "OUT": Codec(out.dtype),
        "SOURCE": x.dtype,
        "POSITIONS": positions.dtype,
        "INTERLEAVED": interleaved,
    }
    kernel = Kernel("rope", {"COMPUTE": c_type(compute)}, constants)
    views = [view_of(array).merged() for array in (out, x, positions)]
    blocks = blocks_for(blocks_for(heads, step) * length * half, THREADS)
    launch(kernel, x.device, blocks, THREADS, *views, base, half, length, heads, step)
