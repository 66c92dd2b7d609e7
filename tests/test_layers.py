"""Dependencies point one way, and importing the package stays cheap."""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import tensorcore as tc

PACKAGE = Path(__file__).parents[1] / "tensorcore"

# Lowest first. Names on one line are peers.
LAYERS = [
    "_dtypes",
    "_quant",
    "_core",
    "_backend",
    "_ops",
    "_io",
    "_interop",
    "_index",
    "_tensor",
    "random fft linalg distributed",
    "_namespace",
    "__init__",
    "_models",
    "_torch",
    "torch",
    "_cli __main__",
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}

# What each folder of C++ may include. Vector code takes its scalar types from `shared`.
INCLUDES = {
    "shared": {"shared"},
    "simd": {"shared", "simd"},
    "kernels": {"shared", "simd", "kernels"},
    "runtime": {"shared", "kernels", "runtime"},
}

# The only places where a layer looks up a higher one, by name and at run time.
UPWARD_LOOKUPS = {
    # A device finds its back end, and a stream its device's.
    ("_backend.base", "_backend.cpu.backend"),
    ("_backend.base", "_backend.cuda.backend"),
    ("_core.policy.resolve", "_backend.base"),
    # A list or a NumPy array becomes a `Tensor`.
    ("_ops.exchange.importing", "_tensor.tensor"),
}

IMPORT = re.compile(
    r"^[ \t]*(?:from ([\w.]+) c?import (\([^)]*\)|.*)|c?import ([\w.]+))", re.MULTILINE
)
TYPE_ONLY = re.compile(r"^if (?:\w+\.)?TYPE_CHECKING:\n(?:(?: .*)?\n)*", re.MULTILINE)
BACK_END = re.compile(r"_backend\.(cpu|cuda)\b")


def sources(*suffixes, under=""):
    paths = [path for path in sorted((PACKAGE / under).rglob("*")) if path.suffix in suffixes]
    assert paths
    return [(path.relative_to(PACKAGE), path.read_text()) for path in paths]


def imported(text):
    """The dotted names that a file imports at run time, less the leading `tensorcore.`."""
    for origin, names, module in IMPORT.findall(TYPE_ONLY.sub("", text)):
        assert not origin.startswith("."), "imports are absolute"
        members = re.findall(r"[\w*]+", re.sub(r"#.*| as \w+", "", names))
        for name in [f"{origin}.{member}" for member in members] or [module]:
            if name.partition(".")[0] == "tensorcore":
                yield name.partition(".")[2]


@cache
def dependencies():
    """Pairs of a module and what it imports, or names in a string to import later."""
    pairs = set()
    for path, text in sources(".py", ".pyx", ".pxd"):
        own = ".".join(path.with_suffix("").parts)
        named = {(own, name) for name in re.findall(r'"tensorcore\.(_[\w.]+)"', text)}
        pairs |= {(own, name) for name in imported(text)} | (named - UPWARD_LOOKUPS)
    return sorted(pairs)


def rank(module):
    return RANKS.get(module.partition(".")[0], RANKS["__init__"])


def test_modules_import_only_their_own_layer_or_a_lower_one():
    assert {own.partition(".")[0] for own, _ in dependencies()} <= RANKS.keys()
    assert not [(own, other) for own, other in dependencies() if rank(other) > rank(own)]


def test_nothing_up_to_the_operations_imports_a_back_end_but_that_back_end():
    assert not [
        (own, other)
        for own, other in dependencies()
        if (found := BACK_END.match(other)) and not own.startswith(found[0])
        if rank(own) <= RANKS["_ops"]
    ]


def test_operations_never_ask_which_device_they_are_on():
    question = re.compile(r"\bon_gpu\b|(?:device|place)\.type\b|\.type [!=]=|\bis (?:not )?_?CPU\b")
    files = sources(".py", ".pyx", ".pxd", under="_ops")
    assert not [(str(path), found) for path, text in files for found in question.findall(text)]


def test_python_files_defer_an_import_in_the_way_that_mypy_can_check():
    assert not [path for path, text in sources(".py") if "Deferred(" in text]


def test_headers_include_only_what_lies_below():
    wrong = []
    for path, text in sources(".h", ".cpp", under="_csrc"):
        own = path.parts[1]
        for header in re.findall(r'^#include ["<](\S+)[">]', text, re.MULTILINE):
            folder = header.partition("/")[0]
            if folder in INCLUDES:
                allowed = folder in INCLUDES[own]
            else:
                # Kernels use no C++ library, so that NVRTC can compile what they share.
                allowed = header != "Python.h" and (own == "runtime" or header.endswith(".h"))
            if not allowed:
                wrong.append(f"{path} includes {header}")
    assert not wrong


def test_cuda_kernels_include_only_their_own_headers_and_the_shared_ones():
    cuda = PACKAGE / "_backend/cuda"
    wrong = []
    for path, text in sources(".h", ".cu", under="_backend/cuda"):
        for header in re.findall(r'^#include ["<](\S+)[">]', text, re.MULTILINE):
            folders = [PACKAGE / "_csrc"] if header.startswith("shared/") else [cuda]
            if not any((folder / header).exists() for folder in [*folders, cuda / "runtime/gpu"]):
                wrong.append(f"{path} includes {header}")
    assert not wrong


def test_inline_ptx_stays_in_one_header():
    files = sources(".h", ".cu", under="_backend/cuda")
    assert [path.name for path, text in files if re.search(r"\basm\b", text)] == ["ptx.h"]


def test_intrinsics_stay_in_simd():
    pattern = re.compile(r"\b_mm\d*_\w+\(|intrin\.h|arm_neon\.h")
    files = sources(".h", ".cpp", ".cu", ".pyx", ".pxd")
    assert not [path for path, text in files if "simd" not in path.parts and pattern.search(text)]


def test_import_loads_no_slow_package():
    script = "import sys, tensorcore; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tensorcore" in loaded
    assert not {"ml_dtypes", "torch", "jax", "cupy", "rich", "scipy", "matplotlib"} & set(loaded)
    assert not {"dask", "distributed"} & set(loaded)


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    (tmp_path / "tensorcore").mkdir()
    shutil.copy(tc.__file__, tmp_path / "tensorcore")
    command = [sys.executable, "-S", "-c", "import tensorcore"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "is a source checkout that is not built. Run `pip install -e .`" in done.stderr
