"""Compiles the CUDA kernels' text for the host, and runs it on the machine in host/.

A kernel's constants are supplied at each launch, so that one compilation serves every format.
"""

import ctypes
import itertools
import os
import re
import struct
import subprocess
import tempfile
from functools import cache
from hashlib import sha256
from pathlib import Path

from tensorcore._backend.cuda.runtime import compiler
from tensorcore._backend.cuda.runtime.launch import signature_of
from tensorcore._backend.cuda.runtime.records import expression, source_text

HOST = Path(__file__).parent / "host"
BUILD = Path(__file__).parents[2] / "build" / "host_kernels"

COMMON = ["g++", "-std=c++17", "-fPIC", "-pipe", "-DTC_ISA=cuda", "-Wno-narrowing", "-fwrapv"]
COMMON += ["-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-exceptions"]
COMMON += ["-fno-threadsafe-statics", "-fno-gnu-unique"]
# -Og keeps each access as wide as it is written, and -fno-inline leaves TC_COMMON to the machine.
CHECKED = ["-Og", "-fno-inline", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]

# Tests set these: whether constants are compiled in, as on a GPU; and whether threads run in
# reverse, which by default changes from launch to launch.
baked = False
orders = itertools.cycle([False, True, True])


class KernelFault(AssertionError):
    pass


def include_folders():
    return [HOST, compiler.KERNELS, compiler.CSRC]


@cache
def included_text(text, folders):
    """The text with that of every header that it reaches."""
    names = re.findall(r'^#\s*(?:include|define HEADER) ["<](\S+)[">]', text, re.MULTILINE)
    found = [next((f / name for f in folders if (f / name).exists()), None) for name in names]
    texts = [text] + [included_text(path.read_text(), folders) for path in found if path]
    return sha256("".join(texts).encode()).hexdigest()


def build_library(*units):
    """Each unit is C++ text and its flags. Other processes may be building the same one."""
    folders = tuple(include_folders())
    key = repr([(included_text(text, folders), COMMON, flags) for text, flags in units])
    path = BUILD / f"{sha256(key.encode()).hexdigest()[:24]}.so"
    if path.exists():
        return path
    BUILD.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        objects = [f"{scratch}/{number}.o" for number in range(len(units))]
        for (text, flags), output in zip(units, objects, strict=True):
            includes = [f"-I{folder}" for folder in folders]
            command = [*COMMON, *flags, *includes, "-c", "-xc++", "-", "-o", output]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            assert done.returncode == 0, done.stderr[:6000]
        link = ["gcc", "-shared", "-nostartfiles", "-Wl,-Bsymbolic", *objects, "-lm"]
        subprocess.run([*link, "-o", f"{scratch}/a.so"], check=True)
        os.replace(f"{scratch}/a.so", path)
    return path


@cache
def machine():
    flags = {"common_access.cpp": CHECKED}
    units = [(p.read_text(), flags.get(p.name, ["-O2"])) for p in sorted(HOST.glob("*.cpp"))]
    # PyDLL keeps the GIL, and so launches take turns.
    library = ctypes.PyDLL(build_library(*units), ctypes.RTLD_GLOBAL)
    library.run_grid.restype = ctypes.c_char_p
    return library


ENTRY = """
namespace tc::cuda {{
extern "C" char __ehdr_start, __bss_start, _end;
#define EXPORT extern "C" __attribute__((no_sanitize_thread))
EXPORT void entry(void** arguments) {{ call_kernel({name}, arguments); }}
EXPORT const int* sizes() {{ return parameter_sizes({name}); }}
EXPORT void bounds(char** to) {{ to[0] = &__ehdr_start, to[1] = &__bss_start, to[2] = &_end; }}
EXPORT void configure(const Slot* slots) {{
{setters}
}}
}}
asm(".hidden __bss_start, _end");
"""


def host_text(kernel):
    """The text to compile, and the words that the launch must supply."""
    words, setters = [], []

    def spell(number):
        words.append(struct.pack("d", number) if isinstance(number, float) else word_of(number))
        slot = f"slots[{len(words) - 1}]"
        return f"{slot}.real()" if isinstance(number, float) else f"{slot}.as<i64>()"

    def define(value):
        text = expression(value, spell)
        if type(value) in (bool, int) and abs(value) < 2**31:
            text = f"{type(value).__name__}({text})"
        number = len(setters)
        setters.append(
            f'__attribute__((section(".data"))) static decltype({text}) constant{number};\n'
            f"constants[{number}] = &(constant{number} = {text});"
        )
        return f"*static_cast<const decltype({text})*>(constants[{number}])"

    text = source_text(kernel) if baked else source_text(kernel, define)
    return text + ENTRY.format(name=kernel.name, setters="\n".join(setters)), b"".join(words)


def word_of(integer):
    return (integer % 2**64).to_bytes(8, "little")


@cache
def library_for(text, folders):
    machine()
    library = ctypes.PyDLL(build_library((text, CHECKED)))
    library.sizes.restype = ctypes.POINTER(ctypes.c_int)
    bounds = (ctypes.c_int64 * 3)()
    library.bounds(bounds)
    first, shared, end = bounds
    sizes = list(itertools.takewhile(bool, map(library.sizes().__getitem__, itertools.count())))
    return library, sizes, [first, shared - first, False, shared, end - shared, True]


class HostKernel:
    def __init__(self, kernel):
        self.kernel = kernel
        text, self.words = host_text(kernel)
        self.library, self.sizes, self.own_regions = library_for(text, tuple(include_folders()))

    def run(self, blocks, threads, arguments, resolve):
        """`resolve(address, written)` gives the host's address, and its allocation's extent."""
        values = [bytearray(argument.tobytes()) for argument in arguments]
        assert list(map(len, values)) == self.sizes, "the arguments differ from the declaration"
        arrays = {}
        for value, parameter in zip(values, signature_of(self.kernel.name).parameters, strict=True):
            for offset, written in parameter.addresses:
                (address,) = struct.unpack_from("Q", value, offset)
                if address:
                    address, *extent = resolve(address, written)
                    struct.pack_into("Q", value, offset, address)
                    arrays[tuple(extent)] = arrays.get(tuple(extent)) or written
        regions = self.own_regions + [n for extent, mode in arrays.items() for n in (*extent, mode)]
        pointers = [ctypes.addressof(ctypes.c_char.from_buffer(value)) for value in values]
        fault = machine().run_grid(
            self.library.configure,
            self.words,
            self.library.entry,
            struct.pack(f"{len(pointers)}Q", *pointers),
            struct.pack("3I", *(*blocks, 1, 1)[:3]),
            threads,
            struct.pack(f"{len(regions)}q", *regions),
            len(regions) // 3,
            next(orders),
        )
        if fault:
            raise KernelFault(f"{fault.decode()}, of {self.kernel}")


KERNELS_BY_PATH = {}


def stand_in_path(kernel, architecture):
    """Replaces `compiler.cubin_path`."""
    path = f"{kernel.name}-{architecture}-{len(KERNELS_BY_PATH)}-{id(kernel)}.cubin"
    KERNELS_BY_PATH[path] = kernel
    return path


def load_kernel(path):
    return HostKernel(KERNELS_BY_PATH[path])
