"""Files as copy-on-write memory.

Before Python 3.13 its `mmap` keeps a descriptor open for each map, so a program that held
tensors from a thousand files would run out of them. Hence the C library's.
"""

import ctypes
import errno
import mmap
import os
import stat
import sys
import weakref
from ctypes import c_char, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

# Without this, Linux refuses a private map of a file larger than memory.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_MAP_FAILED = c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = c_void_p
_libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
_libc.munmap.argtypes = (c_void_p, c_size_t)
_libc.madvise.argtypes = (c_void_p, c_size_t, c_int)


def map_file(path: Path) -> memoryview:
    """The file's bytes, which stay mapped for as long as anything views them."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not stat.S_ISREG(mode):
        raise ValueError("it is a pipe or a device, which cannot be mapped; save it to a file")
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:
            raise ValueError("the file is empty")
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _NO_RESERVE
        address = _libc.mmap(None, size, access, flags, file.fileno(), 0)
        if address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    memory = (c_char * size).from_address(address)
    # At exit, other handlers and threads may still be reading.
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return memoryview(memory).cast("B")


def drop_pages(mapping: memoryview) -> None:
    """Gives back the whole pages of a map, or of a part, that was only read. It stays readable."""
    if len(mapping) >= mmap.PAGESIZE:
        start = ctypes.addressof(c_char.from_buffer(mapping))
        first, end = start + -start % mmap.PAGESIZE, start + len(mapping)
        _libc.madvise(first, end - end % mmap.PAGESIZE - first, mmap.MADV_DONTNEED)
