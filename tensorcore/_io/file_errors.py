"""Messages about a file that is not what was asked for."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
PICKLE_ADVICE = "which is never opened, since it could run code; save it as safetensors"

_OTHER_KINDS: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    (b"lmgg", b"fmgg", b"tjgg"): "in a format of ggml's that came before GGUF",
    b"\x89HDF": "an HDF5 file, not safetensors",
    NPY_MAGIC: "a NumPy .npy file, not safetensors",
    ZIP_MAGIC: "a zip archive (a NumPy .npz, or a pickled torch checkpoint), not safetensors",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): f"a pickle, {PICKLE_ADVICE}",
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed; unpack it first",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "a web page, perhaps from a failed download",
}


def checked_path(path: str | os.PathLike[str]) -> Path:
    """`Path` alone would take an empty name for the working folder."""
    name = os.fsdecode(path)
    if not name:
        raise FileNotFoundError(errno.ENOENT, "The path is empty", name)
    return Path(os.path.expanduser(name))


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
        raise ValueError(f"{subject}: {_shortened(str(error), 600)}") from None


def quoted(value: object) -> str:
    """A value from a file, short enough for a message."""
    return _shortened(repr(value), 120)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
