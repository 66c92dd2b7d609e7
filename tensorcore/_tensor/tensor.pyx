"""The tensor class. Its methods hand over to `_ops`."""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyObject_GetBuffer

from tensorcore._core.array cimport Array, count
from tensorcore._core.device cimport device as as_device
from tensorcore._core.views cimport is_basic_index, permuted, reinterpreted, subview
from tensorcore._dtypes.format cimport kInteger
from tensorcore._ops.cast.convert cimport LONG_WRITE, copied, reshape
from tensorcore._ops.exchange.importing cimport assign
from tensorcore._tensor.operators cimport Operators

import math
import sys

from tensorcore._core.deferred import Deferred
from tensorcore._core.interrupts import interrupt_deferred
from tensorcore._dtypes.registry import stored_dtype
from tensorcore._interop import dlpack, pickles
from tensorcore._ops.cast import convert as cast
from tensorcore._ops.cast import transfers
from tensorcore._ops.elementwise import composites
from tensorcore._ops.exchange import exporting
from tensorcore._ops.exchange import printing
from tensorcore._ops.exchange import ufuncs

cdef object cuda_array_interface = Deferred("tensorcore._interop.cuda_array_interface")
cdef object indexing = Deferred("tensorcore._ops.indexing.advanced")
cdef object numpy_functions = Deferred("tensorcore._ops.exchange.numpy_functions")
cdef object reductions = Deferred("tensorcore._ops.reduce.functions")

cdef tuple API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


cdef inline object reduce_by(function, tensor, axis, dict options):
    if options:
        return ufuncs.reduce_with_options(function, tensor, axis, options)
    return function(tensor, axis=axis)


cdef inline object write(tensor, Array view, key, value):
    return indexing.place(tensor, key, value) if view is None else assign(view, value)


