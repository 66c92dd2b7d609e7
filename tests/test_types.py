"""What mypy, and so an editor, makes of a user's program."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorcore as tc

pytest.importorskip("mypy")

PROGRAM = """
from typing import assert_type
import numpy
import tensorcore as tc
import tensorcore.distributed

x = tc.ones((4, 32), dtype=tc.bfloat16)
assert_type(tc.float8_e4m3fn, tc.DType)
assert_type(tc.pi, float)
assert_type(tc.__array_api_version__, str)
assert_type(-x + 1, tc.Tensor)
assert_type(2 * x @ x.T, tc.Tensor)
assert_type(x == x, tc.Tensor)
assert_type(x[0].astype("int4").sum(), tc.Tensor)
assert_type(tc.matmul(x, x.T), tc.Tensor)
assert_type(tc.sum([1, 2]), tc.Tensor)
assert_type(tc.sqrt(numpy.ones(3)), tc.Tensor)
assert_type(tc.knn(x, x, 1)[1], tc.Tensor)
assert_type(tc.quantize(x, "mxfp4"), tc.QuantizedTensor)
assert_type(tc.quantize(x, "mxfp4").dequantize(), tc.Tensor)
assert_type(tc.random.normal(size=3), tc.Tensor)
assert_type(tc.linalg.svd(x).U, tc.Tensor)
"""
MISTAKES = ["tc.matmull", "tc.float17", "tc.linalg.svdd", "tc.random.normall", "x.summ"]

# The type of these depends on the tensor's format or shape, as in NumPy, or on a key of the result.
DYNAMIC = {"tc.Tensor.item", "tc.Tensor.tolist", "tc.compare", "tc.convert", "tc.load_metadata"}


def public_functions():
    """An expression for each function, method and property."""
    for module in (tc, tc.random, tc.linalg, tc.distributed):
        for name in module.__all__:
            path = f"{module.__name__.replace('tensorcore', 'tc')}.{name}"
            member = getattr(module, name)
            if not inspect.isclass(member):
                if callable(member):
                    yield path if inspect.isroutine(member) else f"{path}.__call__"
            elif member.__module__.startswith("tensorcore"):
                names = set(dir(member)) - set(dir(tuple))
                yield from (f"{path}.{name}" for name in sorted(names) if name[0] != "_")


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    """What mypy says of each line, by the line's text."""
    reveals = [f"reveal_type({path})" for path in public_functions()]
    lines = [*PROGRAM.splitlines(), *MISTAKES, *reveals]
    program = tmp_path_factory.mktemp("types") / "program.py"
    program.write_text("\n".join(lines))
    cache = f"--cache-dir={program.parent}"
    # Reading these packages would take most of the time, and no line above uses them.
    config = program.with_name("mypy.ini")
    config.write_text("[mypy]\n[mypy-torch.*,transformers.*,accelerate.*]\nfollow_imports = skip")
    options = [f"--config-file={config}", "--strict", "--follow-imports=silent", cache]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, program],
        cwd=Path(tc.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    found = dict.fromkeys(lines, "")
    for number, message in re.findall(r"program\.py:(\d+): (.*)", done.stdout):
        found[lines[int(number) - 1]] += message
    return found


def test_a_program_gets_the_types_that_it_expects(messages):
    assert {line: messages[line] for line in PROGRAM.splitlines() if messages[line]} == {}


def test_a_misspelt_name_is_an_error(messages):
    assert [line for line in MISTAKES if "[attr-defined]" not in messages[line]] == []


def test_no_public_function_returns_any(messages):
    untyped = set()
    for path in public_functions():
        (revealed,) = re.findall(r'Revealed type is "(.*)"', messages[f"reveal_type({path})"])
        # A NumPy array's format is known only at run time.
        result = re.sub(r"numpy\.ndarray\[.*\]", "", revealed.rpartition(" -> ")[2])
        if re.search(r"\bAny\b", result) or revealed.startswith("def (*Any, **Any)"):
            untyped.add(path)
    assert untyped == DYNAMIC, " ".join(sorted(untyped - DYNAMIC))
