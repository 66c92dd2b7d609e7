"""Gives what is public its public path, which pickles store and messages show."""

from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject

import sys
from inspect import ismethod, isroutine

cdef list type_names = []  # a compiled class only points to its name


def publish(module_name):
    """Makes the module the home of each function and class that it exports from a private one."""
    module = sys.modules[module_name]
    exported = getattr(module, "__all__", None) or list(vars(module))
    for name in exported:
        member = getattr(module, name)
        is_private = getattr(member, "__module__", "").startswith("tensorcore._")
        if not is_private or ismethod(member) or getattr(member, "__name__", None) != name:
            continue
        for method in vars(member).values() if isinstance(member, type) else ():
            if getattr(method, "__module__", None) == member.__module__ and isroutine(method):
                method.__module__ = module.__name__
        if isinstance(member, type) and not member.__flags__ & Py_TPFLAGS_HEAPTYPE:
            path = f"{module.__name__}.{name}".encode()
            type_names.append(path)
            (<PyTypeObject*>member).tp_name = path
        else:
            member.__module__ = module.__name__
