"""The arrays in .npy and .npz files. No pickle is ever opened."""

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
from tensorcore._io import npy
from tensorcore._io.file_errors import PICKLE_ADVICE, ZIP_MAGIC, blaming, quoted
from tensorcore._io.mapped_files import drop_pages, map_file
from tensorcore._io.safetensors import Layout
from tensorcore._io.stored import StoredTensor, stored_tensor

_FOREIGN_KINDS = {"O": "pickled", "V": "structured", "S": "text", "U": "text"}


def numpy_tensors(path: Path, raw_dtype: DType | None) -> list[StoredTensor] | None:
    """None if the file is not NumPy's. Its first bytes decide, not its name."""
    with blaming(path):
        mapping = map_file(path)
        if bytes(mapping[:4]) in ZIP_MAGIC:
            with _zip_errors():
                return _archive_tensors(path, raw_dtype)
        header = npy.header_of_file(mapping)
        if header is None:
            return None
        release = partial(drop_pages, mapping)
        return [_tensor(path.stem, header, raw_dtype, lambda: mapping, release)]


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


def _archive_tensors(path: Path, raw_dtype: DType | None) -> list[StoredTensor]:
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
                tensors.append(_tensor(name, header, raw_dtype, partial(contents, member)))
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
    raw_dtype: DType | None,
    contents: Callable[[], Any],
    release: Callable[[], None] = lambda: None,
) -> StoredTensor:
    dtype = _declared(header.dtype, raw_dtype) if header.is_raw else header.dtype

    def read() -> NDArray[Any]:
        return header._replace(dtype=dtype).array(contents())

    try:
        return stored_tensor(name, Layout(registry.dtype(dtype), header.shape), read, release)
    except TypeError:
        kind = _FOREIGN_KINDS.get(dtype.kind, dtype.name)
        return StoredTensor(
            name, dtype.name, kind, header.shape, header.nbytes, None, read, release
        )


def _declared(raw: numpy.dtype[Any], format: DType | None) -> numpy.dtype[Any]:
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
