"""Elementwise functions and promotion. All that is imported here is exported."""

from tensorcore._ops.composites import clip as clip
from tensorcore._ops.composites import conj as conj
from tensorcore._ops.composites import imag as imag
from tensorcore._ops.composites import nan_to_num as nan_to_num
from tensorcore._ops.composites import real as real
from tensorcore._ops.elementwise import where as where
from tensorcore._ops.functions import *  # noqa: F403
from tensorcore._ops.type_functions import can_cast as can_cast
from tensorcore._ops.type_functions import isdtype as isdtype
from tensorcore._ops.type_functions import result_type as result_type
