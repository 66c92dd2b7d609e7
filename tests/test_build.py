"""setup.py: which instruction sets it builds, what each needs, and what an edit rebuilds."""

import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
setup = SimpleNamespace(**runpy.run_path(str(ROOT / "setup.py")))

CXX = ["c++"]
COMPILERS = ["g++", "g++-11", "clang++", "aarch64-linux-gnu-g++-11"]
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="about x86")
# Macros that a flag defines, and that stand for no instructions of their own. CRC32 is of SSE4.2.
NO_FEATURE = re.compile(r"TC_|__(tune_|FP_FAST_|FLT_EVAL|CRC32|EVEX|NO_|OPTIMIZE|FINITE)")


def macros(compiler, flags):
    text = subprocess.check_output([compiler, *flags, "-dM", "-E", "-xc++", os.devnull], text=True)
    return {line.split()[1] for line in text.splitlines()}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_set_needs_every_feature_that_its_flags_turn_on(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    clang = setup.is_clang([compiler])
    baseline = macros(compiler, setup.KERNEL_FLAGS)
    for name, isa in (setup.X86_SETS if "__x86_64__" in baseline else setup.ARM_SETS).items():
        added = macros(compiler, setup.kernel_flags(name, isa, clang)) - baseline
        features = {
            macro.removeprefix("__ARM_FEATURE_").strip("_").lower().replace("_", ".")
            for macro in added
            if not NO_FEATURE.match(macro)
        }
        assert features <= set(isa.features.split()), name
        assert features or name == "generic"


# The leaf, the register and the compiler's own name for each feature's bit.
CPUID = {
    (1, 0, "c"): "SSE3 SSSE3 FMA SSE4_1 SSE4_2 MOVBE POPCNT XSAVE OSXSAVE AVX F16C",
    (7, 0, "b"): "BMI AVX2 BMI2 AVX512F AVX512DQ AVX512CD AVX512BW AVX512VL",
    (7, 0, "c"): "AVX512VNNI",
    (7, 1, "a"): "AVXVNNI AVX512BF16",
    (0x80000001, 0, "c"): "LZCNT",
}
MOCK_PROCESSOR = """
#include <cpuid.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
char** arguments;  // the feature that is missing, XCR0, and the features to ask about
int mock(unsigned leaf, unsigned subleaf, unsigned* a, unsigned* b, unsigned* c, unsigned* d) {
  *a = *b = *c = *d = 0;
  %s
  return 1;
}
#define __get_cpuid_count mock
#define __builtin_ia32_xgetbv(index) atoi(arguments[2])
#include "runtime/features.h"
int main(int count, char** given) {
  arguments = given;
  for (int i = 3; i < count; ++i) if (!tc::processor_has(given[i])) puts(given[i]);
}
"""


@x86_only
def test_a_feature_is_found_only_with_its_bit_and_its_registers(tmp_path):
    bits = [
        f'if (leaf == {leaf} && subleaf == {subleaf} && strcmp(arguments[1], "{name}")) '
        f"*{register} |= bit_{name};"
        for (leaf, subleaf, register), names in CPUID.items()
        for name in names.split()
    ]
    (tmp_path / "mock.cpp").write_text(MOCK_PROCESSOR % "\n".join(bits))
    include = f"-I{ROOT / setup.CSRC}"
    subprocess.run([*CXX, "-std=c++17", include, "mock.cpp"], cwd=tmp_path, check=True)
    features = {feature for isa in setup.X86_SETS.values() for feature in isa.features.split()}

    def missing(without="", xcr0=0xE7):
        command = [tmp_path / "a.out", without, str(xcr0), *features]
        return set(subprocess.check_output(command, text=True).split())

    assert missing() == set()
    for feature in features:
        assert missing(feature.upper().replace(".", "_")) == {feature}
    use_zmm = {feature for feature in features if feature.startswith("avx512")}
    use_ymm = use_zmm | {"avx", "avx2", "avxvnni", "fma", "f16c"}
    for xcr0 in 0x07, 0x67, 0xA7, 0xC7:
        assert missing(xcr0=xcr0) == use_zmm
    assert missing(xcr0=0x03) == missing("OSXSAVE") == use_ymm


def import_with(isa):
    script = "import tensorcore as tc; print(tc.instruction_set())"
    environment = os.environ | {"TENSORCORE_ISA": isa}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    return (done.stdout or done.stderr).decode().splitlines()[-1]


@x86_only
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_best_set_that_the_processor_has_runs_unasked():
    line = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    renamed = {"pni": "sse3", "abm": "lzcnt", "bmi1": "bmi", "sse4_1": "sse4.1", "sse4_2": "sse4.2"}
    present = {renamed.get(flag, flag.replace("_", "")) for flag in line[1].split()}
    for name in ("avx512_bf16", "avx512_vnni", "avx512", "avx2_vnni", "avx2", "generic"):
        outcome = import_with(name)
        if "is not in this build" in outcome:
            continue
        if set(setup.X86_SETS[name].features.split()) <= present:
            break
        assert f"'{name}', which this processor cannot run" in outcome
    assert import_with("") == outcome == name


def test_an_unknown_set_is_refused_at_import():
    assert "TENSORCORE_ISA is 'sve', which is not in this build; choose from" in import_with("sve")


@x86_only
def test_a_set_that_the_toolchain_lacks_is_left_out_with_a_note(monkeypatch, capsys):
    if setup.is_clang(CXX):
        pytest.skip("needs the GNU assembler")
    monkeypatch.delenv("TENSORCORE_BUILD_ISAS", raising=False)
    old_assembler = [*CXX, "-Wa,-march=generic64+avx2"]
    assert list(setup.chosen_sets(old_assembler)) == ["generic", "avx2"]
    assert re.findall(r"leaving out the (\w+)", capsys.readouterr().err) == ["avx2_vnni", "avx512"]

    old_compiler = ["sh", "-c", 'case "$*" in *-mavx512bf16*) exit 1; esac; exec c++ "$@"', "-"]
    assert set(setup.X86_SETS) - set(setup.chosen_sets(old_compiler)) == {"avx512_bf16"}
    monkeypatch.setenv("TENSORCORE_BUILD_ISAS", "avx512_bf16")
    with pytest.raises(SystemExit, match="cannot build the avx512_bf16 kernels"):
        setup.chosen_sets(old_compiler)


def test_windows_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit, match="MSVC is not supported"):
        setup.main()


