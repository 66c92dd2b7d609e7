from tensorcore._core.array cimport MAX_AXES

# An operand's axes are the batch axes, counted from 0; its M (lhs) or N (rhs); and K.
cdef enum:
    MN_AXIS = MAX_AXES
    K_AXIS = MAX_AXES + 1
    NO_AXIS = -1
