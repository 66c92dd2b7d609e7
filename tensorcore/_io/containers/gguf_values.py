"""GGUF's metadata values, as Python's own types that remember their width."""

import struct
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, TypeVar

import numpy

from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._io.containers.gguf_kernels import skip_strings, split_strings
from tensorcore._io.file_errors import quoted

MAX_HEADER_BYTES = 200_000_000
# Of all arrays together. The largest vocabularies, with their merges and scores, have a million.
MAX_ITEMS = 1 << 22
_MAX_DEPTH = 8
_MAX_FLOAT32 = float(numpy.finfo("float32").max)

# In the order of their numbers.
_TYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32"),
    *("bool", "string", "array", "uint64", "int64", "float64"),
)


# Pickles of metadata name these three classes, so they must stay in this module.
class Integer(int):
    dtype: str


class Float(float):
    dtype: str


class List(list[Any]):
    """`dtype` is that of the items."""

    dtype: str


_Typed = TypeVar("_Typed", Integer, Float, List)


def _typed(value: _Typed, dtype: str) -> _Typed:
    value.dtype = dtype
    return value


class Cursor:
    """Reads a header from its start. No claim of a length is believed before its bytes are seen."""

    def __init__(self, file: memoryview) -> None:
        self._data, self._file_size = file[:MAX_HEADER_BYTES], len(file)
        self._items = 0
        self.position = 0

    def require(self, nbytes: int) -> None:
        if nbytes > len(self._data) - self.position:
            raise self._overrun(self.position + nbytes)

    def _overrun(self, end: int) -> ValueError:
        if end > self._file_size:
            return ValueError(
                f"the file is truncated or damaged: its header runs past its "
                f"{self._file_size:,} bytes"
            )
        return ValueError(f"the header is damaged, or over the limit of {MAX_HEADER_BYTES:,} bytes")

    def take(self, nbytes: int) -> memoryview:
        self.require(nbytes)
        self.position += nbytes
        return self._data[self.position - nbytes : self.position]

    def unsigned(self, nbytes: int) -> int:
        return int.from_bytes(self.take(nbytes), "little")

    def name(self) -> str:
        length = self.unsigned(8)
        self.require(length)
        if length > 0xFFFF:
            raise ValueError(f"the header is damaged: a name claims {length:,} bytes")
        return _text(self.take(length))

    def value(self) -> Callable[[], Any]:
        """Passes one value, and returns what builds it, so that a bad header costs no memory."""
        dtype = self._type()
        if dtype == "array":
            return self._array(1)
        if dtype == "string":
            return partial(_text, self.take(self.unsigned(8)))
        return partial(_number, self.take(numpy.dtype(dtype).itemsize), dtype)

    def _type(self) -> str:
        number = self.unsigned(4)
        if number >= len(_TYPES):
            raise ValueError(f"the header is damaged: no value has the type {number}")
        return _TYPES[number]

    def _array(self, depth: int) -> Callable[[], List]:
        dtype, count = self._type(), self.unsigned(8)
        least = 8 if dtype in ("string", "array") else numpy.dtype(dtype).itemsize
        self.require(count * least)
        # An inner array takes as much time and memory as many numbers.
        self._items += count * (256 if dtype == "array" else 1)
        if self._items > MAX_ITEMS or depth > _MAX_DEPTH:
            raise ValueError(
                f"the header is damaged, or its arrays exceed {MAX_ITEMS:,} items "
                f"or {_MAX_DEPTH} levels"
            )
        if dtype == "array":
            inner = [self._array(depth + 1) for _ in range(count)]
            return lambda: _typed(List(build() for build in inner), dtype)
        if dtype != "string":
            return partial(_numbers, self.take(count * least), dtype)
        end = skip_strings(self._data, self.position, count)
        if end < 0:
            raise self._overrun(len(self._data) + 1)
        strings = self.take(end - self.position)
        return lambda: _typed(List(split_strings(strings)), dtype)


def _text(data: memoryview) -> str:
    # Old vocabularies have tokens that are parts of a character.
    return str(data, "utf-8", "surrogateescape")


