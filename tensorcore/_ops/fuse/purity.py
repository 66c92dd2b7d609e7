"""Recognises the functions whose trace follows from their arguments and a few names alone.

Such a function mentions only the operations that can be fused, and variables that hold immutable
values. While those variables keep their values, a call with like tensors need not run it again.
"""

import sys
from functools import cache
from opcode import opmap
from types import CodeType, FunctionType

from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.elementwise import functions
from tensorcore._ops.elementwise.apply import Elementwise

# Each is pure as a function of tensorcore, as an attribute of a tensor, and as a built-in.
_PURE = {name for name, value in vars(functions).items() if isinstance(value, Elementwise)} | {
    *("where", "clip", "astype", "dtype", "shape", "ndim"),
    *("sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "softmax"),
    *("log_softmax", "logsumexp", "rms_norm", "layer_norm"),
}
IMMUTABLE = (float, int, bool, str, type(None), DType, Elementwise)
_IMPURE = {opmap[name] for name in ("IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR")}
UNBOUND = object()


@cache
def _public_names() -> frozenset[str]:
    return frozenset(dir(sys.modules["tensorcore"]))


def pure_globals(function: object, arguments: int) -> dict[str, object] | None:
    """Each name that it mentions, and that global's value; or None if it could read more."""
    if type(function) is not FunctionType or function.__closure__:
        return None
    code, namespace, package = function.__code__, function.__globals__, sys.modules["tensorcore"]
    if arguments != code.co_argcount or code.co_kwonlyargcount:  # a default could be mutable
        return None
    if CodeType in map(type, code.co_consts) or not _IMPURE.isdisjoint(code.co_code[::2]):
        return None
    # A variable's name could also be used as an attribute, and reach any function of the package.
    variables = set(code.co_names) - _PURE
    if not variables <= namespace.keys() or not variables.isdisjoint(_public_names()):
        return None
    found = {name: namespace.get(name, UNBOUND) for name in code.co_names}
    is_fixed = all(v is UNBOUND or v is package or type(v) in IMMUTABLE for v in found.values())
    return found if is_fixed else None
