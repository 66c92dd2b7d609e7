"""The `Reader`s of .npy and .npz files. No pickle is ever opened."""

import errno
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

from tensorcore._dtypes import registry
from tensorcore._dtypes.descriptor import DType
from tensorcore._io.containers import npy_header as npy
from tensorcore._io.file_errors import PICKLE_ADVICE, ZIP_MAGIC, blaming, quoted
from tensorcore._io.layouts import Layout
from tensorcore._io.mapped_files import drop_pages
from tensorcore._io.protocols import StoredTensor, TensorFile, stored_tensor

_FOREIGN_KINDS = {"O": "pickled", "V": "structured", "S": "text", "U": "text"}


# Given the void type of anonymous bytes, returns the type that they hold.
NameRaw = Callable[[numpy.dtype[Any]], numpy.dtype[Any]]


def _refuse_raw(raw: numpy.dtype[Any]) -> numpy.dtype[Any]:
    raise ValueError("numpy.save did not record the format of its values; use tc.save")


def read_npy(path: Path, mapping: memoryview, name_raw: NameRaw = _refuse_raw) -> TensorFile | None:
    header = npy.header_of_file(mapping)
    if header is None:
        return None
    tensor = _tensor(path.stem, header, name_raw, lambda: mapping, partial(drop_pages, mapping))
    return TensorFile(path, "npy", [tensor], {})


def read_npz(path: Path, mapping: memoryview, name_raw: NameRaw = _refuse_raw) -> TensorFile | None:
    if bytes(mapping[:4]) not in ZIP_MAGIC:
        return None
    with _zip_errors():
        return TensorFile(path, "npz", _archive_tensors(path, name_raw), {})


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"the zip archive is truncated or damaged ({error})") from None
    except OSError as error:  # a damaged directory can send a seek before the file's start
        if error.errno != errno.EINVAL:
            raise
        raise ValueError("the zip archive is damaged (an offset is out of range)") from None
    except RuntimeError as error:  # encrypted, or compressed by an unknown method
        raise ValueError(f"the zip archive cannot be read ({error})") from None


def _archive_tensors(path: Path, name_raw: NameRaw) -> list[StoredTensor]:
    archive = zipfile.ZipFile(path)
    if any(name.endswith("data.pkl") for name in archive.namelist()):
        raise ValueError(f"it is a torch checkpoint, a pickle, {PICKLE_ADVICE}")

    def contents(member: zipfile.ZipInfo) -> bytes:
        with blaming(path), _zip_errors():
            return archive.read(member)

    tensors = []
    for member in archive.infolist():
        name, _, suffix = member.filename.rpartition(".")
        if suffix.lower() == "npy" and not name.startswith("__MACOSX/"):
            with blaming(f"array {quoted(name)}"):
                header = _member_header(archive, member)
                tensors.append(_tensor(name, header, name_raw, partial(contents, member)))
    if not tensors:
        raise ValueError("the zip archive holds no .npy arrays")
    return tensors


def _member_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> npy.Header:
    # zipfile unpacks bzip2 and LZMA with no bound, so a few bytes of those could fill the memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed by a method other than NumPy's, which is deflate")
    with archive.open(member) as stream:
        return npy.read_header(stream, member.file_size)


def _tensor(
    name: str,
    header: npy.Header,
    name_raw: NameRaw,
    contents: Callable[[], Any],
    release: Callable[[], None] = lambda: None,
) -> StoredTensor:
    dtype = name_raw(header.dtype) if header.is_raw else header.dtype

    def read() -> NDArray[Any]:
        return header._replace(dtype=dtype).array(contents())

    try:
        return stored_tensor(name, Layout(registry.dtype(dtype), header.shape), read, release)
    except TypeError:
        kind = _FOREIGN_KINDS.get(dtype.kind, dtype.name)
        return StoredTensor(
            name, dtype.name, kind, header.shape, header.nbytes, None, read, release
        )


def declared(format: DType | None, raw: numpy.dtype[Any]) -> numpy.dtype[Any]:
    """With `format` bound, the `NameRaw` of the command line's --raw-dtype."""
    if format is None:
        example = "bfloat16" if raw.itemsize == 2 else "float8_e4m3fn"
        raise ValueError(
            f"it holds raw {raw.itemsize}-byte values, since numpy.save does not record an "
            f"ml_dtypes type; name it, as in --raw-dtype {example}"
        )
    twin = registry.numpy_twin(format)
    if twin is None or twin.itemsize != raw.itemsize:
        raise ValueError(f"its raw {raw.itemsize}-byte values cannot be {format}")
    return twin
