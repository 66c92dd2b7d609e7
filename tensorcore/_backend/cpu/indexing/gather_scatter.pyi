from tensorcore._core.array import Array

def index_offsets(
    offsets: Array, earlier: Array | None, indices: Array, length: int, stride: int
) -> bool: ...
def copy_indexed(
    array: Array, first_axis: int, axes: int, offsets: Array, dense: Array, writing: bool
) -> None: ...
