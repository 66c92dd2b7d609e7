"""Linear algebra on stacks of matrices, in any format and lane by lane.

Factorizations run in LAPACK, in float32 or wider. A float of 16 bits or more keeps its format.
Narrower floats and integers give float32, and integers of 32 bits or more give float64.
"""

import typing as _typing

from numpy.linalg import LinAlgError

from tensorcore._interop.other_names import missing as _missing
from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.manipulation.matrices import diagonal
from tensorcore._ops.manipulation.shapes import matrix_transpose
from tensorcore._ops.matmul.functions import matmul, vecdot
from tensorcore._ops.matmul.tensordot import tensordot
from tensorcore._ops.reduce.functions import vector_norm
from tensorcore._tensor.linalg import (
    EigResult,
    QRResult,
    SlogdetResult,
    SVDResult,
    cholesky,
    cross,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_norm,
    matrix_power,
    matrix_rank,
    outer,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
    trace,
)

__all__ = [
    "EigResult",
    "LinAlgError",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_publish(__name__)

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing(__name__, name)
