from typing import final

from typing_extensions import disjoint_base

from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

@final
class Storage: ...

@disjoint_base
class Array:
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def device(self) -> Device: ...
