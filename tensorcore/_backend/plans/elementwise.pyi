from typing import final

from tensorcore._dtypes.descriptor import DType

@final
class Operation:
    name: str
    arity: int
    is_predicate: bool
    def __init__(self, name: str) -> None: ...

@final
class Step:
    operation: Operation
    dtype: DType
    compute_type: DType
