"""Mapping a file, and telling what it is when it is not what was asked for."""

import errno
import mmap
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
PICKLE_ADVICE = "which is never opened, since it could run code; save it as safetensors"

_OTHER_KINDS: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    b"GGUF": "a GGUF file, not safetensors",
    b"\x89HDF": "an HDF5 file, not safetensors",
    NPY_MAGIC: "a NumPy .npy file, not safetensors",
    ZIP_MAGIC: "a zip archive (a NumPy .npz, or a pickled torch checkpoint), not safetensors",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): f"a pickle, {PICKLE_ADVICE}",
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed; unpack it first",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "a web page, perhaps from a failed download",
}

# Without this, Linux refuses a private map of a file larger than memory. Python names it from 3.13.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def map_file(path: Path) -> mmap.mmap:
    """The file's bytes, copy-on-write."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is a pipe or a device, which cannot be mapped; save it to a file")
    if status.st_size == 0:
        raise ValueError("the file is empty")
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE)


def drop_pages(mapping: mmap.mmap) -> None:
    """Gives back the memory of a map that was only read. Its bytes stay readable."""
    mapping.madvise(mmap.MADV_DONTNEED)


def other_kind(start: bytes) -> str | None:
    """What a file that begins with these bytes is, if it is of a kind that users mistake."""
    for magic, kind in _OTHER_KINDS.items():
        if start.startswith(magic):
            return kind
    if all(32 <= byte < 127 for byte in b"".join(start.split())):
        return "text, not a file of tensors"
    return None


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Puts the subject in front of the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from None


def quoted(value: object) -> str:
    """A value from a file, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."
