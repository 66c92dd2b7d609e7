"""CuPy's `linalg`, with the functions, arguments and errors of NumPy's that it lacks."""

from functools import partial
from typing import Any

import numpy
from numpy.linalg import LinAlgError

from tensorcore._backend.cuda.runtime import library

# CuPy's messages give only a routine's status code.
_CAUSES = {
    "cholesky": "Matrix is not positive definite",
    "inv": "Singular matrix",
    "solve": "Singular matrix",
}


class LinearAlgebra:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def _call(self, name: str, *arguments: Any, **options: Any) -> Any:
        """Left alone, CuPy returns whatever a failed factorization leaves behind."""
        try:
            with library.import_cupyx().errstate(linalg="raise"):
                return getattr(self._cupy.linalg, name)(*arguments, **options)
        except LinAlgError as error:
            raise LinAlgError(_CAUSES.get(name, f"{name} did not converge")) from error

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    def cholesky(self, a: Any, upper: bool = False) -> Any:
        if upper:
            return self._call("cholesky", a.mT.conj()).mT.conj()
        return self._call("cholesky", a)

    def _general(self, name: str, a: Any) -> Any:
        if not self._cupy.isfinite(a).all():
            raise LinAlgError(f"{name} needs finite values, but there is an infinity or a NaN")
        return self._call(name, a)

    def eig(self, a: Any) -> Any:
        return self._general("eig", a)

    def eigvals(self, a: Any) -> Any:
        return self._general("eigvals", a)

    def pinv(self, a: Any, rtol: Any) -> Any:
        return self._call("pinv", a, rcond=self._cupy.asarray(rtol))

    def solve(self, a: Any, b: Any) -> Any:
        stack = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (self._cupy.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b))
        return self._call("solve", a, b)

    def svdvals(self, a: Any) -> Any:
        return self._call("svd", a, compute_uv=False)
