"""Builds each .pyx as an extension, and each kernel once per instruction set.

A .pyx that begins with `# kernels: FOLDER` is linked with the kernels in `_csrc/kernels/FOLDER/`.
`_csrc/runtime/` holds state, so it is linked into one extension only. TENSORCORE_BUILD_ISAS, as in
"generic,avx2", names the sets to compile in place of all that the compiler can.
"""

import os
import platform
import re
import runpy
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

PACKAGE = Path("tensorcore")
CSRC = PACKAGE / "_csrc"
RUNTIME = PACKAGE / "_backend/cpu/runtime.pyx"
BYTES_PER_JOB = 768 << 20


class InstructionSet(NamedTuple):
    """An extension has its base's vector layer, and compiles only the kernels that gain by it."""

    vector_bytes: int
    # All that `flags` let the compiler use. The set runs only where runtime/features.h finds each.
    features: str = ""
    flags: str = ""
    # One of its newest instructions, since an assembler may be older than its compiler.
    instruction: str = "nop"
    base: str | None = None
    kernels: Sequence[str] = ("*",)
    gcc_flags: str = ""


def x86(vector_bytes: int, features: str, flags: str, *rest: Sequence[str]) -> InstructionSet:
    """A flag for each feature. An -march would turn on others, which AMD or a hypervisor lacks."""
    enabled = " ".join(f"-m{feature}" for feature in features.split())
    return InstructionSet(vector_bytes, features, f"{enabled} {flags}", *rest)


AVX2 = "sse3 ssse3 sse4.1 sse4.2 popcnt xsave avx avx2 fma f16c bmi2"
AVX512 = f"{AVX2} bmi lzcnt movbe avx512f avx512cd avx512bw avx512dq avx512vl"
AVX512_TUNING = "-mtune=skylake-avx512 -mprefer-vector-width=512"
BYTE_DOT_KERNELS = ["gemm/panels.cpp", "gemv/byte_dots.cpp", "quantized/*.cpp", "few_rows/*.cpp"]
GENERIC = {"generic": InstructionSet(16)}
X86_SETS = GENERIC | {
    "avx2": x86(32, AVX2, "", "vpermq $0, %ymm0, %ymm0"),
    "avx2_vnni": x86(
        32,
        f"{AVX2} avxvnni",
        "-DTC_VNNI",
        "{vex} vpdpbusd %ymm0, %ymm0, %ymm0",
        "avx2",
        BYTE_DOT_KERNELS,
    ),
    "avx512": x86(64, AVX512, AVX512_TUNING, "vpaddb %zmm0, %zmm0, %zmm0"),
    "avx512_vnni": x86(
        64,
        f"{AVX512} avx512vnni",
        f"{AVX512_TUNING} -DTC_VNNI",
        "vpdpbusd %zmm0, %zmm0, %zmm0",
        "avx512",
        BYTE_DOT_KERNELS,
    ),
    "avx512_bf16": x86(
        64,
        f"{AVX512} avx512vnni avx512bf16",
        f"{AVX512_TUNING} -DTC_VNNI -DTC_BF16",
        "vdpbf16ps %zmm0, %zmm0, %zmm0",
        "avx512",
        ["gemm/panels.cpp"],
    ),
}
ARM_SETS = GENERIC | {
    "neon": InstructionSet(
        16,
        "crc32 atomics qrdmx dotprod",
        "-march=armv8.2-a+dotprod",
        "sdot v0.4s, v0.16b, v0.16b",
        # GCC's first scheduling pass hoists so many loads that a panel's sums spill.
        gcc_flags="-fno-schedule-insns",
    ),
}
# By platform.machine(). macOS and the BSDs have their own names.
SETS_BY_MACHINE = {"x86_64": X86_SETS, "amd64": X86_SETS, "aarch64": ARM_SETS, "arm64": ARM_SETS}

FLAGS = ["-std=c++17", "-g0", "-ffp-contract=off", "-fvisibility=hidden"]
MODULE_FLAGS = [*FLAGS, "-O2"]
KERNEL_FLAGS = [
    *FLAGS,
    "-O3",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
    # Both compilers warn of how a struct of vectors is passed, in calls that are always inlined.
    "-Wno-psabi",
]
# GCC 12 reports the undefined vectors inside its own intrinsics.
GCC_FLAGS = ["-Wno-uninitialized"]
# Clang suspects `&` between masks, which are bools when a template is given scalars.
CLANG_FLAGS = ["-Wno-bitwise-conditional-parentheses", "-Wno-bitwise-instead-of-logical"]


