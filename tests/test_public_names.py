"""What is public stays for ever, and so does every path that a pickle stores."""

import copy
import pickle
import pickletools
from types import ModuleType

import tensorcore as tc

MEMBERS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (tc, tc.random, tc.linalg)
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
    for module in (tc.random, tc.linalg):
        assert sorted(name for name in dir(module) if name[0] != "_") == sorted(module.__all__)


def test_classes_show_their_public_paths():
    assert repr(tc.Tensor) == "<class 'tensorcore.Tensor'>"
    assert repr(tc.random.Generator) == "<class 'tensorcore.random.Generator'>"
