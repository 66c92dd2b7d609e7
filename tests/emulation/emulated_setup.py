"""setup.py, with the sets beyond AVX2 compiled for AVX2 over emulated intrinsics."""

import setup

FOLDER = "tests/emulation"

setup.FLAGS += ["-iquote", FOLDER]
for name, isa in setup.INSTRUCTION_SETS.items():
    if name not in ("generic", "avx2"):
        macros = " ".join(flag for flag in isa.flags.split() if flag.startswith("-D"))
        flags = f"{setup.AVX2} {macros} -w -include {FOLDER}/intrinsics.h"
        setup.INSTRUCTION_SETS[name] = isa._replace(flags=flags)
setup.HEADERS.append(f"{FOLDER}/intrinsics.h")
setup.main()
