"""setup.py for another machine: `emulated_setup.py x86|aarch64|macos ARGUMENTS`.

For x86, the sets beyond AVX2 are compiled for AVX2 over emulated intrinsics. The others take a
cross-compiler.
"""

import platform
import sys

import setup

# These builds take longer than the tests that run on them.
setup.MODULE_FLAGS.append("-O0")

machine = sys.argv.pop(1)
if machine == "x86":
    setup.KERNEL_FLAGS.append("-O1")
    avx2 = setup.X86_SETS["avx2"]
    for name, isa in setup.X86_SETS.items():
        if name not in ("generic", "avx2"):
            macros = " ".join(flag for flag in isa.flags.split() if flag.startswith("-D"))
            flags = f"{avx2.flags} {macros} -w -include tests/emulation/intrinsics.h"
            setup.X86_SETS[name] = isa._replace(features=avx2.features, flags=flags)
else:
    platform.machine = lambda: "aarch64"
if machine == "macos":
    setup.KERNEL_FLAGS.append("-O0")
    # Zig takes a processor's name where other compilers take an architecture's.
    setup.ARM_SETS["neon"] = setup.ARM_SETS["neon"]._replace(flags="-mcpu=apple_m1")
setup.main()
