"""The functions of `tc.linalg` that no other namespace has."""

from math import inf
from operator import index
from typing import Any, NamedTuple, TypeAlias

from numpy.linalg import LinAlgError

from tensorcore._core.views import normalise_axis
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import finfo, is_bool, is_complex, is_integer
from tensorcore._dtypes.promotion import compute_dtype, promote
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast.convert import converted, copied
from tensorcore._ops.delegate import delegate
from tensorcore._ops.exchange.exporting import native_dtype, to_native
from tensorcore._ops.exchange.importing import assign, device_among, operand, operands
from tensorcore._ops.linalg.stacks import (
    inexact_dtype,
    matrices,
    on_matrices,
    rounded,
    working_copy,
)
from tensorcore._ops.manipulation.assembly import stack
from tensorcore._ops.manipulation.matrices import diagonal
from tensorcore._ops.manipulation.shapes import unstack
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.reduce import functions as reductions
from tensorcore._ops.reduce.functions import vector_norm
from tensorcore._tensor.tensor import Tensor

ArrayLike: TypeAlias = Any  # a tensor, or whatever `asarray` takes


class EigResult(NamedTuple):
    """The result of `eig` and `eigh`: `eigenvalues`, and `eigenvectors` as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    """The result of `qr`: `Q` has orthonormal columns, and `R` is upper triangular."""

    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    """The result of `slogdet`: the determinant is `sign` times the exponential of `logabsdet`."""

    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    """The result of `svd`: the matrix is `U` times the diagonal matrix of `S`, times `Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _lapack(name: str, *arrays: Tensor, **options: object) -> Any:
    return on_matrices(
        lambda library, *views: getattr(library.linalg, name)(*views, **options), *arrays
    )


def _of_square(name: str, x: Tensor, **options: object) -> Any:
    return _lapack(name, matrices(x, name, square=True), **options)


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mT == x` (conjugated, if complex), or the upper factor."""
    factor: Tensor = _of_square("cholesky", x, upper=upper)
    return factor


def det(x: ArrayLike, /) -> Tensor:
    """The determinant of each matrix."""
    determinant: Tensor = _of_square("det", x)
    return determinant


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The `sign` of each determinant, and `logabsdet`, the logarithm of its magnitude."""
    return SlogdetResult(*_of_square("slogdet", x))


def inv(x: ArrayLike, /) -> Tensor:
    """The inverse of each matrix. A singular one raises `LinAlgError`."""
    inverse: Tensor = _of_square("inv", x)
    return inverse


def eigh(x: ArrayLike, /) -> EigResult:
    """The ascending `eigenvalues` of each Hermitian matrix, and its `eigenvectors` as columns."""
    return EigResult(*_of_square("eigh", x))


def eigvalsh(x: ArrayLike, /) -> Tensor:
    """The ascending eigenvalues of each Hermitian matrix."""
    values: Tensor = _of_square("eigvalsh", x)
    return values


def _as_complex(x: Tensor) -> Tensor:
    """NumPy gives real eigenvalues a real format, but a format must not depend on the data."""
    if is_complex(x.dtype):
        return x
    return converted(x, promote(x.dtype, as_dtype("complex64")))


def _general(name: str, x: Tensor) -> Any:
    x = matrices(x, name, square=True)
    return _lapack(name, x if is_complex(x.dtype) else working_copy(x, inexact_dtype(x.dtype)))


def eig(x: ArrayLike, /) -> EigResult:
    """The `eigenvalues` of each matrix, and its `eigenvectors` as columns. Both are complex."""
    return EigResult(*map(_as_complex, _general("eig", x)))


def eigvals(x: ArrayLike, /) -> Tensor:
    """The eigenvalues of each matrix, in a complex format."""
    return _as_complex(_general("eigvals", x))


def qr(x: ArrayLike, /, *, mode: str = "reduced") -> QRResult:
    """`Q` with orthonormal columns and upper triangular `R`. In mode "complete", `Q` is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode is 'reduced' or 'complete', not {mode!r}")
    return QRResult(*_lapack("qr", matrices(x, "qr"), mode=mode))


def _finite(x: Tensor, name: str) -> Tensor:
    """LAPACK's search for singular vectors may never end once it meets an infinity."""
    x = matrices(x, name)
    if not delegate(lambda library, values: library.isfinite(values).all(), x):
        raise LinAlgError(f"{name} needs finite values, but there is an infinity or a NaN")
    return x


def svd(x: ArrayLike, /, *, full_matrices: bool = True) -> SVDResult:
    """The factors `U`, `S` and `Vh` of each matrix, with the singular values `S` descending."""
    return SVDResult(*_lapack("svd", _finite(x, "svd"), full_matrices=full_matrices))