def test_an_edit_rebuilds_only_what_includes_it(tmp_path):
    files = {
        "_core/resources.py": (ROOT / "tensorcore/_core/resources.py").read_text(),
        "any/unit.pyx": '# kernels: unit\ncdef extern from "outer.h":\n    pass\n',
        "_csrc/outer.h": "",
        "_csrc/inner.h": "",
        "_csrc/kernels/unit/first.cpp": '#include "inner.h"\n',
        "_csrc/kernels/unit/second.cpp": "",
    }
    package = tmp_path / "tensorcore"
    for name, text in files.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text)

    def rebuilt(edited=None, flags="-O0"):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.o")}
        if edited:
            (package / edited).touch()
        subprocess.run(
            [sys.executable, ROOT / "setup.py", "--quiet", "build_ext"],
            env=os.environ | {"TENSORCORE_BUILD_ISAS": "generic", "CPPFLAGS": flags},
            cwd=tmp_path,
            check=True,
        )
        objects = tmp_path.rglob("*.o")
        return {path.stem for path in objects if before.get(path) != path.stat().st_mtime_ns}

    assert rebuilt() == {"first", "second", "unit"}
    assert rebuilt() == set()
    assert rebuilt("_csrc/inner.h") == {"first", "unit"}
    assert rebuilt("_csrc/outer.h") == {"unit"}
    assert rebuilt(flags="-O1") == {"first", "second", "unit"}
