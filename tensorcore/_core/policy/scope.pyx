"""Scopes, and the chain of open ones that each thread and task has."""

cimport cython
from cpython.contextvars cimport PyContextVar_Set, get_value

from contextvars import ContextVar

from tensorcore._core.policy.decorate import run_inside


cdef extern from *:
    const bint FREE_THREADED "CYTHON_COMPILING_IN_CPYTHON_FREETHREADING"


cdef object open_frames = ContextVar("tensorcore scopes", default=None)
# Python caches a variable's value but not its absence, so reading an unset one is slow.
# Only the GIL makes this count safe to keep.
cdef Py_ssize_t live_frames = 0


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Frame:
    def __cinit__(self):
        global live_frames
        if not FREE_THREADED:
            live_frames += 1

    def __dealloc__(self):
        global live_frames
        if not FREE_THREADED:
            live_frames -= 1
        # Tasks that each start the next inside a scope make a chain too long to free by recursion.
        # Python bounds the depth at which it frees tuples, so one takes the rest of the chain.
        if self.outer is not None:
            rest = (self.outer,)
            self.outer = None
            del rest


cdef Frame innermost_frame():
    return <Frame>get_value(open_frames) if FREE_THREADED or live_frames else None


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
