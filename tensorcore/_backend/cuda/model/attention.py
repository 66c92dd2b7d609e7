"""Attention in float32. A block takes some of the query rows that share one head of keys."""

from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import THREADS, blocks_for, launch, round_up
from tensorcore._backend.cuda.runtime.layouts import View, by_value, view_of
from tensorcore._backend.cuda.runtime.records import Codec, Kernel
from tensorcore._core.array import Array
from tensorcore._dtypes.registry import dtype

KEYS, COLUMNS, GROUPS = 64, 128, 16  # kKeys, kColumns and kGroups
ENOUGH_BLOCKS = 512  # with fewer, the keys are split. It is fixed, so that every GPU agrees
SHORTEST_SPLIT = 256  # keys
FLOAT32 = dtype("float32")


def _split_axes(array: Array, inner: int) -> tuple[View, *tuple[int, ...]]:
    """A view of the outer axes, then the strides of the `inner` last ones."""
    view = view_of(array)
    outer = view.with_axes(view.sizes[:-inner], view.strides[:-inner])
    return outer.merged(), *view.strides[-inner:]


def attention(
    out: Array,
    statistics: Array | None,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    scale: float,
    diagonal: int,
) -> None:
    (tokens, width), (length, value_width) = q.shape[-2:], v.shape[-2:]
    heads, all_rows = k.size // (length * width), q.size // width
    rows = all_rows // heads
    group_rows = 1 if rows <= GROUPS else 4
    blocks = heads * blocks_for(rows, GROUPS * group_rows) * blocks_for(value_width, COLUMNS)
    splits = max(min(ENOUGH_BLOCKS // blocks, length // SHORTEST_SPLIT), 1)
    means, own_statistics = out, statistics
    if splits > 1:
        means, own_statistics = (
            memory.new_array(type(out), FLOAT32, (splits, all_rows, columns), out.device)
            for columns in (value_width, 2)
        )
    constants = {
        "OUT": Codec(means.dtype),
        "QUERIES": q.dtype,
        "KEYS": k.dtype,
        "VALUES": v.dtype,
        "HAS_MASK": mask is not None,
        "MASK": FLOAT32 if mask is None else mask.dtype,
        "ROWS": group_rows,
    }
    arguments = (
        *(view_of(means).merged(), own_statistics),
        *(*_split_axes(q, 1), *_split_axes(k, 2), *_split_axes(v, 2)),
        *((by_value(0), 0) if mask is None else _split_axes(mask, 1)),
        *(heads, rows, tokens, length, width, value_width),
        *(round_up(blocks_for(length, splits), KEYS), diagonal, scale),
    )
    launch(Kernel("attention", {}, constants), out.device, (blocks, splits), THREADS, *arguments)
    if splits > 1:
        kernel = Kernel("merge_attention", {}, {"OUT": Codec(out.dtype)})
        merged = (view_of(out).merged(), statistics, means, own_statistics)
        blocks = blocks_for(out.size, THREADS)
        launch(kernel, out.device, blocks, THREADS, *merged, splits, all_rows, value_width)
