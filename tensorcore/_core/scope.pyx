"""Scopes, and the chain of open ones that each thread and task has."""

cimport cython
from cpython.contextvars cimport PyContextVar_Set, get_value
from cpython.ref cimport Py_REFCNT

from contextvars import ContextVar

from tensorcore._core.decorate import run_inside

cdef object open_frames = ContextVar("tensorcore scopes", default=None)
# Python caches a variable's value but not its absence, so reading an unset one is slow.
cdef Py_ssize_t live_frames = 0


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Frame:
    def __cinit__(self):
        global live_frames
        live_frames += 1

    def __dealloc__(self):
        global live_frames
        live_frames -= 1
        # Tasks that each start the next inside a scope make a chain too long to free by recursion.
        cdef Frame next = self.outer
        self.outer = None
        while next is not None and Py_REFCNT(next) == 1:
            after, next.outer = next.outer, None
            next, after = after, None


cdef Frame innermost_frame():
    return <Frame>get_value(open_frames) if live_frames else None


cdef Frame new_frame(Scope scope, Frame outer):
    cdef Frame frame = Frame.__new__(Frame)
    frame.scope, frame.outer = scope, outer
    return frame


cdef Frame without(Frame frame, Scope scope):
    """The chain less its innermost entry into `scope`. Generators can leave out of order."""
    if frame is None:
        raise RuntimeError("this scope is not open in the thread or task that is leaving it")
    if frame.scope is scope:
        return frame.outer
    return new_frame(frame.scope, without(frame.outer, scope))


@cython.freelist(8)
cdef class Scope:
    """Policy fields that hold inside a `with` block, or in each call of a decorated function.

    A scope keeps no record of who entered it, so any number of threads and tasks can at once.
    """

    def __cinit__(self):
        self.layers = ()

    def __enter__(self):
        PyContextVar_Set(open_frames, new_frame(self, innermost_frame()))
        return self

    def __exit__(self, kind, error, traceback, /):
        PyContextVar_Set(open_frames, without(innermost_frame(), self))

    def __call__(self, function, /):
        return run_inside(self, function)


cdef Scope new_scope(tuple layers):
    cdef Scope scope = Scope.__new__(Scope)
    scope.layers = layers
    return scope
