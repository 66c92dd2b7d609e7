from collections.abc import Sequence
from typing import SupportsComplex, SupportsFloat, TypeAlias

from tensorcore._core.device import Device
from tensorcore._core.options import OptionsLike
from tensorcore._tensor.tensor import Tensor

_Shape: TypeAlias = int | Sequence[int]
_Place: TypeAlias = Device | str | None

def asarray(
    obj: object,
    /,
    dtype: object = None,
    *,
    device: _Place = None,
    copy: bool | None = None,
    options: OptionsLike = None,
) -> Tensor: ...
def frombuffer(
    buffer: object, dtype: object = None, *, shape: _Shape | None = None, offset: int = 0
) -> Tensor: ...
def empty(
    shape: _Shape, dtype: object = None, *, device: _Place = None, options: OptionsLike = None
) -> Tensor: ...
def zeros(
    shape: _Shape, dtype: object = None, *, device: _Place = None, options: OptionsLike = None
) -> Tensor: ...
def ones(
    shape: _Shape, dtype: object = None, *, device: _Place = None, options: OptionsLike = None
) -> Tensor: ...
def full(
    shape: _Shape,
    fill_value: object,
    dtype: object = None,
    *,
    device: _Place = None,
    options: OptionsLike = None,
) -> Tensor: ...
def empty_like(
    x: object, /, dtype: object = None, *, device: _Place = None, options: OptionsLike = None
) -> Tensor: ...
def zeros_like(
    x: object, /, dtype: object = None, *, device: _Place = None, options: OptionsLike = None
) -> Tensor: ...
def ones_like(
    x: object, /, dtype: object = None, *, device: _Place = None, options: OptionsLike = None
) -> Tensor: ...
def full_like(
    x: object,
    /,
    fill_value: object,
    dtype: object = None,
    *,
    device: _Place = None,
    options: OptionsLike = None,
) -> Tensor: ...
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: object = None,
    device: _Place = None,
    options: OptionsLike = None,
) -> Tensor: ...
def arange(
    start: SupportsFloat,
    /,
    stop: SupportsFloat | None = None,
    step: SupportsFloat = 1,
    dtype: object = None,
    *,
    device: _Place = None,
    options: OptionsLike = None,
) -> Tensor: ...
def linspace(
    start: SupportsFloat | SupportsComplex,
    stop: SupportsFloat | SupportsComplex,
    /,
    num: int = 50,
    *,
    dtype: object = None,
    device: _Place = None,
    endpoint: bool = True,
    options: OptionsLike = None,
) -> Tensor: ...
