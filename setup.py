"""Builds each .pyx as an extension, and each kernel once per instruction set.

The kernels in `_csrc/kernels/NAME/` are linked into `_cpu/NAME.pyx`. `_csrc/runtime/` holds state,
so it is linked into one extension only. TENSORCORE_BUILD_ISAS, as in "generic,avx2", names the sets
to compile in place of all.
"""

import os
import platform
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("tensorcore")
CSRC = PACKAGE / "_csrc"
HEADERS = [str(path) for path in sorted(CSRC.rglob("*.h"))]
JOBS = os.cpu_count() or 1


class InstructionSet(NamedTuple):
    """An extension has its base's vector layer, and compiles only the kernels that gain by it."""

    vector_bytes: int
    flags: str
    base: str | None = None
    kernels: Sequence[str] = ("*",)


AVX2 = "-mavx2 -mfma -mf16c -mbmi2 -mpopcnt"
AVX512 = "-march=skylake-avx512 -mprefer-vector-width=512"
AVX512_VNNI = f"{AVX512} -mavx512vnni -DTC_VNNI"
BYTE_DOT_KERNELS = ["blocked/panels.cpp", "thin/byte_dots.cpp"]
SETS_BY_MACHINE = {
    "x86_64": {
        "avx2": InstructionSet(32, AVX2),
        "avx2_vnni": InstructionSet(32, f"{AVX2} -mavxvnni -DTC_VNNI", "avx2", BYTE_DOT_KERNELS),
        "avx512": InstructionSet(64, AVX512),
        "avx512_vnni": InstructionSet(64, AVX512_VNNI, "avx512", BYTE_DOT_KERNELS),
        "avx512_bf16": InstructionSet(
            64, f"{AVX512_VNNI} -mavx512bf16 -DTC_BF16", "avx512", ["blocked/panels.cpp"]
        ),
    },
    # GCC's first scheduling pass hoists so many loads that a panel's sums spill.
    "aarch64": {"neon": InstructionSet(16, "-march=armv8.2-a+dotprod -fno-schedule-insns")},
}
INSTRUCTION_SETS = {"generic": InstructionSet(16, "")} | SETS_BY_MACHINE.get(platform.machine(), {})

FLAGS = ["-std=c++17", "-g0", "-ffp-contract=off", "-fvisibility=hidden"]
KERNEL_FLAGS = [
    *FLAGS,
    "-O3",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
    # GCC 12 reports the undefined vectors inside its own intrinsics.
    "-Wno-uninitialized",
    # Clang suspects `&` between masks, which are bools when a template is given scalars.
    "-Wno-bitwise-conditional-parentheses",
    "-Wno-bitwise-instead-of-logical",
    # It also warns of how a struct of vectors is passed, in calls that are always inlined.
    "-Wno-psabi",
]


def chosen_sets() -> list[str]:
    names = os.environ.get("TENSORCORE_BUILD_ISAS", "").replace(",", " ").split()
    if unknown := [name for name in names if name not in INSTRUCTION_SETS]:
        known = ", ".join(INSTRUCTION_SETS)
        raise SystemExit(f"TENSORCORE_BUILD_ISAS names {unknown[0]!r}; the sets here are {known}")
    wanted = {*names, *(INSTRUCTION_SETS[name].base for name in names)}
    return [name for name in INSTRUCTION_SETS if name in wanted or not names]


def kernel_flags(name: str, isa: InstructionSet) -> list[str]:
    return [
        f"-DTC_ISA={name}",
        f"-DTC_ISA_HEADER=<simd/{isa.base or name}.h>",
        f"-DTC_VECTOR_BYTES={isa.vector_bytes}",
        *KERNEL_FLAGS,
        *isa.flags.split(),
    ]


def kernel_sources(source: Path) -> list[Path]:
    if source.parent.name != "_cpu":
        return []
    return sorted((CSRC / "kernels" / source.stem).glob("*.cpp"))


def extension(source: Path) -> Extension:
    runtime = sorted(CSRC.glob("runtime/*.cpp")) if source == PACKAGE / "_cpu/runtime.pyx" else []
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *runtime)],
        language="c++",
        include_dirs=[str(CSRC)],
        depends=[str(path) for path in kernel_sources(source)],
        extra_compile_args=[*FLAGS, "-O2"],
        extra_link_args=["-pthread"],
    )


class BuildWithKernels(build_ext):
    def build_extensions(self) -> None:
        sets = chosen_sets()
        record = self.record_sets(sets)
        jobs = []
        for module in self.extensions:
            kernels = kernel_sources(Path(*module.name.split(".")))
            if kernels or len(module.sources) > 1:
                module.depends += [*HEADERS, record]
            if len(module.sources) > 1:
                module.define_macros.append(("TC_BUILT_SETS", f'"{" ".join(sets)}"'))
            jobs += [
                (module, source, isa)
                for source in kernels
                for isa in sets
                if any(map(source.match, INSTRUCTION_SETS[isa].kernels))
            ]
        with ThreadPoolExecutor(JOBS) as pool:
            objects = pool.map(lambda job: self.compile_kernel(*job[1:]), jobs)
            for (module, _, _), path in zip(jobs, objects, strict=True):
                module.extra_objects.append(path)
        self.parallel = JOBS
        super().build_extensions()

    def record_sets(self, sets: list[str]) -> str:
        """A file that changes when the choice of sets does, so that the modules are linked anew."""
        record, text = Path(self.build_temp, "instruction_sets"), " ".join(sets)
        if not record.exists() or record.read_text() != text:
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(text)
        return str(record)

    def compile_kernel(self, source: Path, isa: str) -> str:
        folder = os.path.join(self.build_temp, isa)
        (path,) = self.compiler.object_filenames([str(source)], output_dir=folder)
        changed = max(map(os.path.getmtime, [source, __file__, *HEADERS]))
        if self.force or not os.path.exists(path) or os.path.getmtime(path) < changed:
            self.compiler.compile(
                [str(source)],
                output_dir=folder,
                include_dirs=[str(CSRC)],
                extra_postargs=kernel_flags(isa, INSTRUCTION_SETS[isa]),
            )
        return path


def main() -> None:
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
            build_dir="build/cython",
            nthreads=JOBS,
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
