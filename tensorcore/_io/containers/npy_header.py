"""The header of NumPy's .npy format. No pickle is ever opened."""

import ast
import io
from math import prod
from typing import IO, Any, NamedTuple

import numpy
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from tensorcore._io.file_errors import NPY_MAGIC, quoted
from tensorcore._io.layouts import checked_shape

_MAX_HEADER_BYTES = 1 << 16
# Python's parser says MemoryError of an expression that is nested too deeply.
_DAMAGE = (
    ValueError,
    SyntaxError,
    TypeError,
    LookupError,
    OverflowError,
    RecursionError,
    MemoryError,
)


class Header(NamedTuple):
    dtype: numpy.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    offset: int

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_raw(self) -> bool:
        """Whether the values are the anonymous bytes that `numpy.save` makes of ml_dtypes'."""
        return self.dtype.kind == "V" and self.dtype.names is None and self.dtype.itemsize <= 2

    def array(self, contents: Any) -> NDArray[Any]:
        """A view of the whole file's bytes."""
        order: Any = "F" if self.fortran_order else "C"
        return numpy.ndarray(self.shape, self.dtype, contents, self.offset, order=order)


def header_of_file(mapping: memoryview) -> Header | None:
    """None if the file is not a .npy. Its first bytes decide, not its name."""
    if not NPY_MAGIC.startswith(mapping[:6]):
        return None
    header = read_header(io.BytesIO(mapping[: 12 + _MAX_HEADER_BYTES]), len(mapping))
    if header.dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never opened")
    return header


def read_header(stream: IO[bytes], file_size: int) -> Header:
    # NumPy's own reader refuses the '<f1' that NumPy writes for ml_dtypes' float8_e5m2.
    start = stream.read(8)
    width = 2 if start[6:7] == b"\x01" else 4
    length = int.from_bytes(stream.read(width), "little")
    offset = 8 + width + length
    if length > _MAX_HEADER_BYTES:
        raise ValueError(f"the .npy header is too large: it claims {length:,} bytes")
    if offset > file_size:
        raise ValueError("the file is truncated inside its .npy header")
    try:
        fields = ast.literal_eval(stream.read(length).decode())
        is_e5m2 = fields["descr"] in ("<f1", "|f1")
        dtype = numpy.dtype("V1") if is_e5m2 else descr_to_dtype(fields["descr"])
        shape, fortran_order = tuple(fields["shape"]), fields["fortran_order"]
    except _DAMAGE:
        raise ValueError("the .npy header is damaged") from None
    header = Header(dtype, checked_shape(shape), fortran_order, offset)
    if not dtype.hasobject and offset + header.nbytes > file_size:
        raise ValueError(
            f"the file is truncated: its shape {quoted(header.shape)} needs more than "
            f"its {file_size:,} bytes"
        )
    return header
