"""What a trace records: a node for each input, operation and result, in the order of the calls."""

from enum import IntEnum
from typing import NamedTuple

from tensorcore._backend.plans.elementwise import Operation
from tensorcore._backend.plans.fuse import Method
from tensorcore._dtypes.descriptor import DType

# Of `Rounding` and `Overflow` in shared/format.h.
STOCHASTIC = 5
NATIVE, RAISE = 0, 2


class Role(IntEnum):
    INPUT = 0
    QUANTIZED = 1  # an input, which is read as float32
    MAP = 2
    CAST = 3
    REDUCE = 4
    EXPAND = 5  # x[..., None]
    RESULT = 6  # a cast into an output
    SEGMENTS = 7  # the planner's own: a reduction of each segment of a long row


class Number(NamedTuple):
    slot: int


class Node(NamedTuple):
    """A slot is an index into the call's list of tensors, numbers and random bits."""

    role: Role
    shape: tuple[int, ...]
    held: DType  # the scalar format that its values are kept in
    format: DType  # that the plain function would give them
    arguments: tuple[int | Number, ...] = ()  # earlier nodes, or Python numbers
    compute: DType | None = None  # to which the arguments of a map or a reduction are converted
    slot: int = -1  # of an input, or of a stochastic cast's random bits
    rounding: int = 0
    overflow: int = 0
    operation: Operation | None = None
    method: Method | None = None

    @property
    def sources(self) -> list[int]:
        """The arguments that are nodes."""
        return [argument for argument in self.arguments if not isinstance(argument, Number)]
