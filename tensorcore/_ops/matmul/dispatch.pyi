# Only other Cython modules use this one; see contraction.pxd.
from typing import final

@final
class Operand: ...
