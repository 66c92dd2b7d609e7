"""What a call costs when there is next to nothing to compute, and what the import costs."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import numpy
import torch

import tensorcore as tc
from bench.harness import Call, Contest, Row

IMPORT_ALLOWANCE_SECONDS = 0.05


def add() -> Contest:
    values = numpy.arange(8, dtype=numpy.float32)
    ours, theirs = tc.asarray(values, copy=True), torch.tensor(values)
    assert (ours + ours).tolist() == (values + values).tolist()
    calls = {"NumPy": lambda: values + values, "torch": lambda: theirs + theirs}
    return Contest(lambda: ours + ours, calls)


def zeros() -> Contest:
    assert tc.zeros(8).tolist() == [0] * 8
    calls = {"NumPy": partial(numpy.zeros, 8), "torch": partial(torch.zeros, 8)}
    return Contest(partial(tc.zeros, 8), calls)


def concat() -> Contest:
    arrays = [numpy.arange(8, dtype=numpy.float32), numpy.ones(8, numpy.float32)]
    ours, theirs = [tc.asarray(x, copy=True) for x in arrays], [torch.tensor(x) for x in arrays]
    assert tc.concat(ours).tolist() == numpy.concat(arrays).tolist()
    calls = {"NumPy": partial(numpy.concat, arrays), "torch": partial(torch.cat, theirs)}
    return Contest(partial(tc.concat, ours), calls)


def entering(make_scope: Callable[[], AbstractContextManager[Any]]) -> Call:
    def call() -> None:
        with make_scope():
            pass

    return call


def scope(make_scope: Callable[[], AbstractContextManager[Any]]) -> Contest:
    """Each side makes its scope, enters it and leaves it."""
    with make_scope():
        assert tc.zeros(1).dtype is tc.bfloat16
    calls = {
        "JAX": entering(partial(jax.default_matmul_precision, "bfloat16")),
        "torch": entering(partial(torch.autocast, "cpu", torch.bfloat16)),
    }
    return Contest(entering(make_scope), calls)


def importing() -> Contest:
    """Each side starts a fresh interpreter, and finds bytecode as it would once installed."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def python(code: str) -> Call:
        code += "; import os; os._exit(0)"  # shutting down is no part of importing
        return partial(subprocess.run, [sys.executable, "-c", code], env=environment, check=True)

    slow = "{'cupy', 'ml_dtypes', 'rich', 'torch'}"
    python(f"import sys, tensorcore; assert not {slow} & set(sys.modules)")()
    allowed = python(f"import numpy, time; time.sleep({IMPORT_ALLOWANCE_SECONDS})")
    return Contest(python("import tensorcore"), {"NumPy plus 50 ms": allowed})


def rows() -> Iterator[Row]:
    yield Row("add of 8 values", 1, add)
    yield Row("zeros(8)", 0.7, zeros)
    yield Row("concat of two tensors of 8 values", 1, concat)
    scopes = {
        "with_dtype": partial(tc.device("cpu").with_dtype, tc.bfloat16),
        "policy": lambda: tc.policy(float_dtype="bfloat16"),
    }
    for name, make_scope in scopes.items():
        yield Row(f"entering and leaving a scope, {name}", 1, partial(scope, make_scope))
    yield Row("import tensorcore", 1, importing)
