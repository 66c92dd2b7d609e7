from tensorcore import Tensor

def rope(
    x: object, positions: object, /, *, base: float = 10000.0, interleaved: bool = False
) -> Tensor: ...
