"""Elementwise functions and promotion. All that is imported here is exported."""

from tensorcore._ops.elementwise.apply import where as where
from tensorcore._ops.elementwise.composites import (
    clip as clip,
    conj as conj,
    imag as imag,
    nan_to_num as nan_to_num,
    real as real,
)
from tensorcore._ops.elementwise.functions import *  # noqa: F403
from tensorcore._ops.elementwise.type_functions import (
    can_cast as can_cast,
    isdtype as isdtype,
    result_type as result_type,
)