def job_count() -> int:
    resources = runpy.run_path(str(PACKAGE / "_core/resources.py"))
    return max(1, min(resources["usable_cores"](), resources["usable_memory"]() // BYTES_PER_JOB))


def is_clang(compiler: Sequence[str]) -> bool:
    return b"__clang__" in subprocess.check_output([*compiler, "-dM", "-E", "-xc++", os.devnull])


def compiler_error(compiler: Sequence[str], isa: InstructionSet) -> str | None:
    """Why the compiler or its assembler cannot build a set, if it cannot."""
    with TemporaryDirectory() as folder:
        source = Path(folder, "probe.cpp")
        source.write_text(f'void probe() {{ asm("{isa.instruction}"); }}\n')
        command = [*compiler, *isa.flags.split(), "-c", str(source), "-o", f"{folder}/probe.o"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.stderr.strip() if done.returncode else None


def chosen_sets(compiler: Sequence[str]) -> dict[str, InstructionSet]:
    known = SETS_BY_MACHINE[platform.machine()]
    names = os.environ.get("TENSORCORE_BUILD_ISAS", "").replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise SystemExit(
            f"TENSORCORE_BUILD_ISAS names {unknown[0]!r}; the sets here are {', '.join(known)}"
        )
    wanted = {*names, *(known[name].base for name in names)}
    chosen = {}
    for name, isa in known.items():
        if (names and name not in wanted) or (isa.base and isa.base not in chosen):
            continue
        error = compiler_error(compiler, isa)
        if error is None:
            chosen[name] = isa
        elif names or name in GENERIC:
            raise SystemExit(f"the compiler cannot build the {name} kernels:\n{error}")
        else:
            note = f"note: leaving out the {name} kernels, which the compiler or assembler lacks"
            print(f"{note}:\n{error}", file=sys.stderr)
    return chosen


def kernel_flags(name: str, isa: InstructionSet, clang: bool) -> list[str]:
    return [
        f"-DTC_ISA={name}",
        f"-DTC_ISA_HEADER=<simd/{isa.base or name}.h>",
        f"-DTC_VECTOR_BYTES={isa.vector_bytes}",
        *KERNEL_FLAGS,
        *(CLANG_FLAGS if clang else [*GCC_FLAGS, *isa.gcc_flags.split()]),
        *isa.flags.split(),
    ]


def linked_folder(module: str) -> str | None:
    """The folder of kernels that a module names in its first line."""
    source = Path(*module.split(".")).with_suffix(".pyx")
    match = re.match(r"# kernels: (\S+)", source.read_text("utf-8"))
    return match and match[1]


def kernel_sources(isa: InstructionSet, folder: str | None = "**") -> list[Path]:
    sources = sorted(CSRC.glob(f"kernels/{folder}/*.cpp")) if folder else []
    return [source for source in sources if any(map(source.match, isa.kernels))]


def built_sets_macro(sets: dict[str, InstructionSet]) -> str:
    """Tells `_backend/cpu/runtime.pyx` which sets there are, and what each needs."""
    text = ";".join(f"{name}:{isa.features}" for name, isa in sets.items())
    return f'-DTC_BUILT_SETS="{text}"'


def extension(source: Path) -> Extension:
    runtime = sorted(CSRC.glob("runtime/*.cpp")) if source == RUNTIME else []
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *runtime)],
        language="c++",
        include_dirs=[str(CSRC)],
        extra_link_args=["-pthread"],
    )


def prerequisites(object_path: str) -> list[str]:
    """What -MMD found that an object was compiled from. A missing file counts as a changed one."""
    rule = Path(object_path).with_suffix(".d")
    if not rule.exists():
        return [str(rule)]
    paths = rule.read_text().replace("\\\n", " ").split()[1:]
    return [path for path in paths if not os.path.isabs(path)]


class BuildWithKernels(build_ext):
    def build_extensions(self) -> None:
        compiler = self.compiler.compiler_so_cxx
        sets, clang = chosen_sets(compiler), is_clang(compiler)
        flags = {name: [*kernel_flags(name, isa, clang), "-MMD"] for name, isa in sets.items()}
        records = {name: self.record(name, [*compiler, *flags[name]]) for name in sets}
        self.parallel = job_count()
        with ThreadPoolExecutor(self.parallel) as pool:
            objects = {
                module.name: [
                    pool.submit(self.compile_kernel, source, name, flags[name], records[name])
                    for name, isa in sets.items()
                    for source in kernel_sources(isa, linked_folder(module.name))
                ]
                for module in self.extensions
            }
        for module in self.extensions:
            module.extra_objects = [job.result() for job in objects[module.name]]
            module.extra_compile_args = [*MODULE_FLAGS, *(CLANG_FLAGS if clang else []), "-MMD"]
            if module.name == "tensorcore._backend.cpu.runtime":
                module.extra_compile_args.append(built_sets_macro(sets))
            command = [*compiler, *module.extra_compile_args, *module.extra_objects]
            module.depends = [self.record(module.name, command), *module.extra_objects]
            for path in self.compiler.object_filenames(module.sources, output_dir=self.build_temp):
                module.depends += prerequisites(path)
        super().build_extensions()

    def record(self, name: str, command: Sequence[str]) -> str:
        """A file that changes when a command does, so that what it made is made anew."""
        record, text = Path(self.build_temp, "commands", name), shlex.join(command)
        if not record.exists() or record.read_text() != text:
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(text)
        return str(record)

    def compile_kernel(self, source: Path, isa: str, flags: list[str], record: str) -> str:
        folder = os.path.join(self.build_temp, isa)
        (path,) = self.compiler.object_filenames([str(source)], output_dir=folder)
        if self.force or newer_group([record, *prerequisites(path)], path, missing="newer"):
            self.compiler.compile(
                [str(source)], output_dir=folder, include_dirs=[str(CSRC)], extra_postargs=flags
            )
        return path


def main() -> None:
    if sys.platform == "win32":
        raise SystemExit(
            "tensorcore needs GCC or Clang, on Linux or macOS: MSVC is not supported. "
            "On Windows, install it in WSL."
        )
    if platform.machine() not in SETS_BY_MACHINE:
        raise SystemExit(f"tensorcore builds for x86-64 and AArch64, not {platform.machine()}")
    if sys.platform == "darwin":
        # A universal Python would compile each set's kernels for both of its architectures.
        os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
            build_dir="build/cython",
            nthreads=job_count(),
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "cdivision": True,
                "freethreading_compatible": True,
            },
        ),
        cmdclass={"build_ext": BuildWithKernels},
    )


if __name__ == "__main__":
    main()
