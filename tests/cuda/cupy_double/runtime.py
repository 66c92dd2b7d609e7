"""The parts of `cupy.cuda` that tensorcore calls. A test compares each with the real one."""

import ctypes
import sys
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import numpy

from . import model
from .model import TAG, Allocation, Violation, current

load_kernel = None
_handles = count(0x1000, 0x10)


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Device:
    _capability = "90"

    def __init__(self, device=None):
        self.id = current.device if device is None else device
        assert 0 <= self.id < model.DEVICES

    @property
    def attributes(self):
        return {"MultiProcessorCount": 4}

    @property
    def compute_capability(self):
        with self:
            return self._capability

    def __enter__(self):
        current.devices.append(current.device)
        if self.id != current.device:
            setDevice(self.id)
        return self

    def __exit__(self, *args):
        setDevice(current.devices.pop())

    def synchronize(self):
        with self:
            model.log.append(("synchronize device", None))
            model.host_waits_for_device(self.id)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._device, self._clock = current.device, {}

    @property
    def done(self):
        model.contexts.add(current.device)
        return model.has_passed(self._clock)

    def synchronize(self):
        model.contexts.add(current.device)
        model.host_waits(self._clock)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        assert not null
        self.ptr, self._owner = next(_handles), None
        with model.lock:
            model.lines[self.ptr] = model.Line(current.device, self.ptr)

    @classmethod
    def from_external(cls, obj):
        stream = cls.__new__(cls)
        version, stream.ptr = obj.__cuda_stream__()
        assert version == 0
        stream._owner = obj
        return stream

    def __cuda_stream__(self):
        return 0, self.ptr

    def use(self):
        if model.line_of(self.ptr).device != current.device:
            raise Violation(f"stream {self.ptr} is entered while another GPU is current")
        current.stream[current.device] = self
        return self

    def __enter__(self):
        current.streams[current.device].append(self.use())
        return self

    def __exit__(self, *args):
        entered = current.streams[current.device]
        assert entered.pop() is self
        current.stream[current.device] = entered[-1] if entered else None

    @property
    def done(self):
        return model.has_passed(model.line_of(self.ptr).clock)

    def record(self, event=None):
        event, line = event or Event(), model.line_of(self.ptr)
        if event._device != line.device:
            raise Violation(f"an event of cuda:{event._device} is recorded on {line}")
        with model.lock:
            line.enqueue("record", takes_time=False)
            event._clock = dict(line.clock)
        return event

    def wait_event(self, event):
        line = model.line_of(self.ptr)
        with model.lock:
            line.enqueue("wait")
            model.merge(line.clock, event._clock)

    def synchronize(self):
        line = model.line_of(self.ptr)
        model.log.append(("synchronize", line))
        model.host_waits(line.clock)


_null_stream = Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, 0)))


def get_current_stream():
    return current.stream[current.device] or _null_stream


class Memory:
    """As from cudaMalloc, whose cudaFree waits for the device."""

    _allocation, _home, ptr = None, None, 0

    def __init__(self, size):
        self.size, self.device_id = size, current.device
        if model.used_bytes[current.device] + size > model.CAPACITY:
            raise CUDARuntimeError(2)
        if size:
            self._allocation = Allocation(size, current.device)
            self.ptr = self._allocation.address

    def __del__(self, is_exiting=sys.is_finalizing):
        if self._allocation is None or is_exiting():
            return
        if self._home is None:
            model.host_waits_for_device(self.device_id)
        else:
            _pool._cached[self.device_id] += self.size
        self._allocation.release(self._home)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        assert device_id >= 0
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        assert mem.ptr != 0 or offset == 0
        self.mem, self.ptr = mem, mem.ptr + offset


class MemoryPool:
    def __init__(self):
        self._cached = [0] * model.DEVICES

    def malloc(self, size):
        try:
            memory = Memory(size)
        except CUDARuntimeError:
            raise MemoryError(f"Out of memory allocating {size} bytes") from None
        memory._home = line = model.current_stream()
        self._cached[current.device] = max(self._cached[current.device] - size, 0)
        if size:  # its last owner's work on this stream may still be running
            with model.lock:
                line.enqueue("allocate")
                memory._allocation.access(line, True)
        return MemoryPointer(memory, 0)

    def free_bytes(self):
        return self._cached[current.device]

    def free_all_blocks(self, stream=None):
        self._cached[current.device] = 0


class PinnedMemory:
    _allocation, ptr = None, 0

    def __init__(self, size, flags=0):
        self.size = size
        if sum(model.pinned_sizes.copy().values()) + size > model.CAPACITY:
            raise CUDARuntimeError(2)
        if size:
            model.contexts.add(current.device)
            self._allocation = Allocation(size, None)
            self.ptr = self._allocation.address
            model.pinned_sizes[self.ptr] = size

    def __del__(self, is_exiting=sys.is_finalizing):
        if self._allocation is not None and not is_exiting():
            del model.pinned_sizes[self.ptr]
            self._allocation.release(None)


