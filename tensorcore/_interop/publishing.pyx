"""Gives public functions and classes their public path, which pickles store and messages show."""

from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject

import sys
from inspect import ismethod, isroutine

cdef list type_names = []  # keeps alive the bytes that each `tp_name` points to


def publish(module_name, members=None):
    """Sets `__module__` of each function and class that the module exports from a private one.

    `members` maps their names to them, and defaults to the module's `__all__`.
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