@cython.no_gc
cdef class Tensor(Operators):
    """An array of any format. Make one with `tc.asarray`, `tc.zeros` or the like.

    `dtype` is its format. A format narrower than a byte is bit-packed.
    """

    def astype(self, dtype, *, rounding=None, overflow=None, rng=None, copy=True, out=None):
        """The values in another format, rounded once. A mode left as None is the policy's.

        `rounding` is "nearest_even", "nearest_away", "toward_zero", "up", "down" or "stochastic",
        which draws from `rng`. Floats go to integers toward zero unless the call names a mode.
        `overflow` is "native", "saturate" or "raise".
        """
        return cast.astype(self, dtype, rounding, overflow, rng, copy, out)

    def view(self, dtype):
        """The same bits in another format. If the widths differ, the last axis rescales."""
        return reinterpreted(self, stored_dtype(dtype))

    def reshape(self, *shape, copy=None):
        """The elements in another shape: a view where strides allow. One length may be -1."""
        return reshape(self, shape[0] if len(shape) == 1 else shape, copy)

    def copy(self):
        """A contiguous copy, in memory of its own."""
        return copied(self)

    def to_device(self, device, /, *, stream=None):
        """The tensor on that device; itself if it is there.

        A copy to or from a GPU runs on `stream`, by default the current one.
        """
        return transfers.to_device(self, as_device(device), stream)

    @property
    def T(self):
        """A view with the axes reversed."""
        return permuted(self, range(self.dims.ndim - 1, -1, -1))

    @property
    def mT(self):
        """A view with the last two axes swapped."""
        if self.dims.ndim < 2:
            raise ValueError(f"mT needs two axes or more, but the shape is {self.shape}")
        return permuted(self, (*range(self.dims.ndim - 2), -1, -2))

    @property
    def real(self):
        """As `tc.real`."""
        return composites.real(self)

    @property
    def imag(self):
        """As `tc.imag`."""
        return composites.imag(self)

    def numpy(self):
        """The values in the NumPy or ml_dtypes type of the same name, shared if of whole bytes.

        A format with no such type is widened exactly. Lanes become a last axis. From a GPU they
        are copied.
        """
        return exporting.to_numpy(self)

    def tolist(self):
        """The values as nested lists of Python numbers."""
        return exporting.to_list(self)

    def item(self):
        """The one value, as a Python number."""
        return exporting.to_scalar(self)

    def tobytes(self):
        """The elements in row-major order, packed, low bits first."""
        return exporting.to_bytes(self).tobytes()

    def sum(self, axis=None, **options):
        """As `tc.sum`."""
        return reduce_by(reductions.sum, self, axis, options)

    def prod(self, axis=None, **options):
        """As `tc.prod`."""
        return reduce_by(reductions.prod, self, axis, options)

    def mean(self, axis=None, **options):
        """As `tc.mean`."""
        return reduce_by(reductions.mean, self, axis, options)

    def var(self, axis=None, **options):
        """As `tc.var`."""
        return reduce_by(reductions.var, self, axis, options)

    def std(self, axis=None, **options):
        """As `tc.std`."""
        return reduce_by(reductions.std, self, axis, options)

    def min(self, axis=None, **options):
        """As `tc.min`."""
        return reduce_by(reductions.min, self, axis, options)

    def max(self, axis=None, **options):
        """As `tc.max`."""
        return reduce_by(reductions.max, self, axis, options)

    def argmin(self, axis=None, **options):
        """As `tc.argmin`."""
        return reduce_by(reductions.argmin, self, axis, options)

    def argmax(self, axis=None, **options):
        """As `tc.argmax`."""
        return reduce_by(reductions.argmax, self, axis, options)

    def any(self, axis=None, **options):
        """As `tc.any`."""
        return reduce_by(reductions.any, self, axis, options)

    def all(self, axis=None, **options):
        """As `tc.all`."""
        return reduce_by(reductions.all, self, axis, options)

    def __array__(self, dtype=None, copy=None):
        return exporting.to_array(self, dtype, copy)

    def __array_function__(self, function, types, arguments, options):
        return numpy_functions.apply(function, types, arguments, options)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufuncs.apply(ufunc, method, inputs, options)

    def __array_namespace__(self, /, *, api_version=None):
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"the Array API version is one of {API_VERSIONS}, not {api_version!r}")
        return sys.modules["tensorcore"]

    def __dlpack__(self, /, *, stream=None, max_version=None, dl_device=None, copy=None):
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        return dlpack.device_of(self)

    @property
    def __cuda_array_interface__(self):
        return cuda_array_interface.describe(self, self.readonly)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyObject_GetBuffer(exporting.to_buffer(self, flags & PyBUF_FORMAT != 0), view, flags)

    def __reduce_ex__(self, protocol):
        return pickles.reduce_tensor(self, protocol)

    def __copy__(self):
        return copied(self)

    def __deepcopy__(self, memo):
        return copied(self)

    def __getitem__(self, key):
        return subview(self, key) if is_basic_index(key) else indexing.select(self, key)

    def __setitem__(self, key, value):
        cdef Array view = subview(self, key) if is_basic_index(key) else None
        if count(&self.dims if view is None else &view.dims) <= LONG_WRITE:
            write(self, view, key, value)
        else:
            with interrupt_deferred():
                write(self, view, key, value)

    def __len__(self):
        if self.dims.ndim == 0:
            raise TypeError("a 0-d tensor has no length")
        return self.dims.sizes[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __bytes__(self):
        return self.tobytes()

    def __bool__(self):
        if self.size * self.dtype.lanes != 1:
            raise ValueError(f"the truth of {self.dtype} of shape {self.shape} is ambiguous")
        return exporting.apply_to_scalar(bool, self)

    def __int__(self):
        return int(exporting.to_scalar(self))

    def __float__(self):
        return exporting.apply_to_scalar(float, self)

    def __complex__(self):
        return complex(exporting.to_scalar(self))

    def __round__(self, ndigits=None):
        return exporting.apply_to_scalar(round, self, ndigits)

    def __trunc__(self):
        return math.trunc(exporting.to_scalar(self))

    def __floor__(self):
        return exporting.apply_to_scalar(math.floor, self)

    def __ceil__(self):
        return exporting.apply_to_scalar(math.ceil, self)

    def __index__(self):
        if self.dtype.format.kind != kInteger or self.dims.ndim:
            raise TypeError(f"{self.dtype} of shape {self.shape} is not an integer")
        return exporting.to_scalar(self)

    def __format__(self, spec):
        return exporting.apply_to_scalar(format, self, spec) if spec else repr(self)

    def __repr__(self):
        return printing.to_text(self)
