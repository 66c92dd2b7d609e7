"""Repeats a call's launches with no Python: they are planned once for each layout.

A planner sees its settings, the cast mode's two rules, and stand-ins that have only the arrays'
formats, shapes, strides and alignment. All of those are in the key, so no recording goes stale.
An array may be None.
"""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cuda.runtime.context cimport Context, Using
from tensorcore._backend.cuda.runtime.streams cimport Block
from tensorcore._core.array cimport MAX_AXES, Array, alias, borrow_storage, count, first_byte
from tensorcore._dtypes.format cimport kRaise

from tensorcore._core.deferred import Deferred
from tensorcore._core.policy.resolve import allocates_directly

cdef object memory = Deferred("tensorcore._backend.cuda.runtime.memory")
cdef object recording = Deferred("tensorcore._backend.cuda.runtime.recording")

cdef enum:
    MOST_ARRAYS = 9
    MOST_SLOTS = 64  # arrays and buffers
    MOST_NUMBERS = 2  # their slots follow those
    MOST_BLANKS = 16  # in one launch
    MOST_RECORDINGS = 1024  # on one GPU
    ALIGNMENT = 16  # bytes: the most that any plan asks of an address

# `Blank` in recording.py.
cdef enum:
    ADDED
    VALUE
    RANDOM_BITS

cdef uint64_t ZERO = 0  # the value of each stand-in on the host


cdef class Variation:
    """What may differ between the runs of one recording, beside addresses.

    The planner gets a `Variable` for each of the int64 `numbers`, before its arrays. From
    `first_array` on, it sees each array's first axis as `length` long, whatever its true length.
    """

    def __init__(self, tuple numbers not None, int first_array, int64_t length):
        if len(numbers) > MOST_NUMBERS:
            raise ValueError(f"a recording has at most {<int>MOST_NUMBERS} variables")
        self.numbers, self.first_array, self.length = numbers, first_array, length


cdef Variation NO_VARIATION = Variation((), MOST_ARRAYS, 0)


cdef struct Blank:
    int argument, kind, slot
    uint64_t recorded  # the argument's first word


@cython.final
@cython.internal
cdef class Arguments:
    """A launch's own copy of its arguments, and where each blank lies in them."""

    cdef tuple values
    cdef uint64_t* words[MOST_BLANKS]


cdef uint64_t* words_of(object record) except NULL:
    """Valid as long as the NumPy array lives."""
    cdef Py_buffer view
    PyObject_GetBuffer(record, &view, PyBUF_WRITABLE)
    cdef uint64_t* words = <uint64_t*>view.buf
    PyBuffer_Release(&view)
    return words


@cython.final
@cython.internal
cdef class Launch:
    cdef object function
    cdef tuple grid, block, arguments
    cdef Blank blanks[MOST_BLANKS]
    cdef int blank_count
    # CuPy reads the arguments without the GIL, so threads that launch at once each take a copy.
    cdef list spare

    def __init__(self, function, tuple grid, threads, tuple arguments, list blanks):
        if len(blanks) > MOST_BLANKS:
            raise ValueError(f"a recorded launch has at most {<int>MOST_BLANKS} blanks")
        self.function, self.grid, self.block, self.arguments = function, grid, (threads,), arguments
        self.blank_count, self.spare = len(blanks), []
        for i, (argument, kind, slot) in enumerate(blanks):
            recorded = int.from_bytes(arguments[argument].tobytes()[:8], "little")
            self.blanks[i] = Blank(argument, kind, slot, recorded)

    cdef Arguments take_arguments(self):
        try:
            return self.spare.pop()
        except IndexError:
            pass
        cdef Arguments own = Arguments()
        cdef list values = list(self.arguments)
        for i in range(self.blank_count):
            values[self.blanks[i].argument] = record = values[self.blanks[i].argument].copy()
            own.words[i] = words_of(record)
        own.values = tuple(values)
        return own

    cdef int run(self, const uint64_t* slots, const CastMode* mode) except -1:
        cdef Arguments own = self.take_arguments()
        cdef const Blank* blank
        cdef uint64_t* words
        for i in range(self.blank_count):
            blank, words = &self.blanks[i], own.words[i]
            if blank.kind == ADDED:
                words[0] = blank.recorded + slots[blank.slot]
            elif blank.kind == VALUE:
                words[1] = slots[blank.slot]  # a View's offset
            else:
                words[0], words[1] = mode.random_bits.key, mode.random_bits.first
                words[2] = mode.random_bits.domain
        self.function(self.grid, self.block, own.values)
        self.spare.append(own)
        return 0


cdef int call_step(object call, const uint64_t* slots, list blocks) except -1:
    step, places = call
    cdef list addresses = [], used = []
    cdef uint64_t offset
    cdef int slot
    for slot, offset in places:
        addresses.append(slots[slot] + offset)
        used.append(blocks[slot])
    step(addresses, used)
    return 0


@cython.final
@cython.internal
cdef class Recording:
    cdef list launches, buffers, reads, writes
    cdef list stand_ins  # they keep alive the dtypes whose addresses are in the key


cdef bint can_replay(list arrays, object device, const CastMode* mode) except -1:
    """Not where the host waits for an answer, nor for an empty array, which has no address."""
    cdef Array array
    if mode.overflow == kRaise or len(arrays) > MOST_ARRAYS:
        return False
    for array in arrays:
        if array is None:
            continue
        if count(&array.dims) == 0:
            return False
        if array.storage.device is not device and (count(&array.dims) > 1 or array.offset & 7):
            return False
    return True