def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values of each matrix, descending."""
    values: Tensor = _lapack("svdvals", matrices(x, "svdvals"))
    return values


def _tolerance(x: Tensor, rtol: float | Tensor | None) -> Any:
    # A 16-bit format's own epsilon would leave a matrix of a few hundred rows with no rank at all.
    if rtol is None:
        return max(x.shape[-2:]) * finfo(native_dtype(inexact_dtype(x.dtype))).eps
    if isinstance(rtol, int | float):
        return rtol
    _, given = operands(x, rtol)
    return to_native(given)[..., None] if x.dtype.lanes > given.dtype.lanes else to_native(given)


@in_default_float_mode
def pinv(x: ArrayLike, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """The pseudo-inverse, without the singular values up to `rtol` times the largest.

    The default is the longer side times the epsilon of float32, or of float64 for that format.
    """
    x = _finite(operand(x, device_among((rtol,))), "pinv")
    inverse: Tensor = _lapack("pinv", x, rtol=_tolerance(x, rtol))
    return inverse


@in_default_float_mode
def matrix_rank(x: ArrayLike, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """The number of singular values above `rtol` times the largest. The default is `pinv`'s."""
    x = _finite(operand(x, device_among((rtol,))), "matrix_rank")

    def count(library: Any, stack: Any) -> Any:
        values = library.linalg.svdvals(stack)
        cutoff = values[..., :1] * library.asarray(_tolerance(x, rtol))[..., None]
        return (values > cutoff).sum(axis=-1, dtype=library.int64)

    rank: Tensor = on_matrices(count, x)
    return rank


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The `x` with `x1 @ x == x2`. `x2` is one vector, or a stack of matrices."""
    x1, x2 = operands(x1, x2)
    x1 = matrices(x1, "solve", square=True)
    if x2.ndim == 0 or x2.shape[-min(x2.ndim, 2)] != x1.shape[-1]:
        raise ValueError(f"cannot solve matrices of shape {x1.shape} for the shape {x2.shape}")
    solution: Tensor = _lapack("solve", x1, x2[:, None] if x2.ndim == 1 else x2)
    return solution[..., 0] if x2.ndim == 1 else solution


def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """Each matrix to an integer power, rounded once. Integers give 64 bits unless `n` < 0."""
    x, n = matrices(x, "matrix_power", square=True), index(n)
    format = inexact_dtype(x.dtype)
    if n >= 0 and (is_integer(x.dtype) or is_bool(x.dtype)):
        format = as_dtype("uint64" if x.dtype.scalar.name == "uint64" else "int64")
    square: Tensor = working_copy(x, format)
    if n == 0:
        identity = delegate(lambda library, _: library.eye(x.shape[-1], dtype=bool), square)
        out: Tensor = converted(x, format.with_lanes(x.dtype.lanes))
        return assign(out, identity)
    if n < 0:
        square, n = inv(square), -n
    power: Tensor = copied(square)
    for digit in f"{n:b}"[1:]:
        power = matmul(power, power)
        if digit == "1":
            power = matmul(power, square)
    return rounded(power, format)


def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: float | str | None = "fro"
) -> Tensor:
    """A norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or infinity with either sign."""
    x = matrices(x, "matrix_norm")
    if ord in ("fro", None):
        norm = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norm = on_matrices(lambda library, stack: library.linalg.svdvals(stack).sum(axis=-1), x)
    elif ord in (1, -1, 2, -2, inf, -inf):
        sizes = svdvals(x) if ord in (2, -2) else vector_norm(x, axis=-1 - (ord in (1, -1)), ord=1)
        norm = vector_norm(sizes, axis=-1, ord=inf if ord in (1, 2, inf) else -inf)
    else:
        raise ValueError(f"ord is 'fro', 'nuc', or 1, 2 or inf with either sign, not {ord!r}")
    result: Tensor = rounded(norm, inexact_dtype(x.dtype))
    return result[..., None, None] if keepdims else result


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: object = None) -> Tensor:
    """The sum of a diagonal of each matrix, in the format that `tc.sum` gives."""
    total: Tensor = reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)
    return total


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix of products of two vectors' elements, as `*` gives them."""
    x1, x2 = operands(x1, x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer takes two vectors, not the shapes {x1.shape} and {x2.shape}")
    products: Tensor = x1[:, None] * x2
    return products


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of vectors of length 3 along an axis, in the promoted format."""
    x1, x2 = operands(x1, x2)
    ndim = max(x1.ndim, x2.ndim)
    axis = normalise_axis(axis, ndim) - ndim
    if any(x.ndim < -axis or x.shape[axis] != 3 for x in (x1, x2)):
        raise ValueError(f"cross needs length 3 at axis {axis} of {x1.shape} and {x2.shape}")
    format = promote(x1.dtype, x2.dtype).scalar
    working = format if is_integer(format) else compute_dtype(format)
    a, b = (unstack(converted(x, working.with_lanes(x.dtype.lanes)), axis=axis) for x in (x1, x2))
    parts: list[Tensor] = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return rounded(stack(parts, axis=axis), format)
