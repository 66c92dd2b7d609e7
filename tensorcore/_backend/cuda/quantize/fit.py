"""Fitting scales by least squares: one kernel chooses them, and another writes the codes."""

from functools import lru_cache

from tensorcore._backend.cuda.elementwise.maps import run_map
from tensorcore._backend.cuda.quantize.decode import blocking_of, merged_view, runs_across_memory
from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, WARP, blocks_for, launch
from tensorcore._backend.cuda.runtime.records import Kernel, c_type
from tensorcore._backend.plans.fit import FitPlan, layout_of
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_numpy
from tensorcore._core.device import Device
from tensorcore._core.encoded import BlockView
from tensorcore._dtypes.registry import dtype

INT32 = dtype("int32")
FITTING_THREADS = 128
FIT_FIELDS, CODING_FIELDS = 10, 3  # of `BlockFit` and `Coding`
# How many blocks may be under way at once, which bounds the scratch memory.
MAX_FITS = 1 << 19


@lru_cache(64)
def _table_on(device: Device, plan: FitPlan) -> Array:
    """It is uploaded once, since an upload takes longer than a launch."""
    return memory.upload(view_of_numpy(Array, plan.codebook), device)


def fit(values: Array, view: BlockView, plan: FitPlan, weights: Array | None) -> int:
    """The host waits for the status flags only if the caller could act on one."""
    kind, device, compute, params = type(values), values.device, plan.compute, plan.params

    def scratch(shape: int | tuple[int, ...]) -> Array:
        return memory.new_array(kind, compute, shape, device)

    layout = layout_of(values.shape, values.size, view)
    blocking = blocking_of(values, view.block, runs_across_memory(values))
    source = merged_view(values)
    static = {"COMPUTE": c_type(compute)}
    constants = {
        "PARAMS": params._replace(tensor_scale=1.0),
        "SOURCE": values.dtype,
        **blocking.constants(source.is_aligned_row(values.dtype.bits)),
    }
    codebook = _table_on(device, plan) if params.levels else None

    # Threads must not share a byte, so planes are written in the compute type, and then cast.
    planes = view.scales, view.offsets, view.super_scales, view.super_offsets
    staged = [None if plane is None else scratch(plane.shape) for plane in planes]
    codings = scratch(blocking.blocks * CODING_FIELDS)
    flags = memory.new_array(kind, INT32, 1, device, zeroed=True)
    per_thread = blocks_for(layout.super_block, layout.block)
    threads = layout.super_blocks * (WARP if layout.is_long else 1)
    grid = blocks_for(min(threads, blocks_for(MAX_FITS, per_thread)), FITTING_THREADS)
    fits = scratch(grid * FITTING_THREADS * per_thread * FIT_FIELDS)
    own = {
        "LONG": layout.is_long,
        "SCALE_VARIES": params.tensor_scale != 1,
        "WEIGHTED": weights is not None,
    }
    lengths = (*layout[:4], blocking.across, 0, 0, 0)
    launch(
        Kernel("block_fit", static, {**constants, **own}),
        *(device, grid, FITTING_THREADS),
        *(*staged, codings, fits, source, merged_view(weights), codebook),
        *(lengths, params.tensor_scale, flags),
    )
    for plane, wide in zip(planes, staged, strict=True):
        if plane is not None and wide is not None:
            run_map(plane, compute, [(wide, compute)])
    launch(
        Kernel("fitted_codes", static, {**constants, "ELEMENT": view.codes.dtype}),
        *(device, blocks_for(values.size, THREADS * RUN), THREADS),
        *(merged_view(view.codes), source, codings, codebook, blocking),
    )
    return int(memory.first_value(flags, "int32")) if plan.errors else 0
