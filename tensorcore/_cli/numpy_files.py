"""The arrays in .npy and .npz files. No pickle is ever opened."""

import ast
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

import tensorcore as tc
from tensorcore._cli.sources import Source, stored_source
from tensorcore._interop.file_errors import (
    NPY_MAGIC,
    PICKLE_ADVICE,
    ZIP_MAGIC,
    blaming,
    quoted,
)
from tensorcore._interop.mapped_files import drop_pages, map_file
from tensorcore._interop.safetensors import Layout, checked_shape

_MAX_HEADER_BYTES = 1 << 16
_FOREIGN_KINDS = {"O": "pickled", "V": "structured", "S": "text", "U": "text"}


class _Header(NamedTuple):
    dtype: numpy.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    offset: int

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def numpy_sources(path: Path, raw_dtype: tc.DType | None) -> list[Source] | None:
    """None if the file is not NumPy's. Its first bytes decide, not its name."""
    with blaming(path):
        mapping = map_file(path)
        if bytes(mapping[:4]) in ZIP_MAGIC:
            with _zip_errors():
                return _archive_sources(path, raw_dtype)
        if not NPY_MAGIC.startswith(mapping[:6]):
            return None
        header = _read_header(io.BytesIO(mapping[: 12 + _MAX_HEADER_BYTES]), len(mapping))
        if header.dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which are never opened")
        release = partial(drop_pages, mapping)
        return [_source(path.stem, header, raw_dtype, lambda: mapping, release)]


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"the zip archive is truncated or damaged ({error})") from None
    except RuntimeError as error:  # encrypted, or compressed by an unknown method
        raise ValueError(f"the zip archive cannot be read ({error})") from None


def _archive_sources(path: Path, raw_dtype: tc.DType | None) -> list[Source]:
    archive = zipfile.ZipFile(path)
    if any(name.endswith("data.pkl") for name in archive.namelist()):
        raise ValueError(f"it is a torch checkpoint, a pickle, {PICKLE_ADVICE}")

    def contents(member: zipfile.ZipInfo) -> bytes:
        with blaming(path), _zip_errors():
            return archive.read(member)

    sources = []
    for member in archive.infolist():
        name, _, suffix = member.filename.rpartition(".")
        if suffix.lower() == "npy" and not name.startswith("__MACOSX/"):
            with blaming(f"array {quoted(name)}"), archive.open(member) as stream:
                header = _read_header(stream, member.file_size)
                sources.append(_source(name, header, raw_dtype, partial(contents, member)))
    if not sources:
        raise ValueError("the zip archive holds no .npy arrays")
    return sources


def _read_header(stream: IO[bytes], file_size: int) -> _Header:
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
        header = _Header(dtype, checked_shape(fields["shape"]), fields["fortran_order"], offset)
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError):
        raise ValueError("the .npy header is damaged") from None
    if not dtype.hasobject and offset + header.nbytes > file_size:
        raise ValueError(
            f"the file is truncated: its shape {quoted(header.shape)} needs more than "
            f"its {file_size:,} bytes"
        )
    return header


def _source(
    name: str,
    header: _Header,
    raw_dtype: tc.DType | None,
    contents: Callable[[], Any],
    release: Callable[[], None] = lambda: None,
) -> Source:
    dtype = header.dtype
    if dtype.kind == "V" and dtype.names is None and dtype.itemsize <= 2:
        dtype = _declared(dtype, raw_dtype)

    def read() -> NDArray[Any]:
        order: Any = "F" if header.fortran_order else "C"
        return numpy.ndarray(header.shape, dtype, contents(), header.offset, order=order)

    try:
        return stored_source(name, Layout(tc.dtype(dtype), header.shape), read, release)
    except TypeError:
        kind = _FOREIGN_KINDS.get(dtype.kind, dtype.name)
        return Source(name, dtype.name, kind, header.shape, header.nbytes, None, read, release)


def _declared(raw: numpy.dtype[Any], format: tc.DType | None) -> numpy.dtype[Any]:
    if format is None:
        example = "bfloat16" if raw.itemsize == 2 else "float8_e4m3fn"
        raise ValueError(
            f"it holds raw {raw.itemsize}-byte values, since numpy.save does not record an "
            f"ml_dtypes type; name it, as in --raw-dtype {example}"
        )
    twin = tc.empty(0, format).numpy().dtype
    if twin.name != format.name or twin.itemsize != raw.itemsize:
        raise ValueError(f"its raw {raw.itemsize}-byte values cannot be {format}")
    return twin