cdef bytes layouts_of(list arrays, object device, const CastMode* mode, Variation variation):
    cdef int64_t words[2 + MOST_ARRAYS * (3 + 2 * MAX_AXES)]
    cdef int slot, axis, length = 2
    cdef Array array
    words[0], words[1] = mode.rounding, mode.overflow
    for slot, array in enumerate(arrays):
        if array is None:
            words[length] = 0
            length += 1
            continue
        words[length], words[length + 1] = <int64_t><void*>array.dtype, array.dims.ndim
        words[length + 2] = -1
        if array.storage.device is device:
            words[length + 2] = 8 * (<uint64_t>first_byte(array) % ALIGNMENT) + (array.offset & 7)
        length += 3
        for axis in range(array.dims.ndim):
            words[length], words[length + 1] = array.dims.sizes[axis], array.strides[axis]
            if axis == 0 and slot >= variation.first_array:
                words[length] = variation.length
            length += 2
    return PyBytes_FromStringAndSize(<char*>words, length * sizeof(int64_t))


cdef Array stand_in(Array array, int slot, object device, Variation variation):
    if array is None:
        return None
    cdef Array twin = alias(array)
    if slot >= variation.first_array:
        twin.dims.sizes[0] = variation.length
    cdef void* data = <void*>(<uint64_t>first_byte(array) % ALIGNMENT)
    if array.storage.device is not device:
        data = &ZERO
    twin.storage = borrow_storage(data, sizeof(ZERO), array.storage.device, True, slot)
    twin.offset = array.offset & 7
    return twin


cdef Recording record(
    device, planner, tuple settings, list arrays, const CastMode* mode, Variation variation
):
    cdef Recording made = Recording()
    made.stand_ins = [stand_in(array, slot, device, variation) for slot, array in enumerate(arrays)]
    variables = [recording.Variable(MOST_SLOTS + i) for i in range(len(variation.numbers))]
    recorder = recording.Recorder(len(arrays), <int>mode.rounding, <int>mode.overflow)
    planner(recorder, recorder.cast_mode, *settings, *variables, *made.stand_ins)
    if len(arrays) + len(recorder.buffers) > MOST_SLOTS:
        raise ValueError(f"a recording has at most {<int>MOST_SLOTS} arrays and buffers")
    made.launches = [
        Launch(*each) if isinstance(each, recording.RecordedLaunch) else each
        for each in recorder.launches
    ]
    made.buffers = recorder.buffers
    given = set(range(len(arrays)))
    made.reads = sorted(given & recorder.reads - recorder.writes)
    made.writes = sorted(given & recorder.writes)
    return made


cdef int replay(
    Context place, object planner, tuple settings, list arrays, const CastMode* mode,
    Variation variation=NO_VARIATION,
) except -1:
    """Does as `planner(launcher, cast_mode, *settings, *arrays)` would, if `can_replay`."""
    device = place.device
    key = planner, settings, layouts_of(arrays, device, mode, variation)
    cdef Recording found = place.recordings.get(key)
    if found is None:
        found = record(device, planner, settings, arrays, mode, variation)
        if len(place.recordings) >= MOST_RECORDINGS:
            place.recordings.clear()
        place.recordings[key] = found

    cdef uint64_t slots[MOST_SLOTS + MOST_NUMBERS]
    cdef list blocks = []
    cdef Array array
    for i in range(len(variation.numbers)):
        slots[MOST_SLOTS + i] = <int64_t>variation.numbers[i]
    for array in arrays:
        slots[len(blocks)] = 0
        if array is None:
            blocks.append(None)
            continue
        if array.storage.device is device:
            slots[len(blocks)] = <uint64_t>first_byte(array) // ALIGNMENT * ALIGNMENT
        else:
            memcpy(&slots[len(blocks)], first_byte(array), (array.dtype.bits + 7) // 8)
        blocks.append(array.storage.owner)
    cdef Using using = place.using(
        [blocks[slot] for slot in found.reads], [blocks[slot] for slot in found.writes]
    )
    using.enter()
    try:
        if found.buffers:
            add_buffers(using, found.buffers, slots, blocks)
        for launch in found.launches:
            if type(launch) is Launch:
                (<Launch>launch).run(slots, mode)
            else:
                call_step(launch, slots, blocks)
    finally:
        using.leave()
    return 0


cdef int add_buffers(Using using, list buffers, uint64_t* slots, list blocks) except -1:
    """No other stream ever sees a buffer, so its uses need no fence."""
    device = using.place.device
    cdef bint direct = allocates_directly(device)
    cdef Block block
    for nbytes, shape, dtype in buffers:
        try:
            block = using.place.new_block(using.queue, nbytes, direct)
        except MemoryError:
            raise memory.shortage(nbytes, device, shape, dtype) from None
        slots[len(blocks)] = block.address
        blocks.append(block)
    return 0


def run_recorded(
    Context place not None, planner, tuple settings, list arrays not None,
    Variation variation not None,
):
    """`replay` with the default cast mode, for arrays that are on this GPU and not empty."""
    cdef CastMode mode
    memset(&mode, 0, sizeof(mode))
    if not can_replay(arrays, place.device, &mode):
        raise ValueError("a call on these arrays cannot be recorded")
    replay(place, planner, settings, arrays, &mode, variation)
