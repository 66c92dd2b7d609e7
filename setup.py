"""Builds each .pyx as an extension, and each kernel once per instruction set.

The kernels in `_csrc/kernels/NAME/` are linked into `_cpu/NAME.pyx`. `_csrc/runtime/` holds state,
so it is linked into one extension only.
"""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("tensorcore")
CSRC = PACKAGE / "_csrc"
HEADERS = [str(path) for path in sorted(CSRC.rglob("*.h"))]
JOBS = os.cpu_count() or 1

# Name: bytes in a vector, and compiler flags.
INSTRUCTION_SETS = {"generic": (16, "")}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = (32, "-mavx2 -mfma -mf16c -mbmi2 -mpopcnt")
    INSTRUCTION_SETS["avx512"] = (64, "-march=skylake-avx512 -mprefer-vector-width=512")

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
        jobs = []
        for module in self.extensions:
            kernels = kernel_sources(Path(*module.name.split(".")))
            if kernels or len(module.sources) > 1:
                module.depends += HEADERS
            jobs += [(module, source, isa) for source in kernels for isa in INSTRUCTION_SETS]
        with ThreadPoolExecutor(JOBS) as pool:
            objects = pool.map(lambda job: self.compile_kernel(*job[1:]), jobs)
            for (module, _, _), path in zip(jobs, objects, strict=True):
                module.extra_objects.append(path)
        self.parallel = JOBS
        super().build_extensions()

    def compile_kernel(self, source: Path, isa: str) -> str:
        folder = os.path.join(self.build_temp, isa)
        (path,) = self.compiler.object_filenames([str(source)], output_dir=folder)
        changed = max(map(os.path.getmtime, [source, __file__, *HEADERS]))
        if self.force or not os.path.exists(path) or os.path.getmtime(path) < changed:
            vector_bytes, flags = INSTRUCTION_SETS[isa]
            self.compiler.compile(
                [str(source)],
                output_dir=folder,
                include_dirs=[str(CSRC)],
                macros=[
                    ("TC_ISA", isa),
                    ("TC_ISA_HEADER", f"<simd/{isa}.h>"),
                    ("TC_VECTOR_BYTES", str(vector_bytes)),
                ],
                extra_postargs=[*KERNEL_FLAGS, *flags.split()],
            )
        return path


if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
            build_dir="build/cython",
            nthreads=JOBS,
            compiler_directives={"language_level": 3, "auto_pickle": False, "cdivision": True},
        ),
        cmdclass={"build_ext": BuildWithKernels},
    )
