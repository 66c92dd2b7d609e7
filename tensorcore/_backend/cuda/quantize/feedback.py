"""Rounding a panel of columns with error feedback, with a thread for each row."""

from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import WARP, blocks_for, launch
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._backend.plans.feedback import TRIALS_AT_ONCE, FeedbackParams, Panel


def round_with_feedback(panel: Panel, params: FeedbackParams) -> None:
    codes = panel.codes
    columns, rows = codes.shape
    scratch = memory.new_array(
        type(codes), codes.dtype, params.block * TRIALS_AT_ONCE * rows, codes.device
    )
    # A layer has few rows for a GPU, so each warp gets a multiprocessor of its own.
    launch(
        Kernel("feedback_panel", constants={"PARAMS": params}),
        *(codes.device, blocks_for(rows, WARP), WARP),
        *(*panel, scratch, rows, columns),
    )
