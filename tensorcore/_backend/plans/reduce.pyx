"""A reduction of one format, worked out for any shape and device."""

from tensorcore._dtypes.format cimport kFloat

from collections import namedtuple as _namedtuple

# One pass over the values: a reducer of _csrc/shared/reducers.h, and its `ReductionSettings`.
Stage = _namedtuple(
    "Stage", "method keep flip power root every average",
    defaults=(2**64 - 1, 0, 1, False, False, False),
)


cdef class PreparedReduction:
    """A plan in a back end's C structs, so that a small reduction makes no Python call."""

    cdef run(
        self, Array source, Array out, uint64_t reduced, int64_t count, const double* divisors,
        const CastMode* cast_mode,
    ):
        raise NotImplementedError


cdef class ReductionPlan:
    """The formats in turn are the source's, `cast` (toward zero), `compute`, `result` and `dtype`.

    `per_value` gives each value a result. `exact` results ignore the policy. `needs_values` names
    an operation with no identity. A `ranking`, (property, format, greatest), says that the answer
    is the extreme "value", "magnitude" or "truth", which can be found without decoding.
    """

    def __init__(
        self, stages, DType compute not None, DType result not None, DType dtype not None, *,
        DType cast=None, bint is_scan=False, bint per_value=False, bint exact=False,
        needs_values=None, ranking=None,
    ):
        self.stages, self.ranking, self.needs_values = tuple(stages), ranking, needs_values
        self.cast, self.compute, self.result, self.dtype = cast, compute, result, dtype
        self.is_scan, self.per_value = is_scan, per_value or is_scan
        for number, stage in enumerate(stages):
            self.averages[number] = stage.average
        self.uses_policy = dtype.real.format.kind == kFloat and dtype.real.bits < 32 and not exact
