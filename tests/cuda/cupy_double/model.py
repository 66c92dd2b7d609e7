"""Memory and time on pretend GPUs. Each stream, and the host, has a vector clock."""

import bisect
import ctypes
import threading
from collections import deque

import numpy

DEVICES = 2
CAPACITY = 6 << 30
# No processor accepts such an address, so the host crashes if it reads device memory.
TAG = 0xA0 << 48
POISON = 0xA5

lock = threading.RLock()
log = deque(maxlen=1000)  # of (what, stream)
late_violations = []  # found in a finalizer, and raised by the next call


class Violation(AssertionError):
    """Something that may go wrong on a real GPU."""


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.devices = []
        # As in CuPy, `with` pushes a stream and makes it current, and `use()` only does the latter.
        self.streams = [[] for _ in range(DEVICES)]
        self.stream = [None] * DEVICES


current = _Current()
host_clock = {}
contexts = set()  # the GPUs that have been started. CUDA starts the current one when it needs any
pinned_sizes = {}  # by address


def merge(clock, other):
    for line, time in other.items():
        clock[line] = max(clock.get(line, 0), time)


class Line:
    """A stream. None waits for another unasked, not even the legacy one."""

    def __init__(self, device, handle):
        self.device, self.handle = device, handle
        self.clock = {self: 0}
        self.on_completion = deque()  # of (time, function)

    def __repr__(self):
        return f"stream {self.handle} of cuda:{self.device}"

    def enqueue(self, what, takes_time=True):
        with lock:
            raise_late_violations()
            contexts.add(current.device)
            if self.device != current.device:
                raise Violation(f"{what} on {self} while cuda:{current.device} is current")
            self.clock[self] += takes_time
            log.append((what, self))

    def follows(self, line, time):
        return max(self.clock.get(line, 0), host_clock.get(line, 0)) >= time


legacy_lines = [Line(device, 1) for device in range(DEVICES)]
lines = {}


def line_of(handle):
    if handle in (0, 1):
        return legacy_lines[current.device]
    if handle not in lines:
        raise Violation(f"stream {handle} does not exist")
    return lines[handle]


def current_stream():
    stream = current.stream[current.device]
    return line_of(1 if stream is None else stream.ptr)


def raise_late_violations():
    if late_violations:
        found = "; ".join(late_violations)
        late_violations.clear()
        raise Violation(found)


def host_waits(clock):
    with lock:
        merge(host_clock, clock)
        for line in list(clock):
            while line.on_completion and line.on_completion[0][0] <= host_clock[line]:
                line.on_completion.popleft()[1]()
        raise_late_violations()


def host_waits_for_device(device):
    with lock:
        for line in (*legacy_lines, *lines.values()):
            if line.device == device:
                host_waits(line.clock)


def has_passed(clock):
    return all(host_clock.get(line, 0) >= time for line, time in clock.items())


starts = []
allocations = {}
freed = deque()  # finalizers may run in the middle of a search, so they only append here
used_bytes = [0] * DEVICES


class Allocation:
    """`device` is None for pinned memory, whose address is the host's own."""

    def __init__(self, nbytes, device, managed=False):
        self.nbytes, self.device, self.managed = nbytes, device, managed
        backing = numpy.empty(nbytes + 512, numpy.uint8)
        first = -backing.ctypes.data % 256
        self.bytes = backing[first : first + nbytes]
        backing[: 1 << 24] = backing[-1024:] = POISON
        self.host = backing.ctypes.data + first
        self.address = self.host if device is None else self.host + TAG
        self.reads, self.writes, self.live = {}, {}, True
        with lock:
            while freed:
                address = freed.popleft().address
                del starts[bisect.bisect_left(starts, address)], allocations[address]
            bisect.insort(starts, self.address)
            allocations[self.address] = self
            if device is not None:
                used_bytes[device] += nbytes

    def access(self, line, written):
        with lock:
            for earlier, kind in ((self.writes, "write"), (self.reads if written else {}, "read")):
                for other, time in earlier.items():
                    if not line.follows(other, time):
                        now = "write" if written else "read"
                        raise Violation(f"a {now} on {line} may overtake a {kind} on {other}")
            (self.writes if written else self.reads)[line] = line.clock[line]

    def release(self, next_user):
        """`next_user` is the stream that a pool may give it to at once; None for anyone."""
        for line, time in (*self.reads.items(), *self.writes.items()):
            if not (next_user.follows(line, time) if next_user else has_passed({line: time})):
                late_violations.append(f"{self.nbytes} bytes were freed while {line} may use them")
        self.live = False
        if self.device is not None:
            used_bytes[self.device] -= self.nbytes
        freed.append(self)


def find(address):
    with lock:
        position = bisect.bisect_right(starts, address)
        found = allocations[starts[position - 1]] if position else None
    return found if found and found.live and address <= found.address + found.nbytes else None


def touch(address, nbytes, written, line, device=None):
    """Checks and records an access to device memory."""
    found = find(address)
    if found is None or found.device is None:
        raise Violation(f"{address:#x} is not live device memory")
    if found.device != (line.device if device is None else device):
        raise Violation(f"{line} reaches into memory of cuda:{found.device}")
    if address + nbytes > found.address + found.nbytes:
        raise Violation(f"{nbytes} bytes at {address:#x} overrun their allocation")
    found.access(line, written)
    return found


def resolve(address, written, stream=None):
    """The host's address for a device's, and the host start and size of its allocation.

    The access is one more piece of work on the stream with that handle, or else the current one.
    """
    with lock:
        line = current_stream() if stream is None else line_of(stream)
        line.clock[line] += 1
        found = touch(address, 0, written, line)
    return address - TAG, found.host, found.nbytes


def copy_to_device(to, origin, nbytes, line):
    touch(to, nbytes, True, line)
    ctypes.memmove(to - TAG, origin, nbytes)
    sent, pinned = ctypes.string_at(origin, nbytes), find(origin)
    if pinned:
        pinned.access(line, False)

    def check(_keep=pinned):
        if ctypes.string_at(origin, nbytes) != sent:
            raise Violation("the host changed memory that a copy may still be reading")

    line.on_completion.append((line.clock[line], check))


def copy_to_host(to, origin, nbytes, line):
    touch(origin, nbytes, False, line)
    sent = ctypes.string_at(origin - TAG, nbytes)
    ctypes.memset(to, POISON, nbytes)
    line.on_completion.append((line.clock[line], lambda: ctypes.memmove(to, sent, nbytes)))