class PinnedMemoryPool:
    def malloc(self, size):
        return PinnedMemory(size and max(1 << (size - 1).bit_length(), 512))

    def free_all_blocks(self):
        model.log.append(("free pinned blocks", None))


_pool, _pinned_pool = MemoryPool(), PinnedMemoryPool()


def get_default_memory_pool():
    return _pool


def get_default_pinned_memory_pool():
    return _pinned_pool


def allocate(nbytes):
    return getattr(current, "allocator", _pool.malloc)(nbytes)


@contextmanager
def using_allocator(allocator=None):
    before, current.allocator = getattr(current, "allocator", _pool.malloc), allocator
    try:
        yield
    finally:
        current.allocator = before


class RawKernel:
    def __init__(self, code, name):
        self._kernel, self._name = code, name

    def __call__(self, grid, block, args):
        assert type(grid) is type(block) is type(args) is tuple
        if not 1 <= len(grid) <= 3 or min(grid) < 1 or grid[0] >> 31 or max((*grid[1:], 0)) >> 16:
            raise Violation(f"CUDA cannot launch the grid {grid}")
        if len(block) != 1 or not 1 <= block[0] <= 1024:
            raise Violation(f"CUDA cannot launch the block {block}")
        for value in args:
            is_record = isinstance(value, numpy.ndarray) and value.size == 1
            if not (is_record or isinstance(value, numpy.number | numpy.bool)):
                raise Violation(f"CuPy would guess the width of the argument {value!r}")
        if sum(value.nbytes for value in args) > 4096:
            raise Violation("a kernel's arguments take at most 4096 bytes")
        with model.lock:
            model.current_stream().enqueue(f"launch {self._name}")
            self._kernel.run(grid, block[0], args, model.resolve)


class RawModule:
    def __init__(self, code=None, *, path=None):
        assert code is None
        assert type(path) is str
        self._path = path

    def get_function(self, name):
        return RawKernel(load_kernel(self._path), name)


def getDevice():
    return current.device


def setDevice(device):
    """Since CUDA 12 this makes a context."""
    current.device = device
    model.contexts.add(device)


def getDeviceCount():
    return model.DEVICES


def getDeviceProperties(device):
    return {"name": b"Emulated GPU", "totalGlobalMem": model.CAPACITY}


def memsetAsync(ptr, value, size, stream):
    line = model.line_of(stream)
    with model.lock:
        line.enqueue("memset")
        model.touch(ptr, size, True, line)
        ctypes.memset(ptr - TAG, value, size)


def memcpyAsync(dst, src, size, kind, stream):
    line = model.line_of(stream)
    what, copy = {1: ("upload", model.copy_to_device), 2: ("download", model.copy_to_host)}[kind]
    with model.lock:
        line.enqueue(what)
        copy(dst, src, size, line)


def memcpyPeerAsync(dst, dstDevice, src, srcDevice, size, stream):
    line = model.line_of(stream)
    with model.lock:
        line.enqueue("peer copy")
        model.touch(src, size, False, line, srcDevice)
        model.touch(dst, size, True, line, dstDevice)
        ctypes.memmove(dst - TAG, src - TAG, size)


def pointerGetAttributes(ptr):
    found = model.find(ptr)
    if found is None:
        return SimpleNamespace(type=0, device=-2)
    if found.device is None:
        return SimpleNamespace(type=1, device=0)
    return SimpleNamespace(type=3 if found.managed else 2, device=found.device)


def _named(*members):
    return {member.__name__: member for member in members}


CUDA = {
    **_named(Device, Event, Memory, MemoryPointer, MemoryPool, PinnedMemory, PinnedMemoryPool),
    **_named(Stream, UnownedMemory, get_current_stream, using_allocator),
    "runtime": SimpleNamespace(
        **_named(CUDARuntimeError, getDevice, getDeviceCount, getDeviceProperties, setDevice),
        **_named(memcpyAsync, memcpyPeerAsync, memsetAsync, pointerGetAttributes),
        hostAllocPortable=1,
        memcpyHostToDevice=1,
        memcpyDeviceToHost=2,
        memoryTypeUnregistered=0,
        memoryTypeHost=1,
    ),
}

# Of `cuda.bindings.driver`, whose results follow a status.
DRIVER = SimpleNamespace(
    cuInit=lambda Flags: (0,),
    cuDeviceGet=lambda ordinal: (0, ordinal),
    cuDevicePrimaryCtxGetState=lambda dev: (0, 0, int(dev in model.contexts)),
)