@in_default_float_mode
def _numbers(data: memoryview, dtype: str) -> List:
    return _typed(List(numpy.frombuffer(data, dtype).tolist()), dtype)


def _number(data: memoryview, dtype: str) -> Any:
    (value,) = _numbers(data, dtype)
    if dtype == "bool":
        return value
    return _typed(Float(value), dtype) if "float" in dtype else _typed(Integer(value), dtype)


def encode_string(text: str) -> bytes:
    try:
        data = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise ValueError(f"{quoted(text)} is not valid Unicode") from None
    return len(data).to_bytes(8, "little") + data


def encode_value(value: object) -> tuple[bytes, int]:
    """The type's number and the value; and how many items of an array that is."""
    if isinstance(value, bytes | bytearray):
        value = numpy.frombuffer(value, "uint8")
    if isinstance(value, numpy.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, list | tuple | numpy.ndarray):
        dtype, data = _encode_items(value, "int32")
        start = struct.pack("<IIQ", _TYPES.index("array"), _TYPES.index(dtype), len(value))
        return start + data, len(value)
    dtype, data = _encode_items([value], "uint32")
    return struct.pack("<I", _TYPES.index(dtype)) + data, 0


@in_default_float_mode
def _encode_items(items: Any, usual_integer: str) -> tuple[str, bytes]:
    if isinstance(items, numpy.ndarray) and items.ndim == 1 and items.dtype.kind not in "OUT":
        dtype = _known(items.dtype.name)
        return dtype, items.astype(dtype).tobytes()
    classes = set(map(type, items))
    if any(issubclass(each, list | tuple | numpy.ndarray) for each in classes):
        raise ValueError("llama.cpp does not read an array of arrays")
    kinds = set(map(_kind, classes))
    dtype = items.dtype if isinstance(items, List) else _common_type(items, kinds, usual_integer)
    allowed = {"float", "int"} if "float" in dtype else {"int" if "int" in dtype else dtype}
    if not kinds <= allowed:
        raise TypeError(f"an array of {dtype} cannot hold a {min(kinds - allowed)}")
    if dtype == "array":
        raise ValueError("llama.cpp does not read an array of arrays")
    if dtype == "string":
        return dtype, b"".join(map(encode_string, items))
    try:
        with numpy.errstate(all="ignore", over="raise"):
            values = list(map(int, items)) if "int" in dtype else items
            return dtype, numpy.array(values, dtype).tobytes()
    except (OverflowError, FloatingPointError):
        raise ValueError(f"{dtype} cannot hold {quoted(max(items, key=abs))}") from None


def _kind(cls: type) -> str:
    for kind, bases in (
        ("string", str),
        ("bool", bool | numpy.bool),
        ("int", int | numpy.integer),
        ("float", float | numpy.floating),
    ):
        if issubclass(cls, bases):
            return kind
    raise TypeError(f"a value is a string, a number, a bool or a list of one, not {cls.__name__}")


def _known(dtype: str) -> str:
    if dtype not in _TYPES:
        raise TypeError(f"GGUF's metadata has no {dtype}")
    return dtype


def _common_type(items: Any, kinds: set[str], usual_integer: str) -> str:
    """The type that the items name; or else the one that llama.cpp expects of most keys."""
    for kind in ("string", "bool"):
        if kind in kinds:
            return kind
    named = {getattr(item, "dtype", None) for item in items}
    if len(named) == 1 and None not in named:
        return _known(str(named.pop()))
    if "float" in kinds:
        largest = max((abs(item) for item in items if abs(item) < inf), default=0)
        return "float32" if largest == 0 or 2**-126 <= largest <= _MAX_FLOAT32 else "float64"
    low, high = min(map(int, items), default=0), max(map(int, items), default=0)
    for dtype in (usual_integer, "int32", usual_integer.replace("32", "64"), "int64"):
        if numpy.iinfo(dtype).min <= low and high <= numpy.iinfo(dtype).max:
            return dtype
    return "uint64"
