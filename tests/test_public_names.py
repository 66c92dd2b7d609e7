"""What is public stays for ever, and so does every path that a pickle stores."""

import copy
import inspect
import pickle
import pickletools
from dataclasses import dataclass
from types import ModuleType

import tensorcore as tc
from tensorcore._dtypes.registry import FIRST_REGISTERED_CODE

MEMBERS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (tc, tc.random, tc.fft, tc.linalg, tc.distributed)
    for name in getattr(module, "__all__", None) or dir(module)
    if not name.startswith("_") and not isinstance(getattr(module, name), ModuleType)
}


def private_paths(value):
    operations = pickletools.genops(pickle.dumps(value, 2))
    paths = [text.replace(" ", ".") for code, text, _ in operations if code.name == "GLOBAL"]
    ours = [path for path in paths if path.startswith("tensorcore.")]
    return [
        path
        for path in ours
        if "._" in path.replace(".__", ".")
        and not path.startswith("tensorcore._interop.pickles.restore_")
    ]


def has_docstring(member):
    """One that was written, and not made up by a dataclass or a named tuple."""
    text = member.__doc__ or ""
    return bool(text.strip()) and not text.startswith(f"{getattr(member, '__name__', '')}(")


def undocumented(cls):
    """A stored field can carry no docstring, so its class's must name it."""
    fields = {*getattr(cls, "_fields", ()), *getattr(cls, "__dataclass_fields__", ())}
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tensorcore")]
    for name in fields.union(*map(vars, ours)):
        if name.startswith("_") or (
            f"`{name}`" in cls.__doc__ and not callable(getattr(cls, name, 0))
        ):
            continue
        if name in fields or not has_docstring(getattr(cls, name)):
            yield f"{cls.__name__}.{name}"


def test_every_public_name_has_a_docstring():
    members = MEMBERS | {"info": type(tc.__array_namespace_info__())}
    members |= {name: getattr(tc, name) for name in tc._SUBMODULES} | {"tc": tc}
    documented = {name: m for name, m in members.items() if callable(m) or inspect.ismodule(m)}
    assert len(documented) > 200
    assert [name for name, member in documented.items() if not has_docstring(member)] == []
    assert [name for m in members.values() if inspect.isclass(m) for name in undocumented(m)] == []


def has_signature(function):
    """One that names its parameters, unlike `(*args, **kwargs)`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    kinds = [parameter.kind for parameter in parameters if parameter.name != "self"]
    return kinds != [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]


def test_help_shows_the_signature_of_every_function_and_method():
    functions = {name: m for name, m in MEMBERS.items() if callable(m) and not inspect.isclass(m)}
    for path, cls in MEMBERS.items():
        if inspect.isclass(cls) and not issubclass(cls, (tuple, Exception)):
            methods = inspect.getmembers(cls, inspect.isroutine)
            functions |= {f"{path}.{name}": m for name, m in methods if name[0] != "_"}
    assert "tensorcore.Tensor.astype" in functions
    assert [name for name, function in functions.items() if not has_signature(function)] == []
    assert not has_signature(lambda *args, **kwargs: None)


def test_every_built_in_format_is_a_name():
    built_in = [format for format in tc.dtypes() if format.code < FIRST_REGISTERED_CODE]
    assert len(built_in) > 40
    assert [format for format in built_in if getattr(tc, format.name, None) is not format] == []


def test_the_search_for_missing_docstrings_finds_them():
    @dataclass
    class Sample:
        """Has `named`, and calls `method`."""

        __module__ = "tensorcore"
        named: int
        unnamed: int = 0
        described = property(lambda self: 0, doc="Zero.")
        bare = property(lambda self: 0)

        def method(self): ...

    assert sorted(undocumented(Sample)) == ["Sample.bare", "Sample.method", "Sample.unnamed"]


def test_functions_and_classes_pickle_by_their_public_paths():
    members = MEMBERS | {"method": tc.Tensor.astype, "info": tc.__array_namespace_info__}
    for name, member in members.items():
        assert private_paths(member) == [], name
        if callable(member):
            assert pickle.loads(pickle.dumps(member)) == member, name
            assert copy.deepcopy(member) == member, name


def test_results_pickle_by_paths_that_stay():
    x = tc.asarray([[3.0, 1.0], [1.0, 2.0]])
    finders = (tc.unique_all, tc.unique_counts, tc.unique_inverse)
    factorizations = (tc.linalg.svd, tc.linalg.qr, tc.linalg.eigh, tc.linalg.slogdet)
    results = [function(x) for function in (*finders, *factorizations)]
    results += [tc.topk(x, 1), tc.knn(x, x, 1), tc.finfo("complex64"), tc.iinfo("int4x2")]
    for result in (*results, tc.Metric("lp", p=3)):
        assert private_paths(result) == []
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert private_paths([tc.FlatIndex(x), tc.policy(threads=1), x.sum]) == []


def test_submodules_show_only_what_they_export():
    for module in (tc.random, tc.fft, tc.linalg):
        assert sorted(name for name in dir(module) if name[0] != "_") == sorted(module.__all__)


def test_classes_show_their_public_paths():
    assert repr(tc.Tensor) == "<class 'tensorcore.Tensor'>"
    assert repr(tc.random.Generator) == "<class 'tensorcore.random.Generator'>"
