"""Dependencies point one way, and importing the package stays cheap."""

import re
import shutil
import subprocess
import sys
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
    "random linalg distributed",
    "_namespace",
    "__init__",
    "_models",
    "_cli __main__",
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}

# What each folder of C++ may include. Vector code takes its lane vocabulary from `shared`.
INCLUDES = {
    "shared": {"shared"},
    "simd": {"shared", "simd"},
    "kernels": {"shared", "simd", "kernels"},
    "runtime": {"shared", "kernels", "runtime"},
}

IMPORT = re.compile(
    r"^[ \t]*(?:from ([\w.]+) c?import (\([^)]*\)|.*)|c?import ([\w.]+))", re.MULTILINE
)


def sources(*suffixes):
    paths = [path for path in sorted(PACKAGE.rglob("*")) if path.suffix in suffixes]
    assert paths
    return [(path.relative_to(PACKAGE), path.read_text()) for path in paths]


def imported_layers(text):
    yield from re.findall(r'Deferred\("tensorcore\.(\w+)', text)
    for origin, names, module in IMPORT.findall(text):
        assert not origin.startswith("."), "imports are absolute"
        package, *inner = (origin or module).split(".")
        if package == "tensorcore":
            found = inner[:1] or re.findall(r"(?<!as )\b\w+", names) or ["__init__"]
            yield from (
                name if name in RANKS or inner else "__init__" for name in found if name != "as"
            )


def test_modules_import_only_their_own_layer_or_a_lower_one():
    wrong = []
    for path, text in sources(".py", ".pyx", ".pxd", ".pyi"):
        own = path.parts[0].partition(".")[0]
        for other in imported_layers(text):
            if RANKS[other] > RANKS[own]:
                wrong.append(f"{path} imports {other}")
    assert not wrong


def test_python_files_defer_an_import_in_the_way_that_mypy_can_check():
    assert not [path for path, text in sources(".py") if "Deferred(" in text]


def test_headers_include_only_what_lies_below():
    wrong = []
    for path, text in sources(".h", ".cpp"):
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


def test_intrinsics_stay_in_simd():
    pattern = re.compile(r"\b_mm\d*_\w+\(|intrin\.h|arm_neon\.h")
    files = sources(".h", ".cpp", ".pyx", ".pxd")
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
