from tensorcore._backend.cpu.matmul.operands cimport ComputeType
from tensorcore._backend.cpu.matmul.problem cimport Problem

cdef void plan_problem(Problem* problem, ComputeType wanted) noexcept nogil
