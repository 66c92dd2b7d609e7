"""Gives what is public its public path, which pickles store and messages show."""

from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject

import sys
from inspect import ismethod, isroutine

cdef list type_names = []  # a compiled class only points to its name


def publish(module_name, members=None):
    """Makes the module the home of each function and class that it exports from further down.

    `members` are those, by name. By default they are the module's `__all__`.
    """
    module = sys.modules[module_name]
    if members is None:
        members = {name: getattr(module, name) for name in module.__all__}
    further_down = ("tensorcore._", f"{module_name}.")
    for name, member in members.items():
        if getattr(member, "__name__", None) != name or ismethod(member):
            continue
        if not getattr(member, "__module__", "").startswith(further_down):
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
