"""Python's operators, as the base of `Tensor`."""

cimport cython

from tensorcore._core.array cimport Array
from tensorcore._core.views cimport split_lanes
from tensorcore._ops.elementwise.apply cimport Elementwise, is_operand

from tensorcore._core.deferred import Deferred
from tensorcore._ops.elementwise import functions

cdef object products = Deferred("tensorcore._ops.matmul.functions")
cdef object reductions = Deferred("tensorcore._ops.reduce.functions")

cdef Elementwise ADD = functions.add
cdef Elementwise SUBTRACT = functions.subtract
cdef Elementwise MULTIPLY = functions.multiply
cdef Elementwise DIVIDE = functions.divide
cdef Elementwise FLOOR_DIVIDE = functions.floor_divide
cdef Elementwise REMAINDER = functions.remainder
cdef Elementwise POW = functions.pow
cdef Elementwise BITWISE_LEFT_SHIFT = functions.bitwise_left_shift
cdef Elementwise BITWISE_RIGHT_SHIFT = functions.bitwise_right_shift
cdef Elementwise BITWISE_AND = functions.bitwise_and
cdef Elementwise BITWISE_OR = functions.bitwise_or
cdef Elementwise BITWISE_XOR = functions.bitwise_xor
cdef Elementwise LESS = functions.less
cdef Elementwise LESS_EQUAL = functions.less_equal
cdef Elementwise EQUAL = functions.equal
cdef Elementwise NOT_EQUAL = functions.not_equal
cdef Elementwise GREATER = functions.greater
cdef Elementwise GREATER_EQUAL = functions.greater_equal


cdef object operate(Elementwise op, object left, object right, object out=None):
    if not (is_operand(left) and is_operand(right)):
        return NotImplemented
    return op.apply((left, right), out)


@cython.no_gc
cdef class Operators(Array):
    def __add__(self, other):
        return operate(ADD, self, other)

    def __radd__(self, other):
        return operate(ADD, other, self)

    def __iadd__(self, other):
        return operate(ADD, self, other, self)

    def __sub__(self, other):
        return operate(SUBTRACT, self, other)

    def __rsub__(self, other):
        return operate(SUBTRACT, other, self)

    def __isub__(self, other):
        return operate(SUBTRACT, self, other, self)

    def __mul__(self, other):
        return operate(MULTIPLY, self, other)

    def __rmul__(self, other):
        return operate(MULTIPLY, other, self)

    def __imul__(self, other):
        return operate(MULTIPLY, self, other, self)

    def __truediv__(self, other):
        return operate(DIVIDE, self, other)

    def __rtruediv__(self, other):
        return operate(DIVIDE, other, self)

    def __itruediv__(self, other):
        return operate(DIVIDE, self, other, self)

    def __floordiv__(self, other):
        return operate(FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other):
        return operate(FLOOR_DIVIDE, other, self)

    def __ifloordiv__(self, other):
        return operate(FLOOR_DIVIDE, self, other, self)

    def __mod__(self, other):
        return operate(REMAINDER, self, other)

    def __rmod__(self, other):
        return operate(REMAINDER, other, self)

    def __imod__(self, other):
        return operate(REMAINDER, self, other, self)

    def __divmod__(self, other):
        return (self // other, self % other) if is_operand(other) else NotImplemented

    def __rdivmod__(self, other):
        if not is_operand(other):
            return NotImplemented
        return operate(FLOOR_DIVIDE, other, self), operate(REMAINDER, other, self)

    def __pow__(self, other):
        return operate(POW, self, other)

    def __rpow__(self, other):
        return operate(POW, other, self)

    def __ipow__(self, other):
        return operate(POW, self, other, self)

    def __lshift__(self, other):
        return operate(BITWISE_LEFT_SHIFT, self, other)

    def __rlshift__(self, other):
        return operate(BITWISE_LEFT_SHIFT, other, self)

    def __ilshift__(self, other):
        return operate(BITWISE_LEFT_SHIFT, self, other, self)

    def __rshift__(self, other):
        return operate(BITWISE_RIGHT_SHIFT, self, other)

    def __rrshift__(self, other):
        return operate(BITWISE_RIGHT_SHIFT, other, self)

    def __irshift__(self, other):
        return operate(BITWISE_RIGHT_SHIFT, self, other, self)

    def __and__(self, other):
        return operate(BITWISE_AND, self, other)

    def __rand__(self, other):
        return operate(BITWISE_AND, other, self)

    def __iand__(self, other):
        return operate(BITWISE_AND, self, other, self)

    def __or__(self, other):
        return operate(BITWISE_OR, self, other)

    def __ror__(self, other):
        return operate(BITWISE_OR, other, self)

    def __ior__(self, other):
        return operate(BITWISE_OR, self, other, self)

    def __xor__(self, other):
        return operate(BITWISE_XOR, self, other)

    def __rxor__(self, other):
        return operate(BITWISE_XOR, other, self)

    def __ixor__(self, other):
        return operate(BITWISE_XOR, self, other, self)

    def __matmul__(self, other):
        return products.matmul(self, other) if is_operand(other) else NotImplemented

    def __rmatmul__(self, other):
        return products.matmul(other, self) if is_operand(other) else NotImplemented

    def __imatmul__(self, other):
        return products.matmul(self, other, dtype=self.dtype, out=self)

    def __lt__(self, other):
        return operate(LESS, self, other)

    def __le__(self, other):
        return operate(LESS_EQUAL, self, other)

    def __eq__(self, other):
        return operate(EQUAL, self, other)

    def __ne__(self, other):
        return operate(NOT_EQUAL, self, other)

    def __gt__(self, other):
        return operate(GREATER, self, other)

    def __ge__(self, other):
        return operate(GREATER_EQUAL, self, other)

    def __contains__(self, value):
        return is_operand(value) and bool(reductions.any(split_lanes(operate(EQUAL, self, value))))

    def __neg__(self):
        return functions.negative(self)

    def __pos__(self):
        return functions.positive(self)

    def __abs__(self):
        return functions.abs(self)

    def __invert__(self):
        return functions.bitwise_invert(self)
