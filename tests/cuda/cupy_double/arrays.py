"""CuPy's arrays and their functions, computed by NumPy.

A function exists only if the installed CuPy has it, and each call is bound to its real signature.
As in CuPy, results are never scalars, host arrays are refused, and arithmetic flushes float32's
subnormals to zero.
"""

import operator
from contextlib import contextmanager
from functools import partial, reduce

import numpy

from . import model, runtime
from .model import TAG, Violation
from .signatures import real, signature_of

# These move values, or hand them to one of NVIDIA's libraries, and so keep subnormals.
MOVERS = {
    *("__getitem__", "__setitem__", "ascontiguousarray", "broadcast_to", "concatenate", "copy"),
    *("copyto", "diagonal", "empty_like", "expand_dims", "flip", "item", "moveaxis", "ravel"),
    *("repeat", "reshape", "roll", "squeeze", "stack", "swapaxes", "take", "take_along_axis"),
    *("tile", "tolist", "transpose", "tril", "triu", "view", "where"),
}
WRITERS = {"__setitem__", "copyto", "fill", "put", "put_along_axis", "putmask", "sort"}
WAITERS = {"__bool__", "__complex__", "__float__", "__int__", "item", "tolist"}
BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        dtype = numpy.dtype(dtype)
        nbytes = reduce(operator.mul, shape, dtype.itemsize)
        self.data = runtime.allocate(nbytes) if memptr is None else memptr
        if nbytes == 0:
            self._host = numpy.empty(shape, dtype)
            return
        alignment = dtype.itemsize  # a complex number is loaded whole
        if any(step % alignment for step in (self.data.ptr, *(strides or ()))):
            raise Violation(f"an array of {dtype} is not aligned")
        found = model.find(self.data.ptr)
        self._host = numpy.ndarray(
            shape, dtype, found.bytes, self.data.ptr - found.address, strides
        )

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    nbytes = property(lambda self: self._host.nbytes)
    itemsize = property(lambda self: self._host.itemsize)
    real = property(lambda self: _wrapped(self._host.real, [self]))
    imag = property(lambda self: _wrapped(self._host.imag, [self]))
    T = property(lambda self: _wrapped(self._host.T, [self]))
    mT = property(lambda self: _wrapped(self._host.mT, [self]))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._host)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real(f"ndarray.{name}")
        return partial(_call, f"ndarray.{name}", getattr(numpy.ndarray, name), self)

    def _touch(self, written):
        if self.size:
            model.resolve(self.data.ptr, written)


def _add_operator(name):
    def method(*arguments):
        return _run(name, getattr(numpy.ndarray, name), arguments, {})

    setattr(ndarray, name, method)


for _name in (
    *(prefix + name for name in BINARY.split() for prefix in ("", "r", "i")),
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "getitem", "setitem"),
    *("bool", "int", "float", "complex"),
):
    _add_operator(f"__{_name}__")
IN_PLACE = {f"__i{name}__" for name in BINARY.split()}


def flushed(values):
    if getattr(values, "dtype", None) not in (numpy.dtype("float32"), numpy.dtype("complex64")):
        return values
    parts = numpy.array(values, order="C").reshape(-1).view(numpy.float32)
    tiny = (parts != 0) & (abs(parts) < numpy.finfo(numpy.float32).tiny)
    if not tiny.any():
        return values
    parts[tiny] *= 0
    return parts.view(values.dtype).reshape(values.shape)


def _wrapped(result, sources):
    if isinstance(result, tuple | list):
        return tuple(_wrapped(part, sources) for part in result)
    if not isinstance(result, numpy.ndarray | numpy.generic):
        return result
    result = numpy.asarray(result)
    for source in sources:
        if numpy.may_share_memory(result, source._host):
            offset = result.ctypes.data + TAG - source.data.mem.ptr
            pointer = runtime.MemoryPointer(source.data.mem, offset)
            return ndarray(result.shape, result.dtype, pointer, result.strides)
    array = ndarray(result.shape, result.dtype)
    array._touch(True)
    array._host[...] = result
    return array


def _run(name, function, arguments, options):
    short = name.rpartition(".")[2]
    writes_first = (short in WRITERS and name != "sort") or name in IN_PLACE
    written = arguments[0] if writes_first else options.get("out")
    flush = (lambda x: x) if short in MOVERS or name.startswith("linalg.") else flushed
    sources = []

    def unwrapped(value):
        if isinstance(value, ndarray):
            value._touch(value is written)
            sources.append(value)
            return value._host if value is written else flush(value._host)
        if isinstance(value, numpy.ndarray) and name != "__getitem__":
            raise TypeError(f"CuPy's {name} takes no NumPy array")
        return type(value)(map(unwrapped, value)) if type(value) in (tuple, list) else value

    with model.lock, numpy.errstate(all="ignore"):
        line = model.current_stream()
        line.enqueue(f"cupy {name}")
        values = {key: unwrapped(value) for key, value in options.items()}
        result = function(*map(unwrapped, arguments), **values)
        if short in WAITERS:
            model.log.append(("synchronize", line))
            model.host_waits(line.clock)
            return result
        return _wrapped(result if written is not None else flush(result), sources)


def _call(path, function, /, *arguments, **options):
    signature_of(path).bind(*arguments, **options)
    if isinstance(real(path), real("ufunc")) and options.keys() - {"out", "dtype", "casting"}:
        raise TypeError(f"CuPy's {path} does not take {options}")
    if path == "linalg.solve" and arguments[0].shape[:-1] != arguments[1].shape[:-1]:
        raise ValueError("CuPy's solve does not broadcast")
    if path == "linalg.pinv":
        options = {"rtol": options["rcond"]}
    if path.startswith("linalg.") and getattr(model.current, "linalg_errors", None) != "raise":
        raise Violation(f"CuPy's {path} would ignore a failure")
    try:
        return _run(path, function, arguments, options)
    except numpy.linalg.LinAlgError:
        raise numpy.linalg.LinAlgError("Error reported by cuSOLVER. devInfo = [1]") from None


@contextmanager
def errstate(*, linalg=None):
    model.current.linalg_errors = linalg
    try:
        yield
    finally:
        model.current.linalg_errors = None


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None or a.dtype == dtype else a.astype(dtype)
    with model.lock:
        model.current_stream().enqueue("cupy asarray")
        return _wrapped(numpy.array(a, dtype), [])


class Forwarded:
    """A module of CuPy's."""

    def __init__(self, path, **members):
        self._path = path
        self.__dict__.update(members)

    def __getattr__(self, name):
        path = f"{self._path}.{name}".lstrip(".")
        member = real(path)
        if isinstance(member, type) or not callable(member):
            return member
        return partial(_call, path, reduce(getattr, path.split("."), numpy))
