from tensorcore._core.counters cimport Counters
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport Field, Layer
from tensorcore._core.policy.scope cimport Scope


cdef class Stream(Scope):
    cdef readonly Device device
    cdef readonly Counters _counters
    cdef Layer layer
    cdef object __weakref__


cdef object setting(Device device, Field field)
cdef object argument_or_setting(object argument, Device device, Field field)
cdef Device chosen_device(object argument)
cpdef Stream current_stream(object device=*)
