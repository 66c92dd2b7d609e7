"""The signatures of the installed CuPy's functions."""

import inspect
import re
from functools import cache, reduce
from importlib import import_module


def real(path):
    """The real CuPy's member at a dotted path. AttributeError if it has none."""
    return reduce(getattr, path.split("."), import_module("cupy"))


@cache
def signature_of(path):
    """Python's own signature, or else the one that Cython or a ufunc puts in the docstring."""
    member = real(path)
    name = getattr(member, "__name__", "")
    if path == "ndarray":
        name = "__init__"
    line = re.match(rf"\s*(?:\w+\.)?{re.escape(name)}\((.*)\)", member.__doc__ or "")
    if line is None and isinstance(member, real("ufunc")):
        inputs = ", ".join(f"x{i}" for i in range(member.nin))
        return _parsed(f"{inputs}, /, out=None, *, casting=None, dtype=None")
    if line is None or inspect.isfunction(member):
        return inspect.signature(member)
    return _parsed(line[1].replace("\\", ""))


def _parsed(text):
    """Drops C types, annotations and the values of defaults."""
    while (flat := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "_", text)) != text:
        text = flat
    parameters = []
    for part in filter(str.strip, text.split(",")):
        declared, has_default, _ = part.partition("=")
        parameters.append(declared.partition(":")[0].split()[-1] + "=None" * bool(has_default))
    return inspect.signature(eval(f"lambda {', '.join(parameters)}: None"))
