"""Most of the package loads on first use. Each test starts an interpreter in which none has."""

import pickle
import subprocess
import sys
from importlib import import_module
from types import ModuleType

import pytest

import tensorcore as tc


def fresh(script, given=b""):
    command = [sys.executable, "-c", f"import pickle, sys, tensorcore as tc\n{script}"]
    return subprocess.check_output(command, input=given)


def test_arithmetic_loads_no_reductions_sorting_or_search():
    loaded = fresh("tc.ones(3) + tc.exp(tc.zeros(3)); print(*sys.modules)").decode()
    assert "_ops.elementwise" in loaded
    assert not [
        part
        for part in ("_ops.reduce", "cpu.reduce", ".sort", ".knn", "cpu.matmul", "_ops.matmul")
        if part in loaded
    ]


def test_opening_and_searching_an_index_load_no_other_operations(tmp_path):
    tc.FlatIndex(tc.ones((400, 128))).save(tmp_path / "index")
    script = f"tc.FlatIndex.load({str(tmp_path / 'index')!r}).search([1.0] * 128, 1)"
    loaded = fresh(f"{script}; print(*sys.modules)").decode()
    parts = ("_ops.reduce", "_ops.matmul", "quantize.encode", "manipulation.assembly")
    assert "_index.saved" in loaded and not [part for part in parts if part in loaded]


def test_dir_and_import_star_show_every_name():
    # `tensorcore.torch` is an attribute only once a program has imported it.
    names = {name for name in dir(tc) if name[0] != "_"} - {"torch"}
    assert {"sum", "knn", "quantize", "matmul", "sort", "pi", "linalg"} <= names
    assert names <= set(fresh("print(*dir(tc))").decode().split())
    starred = fresh("from tensorcore import *\nprint(*globals())").decode().split()
    assert names - set(tc._SUBMODULES) <= set(starred)


def test_a_name_loads_only_its_own_topic():
    loaded = fresh("tc.matmul, hasattr(tc, 'misspelt'); print(*sys.modules)").decode().split()
    assert [topic for topic in tc._TOPICS if f"tensorcore._namespace.{topic}" in loaded] == [
        "products"
    ]


@pytest.mark.parametrize("topic", tc._TOPICS)
def test_the_names_that_load_are_those_that_type_checkers_see(topic):
    module = import_module(f"tensorcore._namespace.{topic}")
    exported = {
        name
        for name, member in vars(module).items()
        if name.startswith("__array") or not (name[0] == "_" or isinstance(member, ModuleType))
    }
    assert exported == set(tc._TOPICS[topic].split())


def test_pickles_load_and_dump_before_their_topic_does():
    x = tc.ones((2, 32))
    for value in (tc.topk(x, 1), (tc.quantize(x, "mxfp4"), tc.QuantizedTensor), tc.knn):
        echo = "sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer), 2))"
        assert fresh(echo, pickle.dumps(value, 2)) == pickle.dumps(value, 2)


def test_a_function_of_two_namespaces_has_one_home():
    assert fresh("tc.linalg; print(tc.matmul.__module__)").split() == [b"tensorcore"]


def test_threads_can_all_be_first():
    fresh("""
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
x = tc.ones((2, 2))
def use(name):
    assert getattr(tc, name).__module__ == "tensorcore"
    assert (x @ x)[[0]].sum() == 4
names = ["knn", "sum", "sort", "matmul", "quantize", "FlatIndex"] * 2
list(ThreadPoolExecutor(len(names)).map(use, names))
""")
