import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorcore as tc

E3M3 = {"exponent_bits": 3, "mantissa_bits": 3, "bias": 3, "specials": "finite"}


def run(script, data=b""):
    command = [sys.executable, "-c", f"import pickle, sys, tensorcore as tc\n{script}"]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout.decode()


def test_a_registered_format_works_like_a_built_in_one():
    d = tc.register_float("Seven_bits", **E3M3)
    assert (d.name, d.bits, d.code >= 128, tc.finfo(d).max) == ("Seven_bits", 7, True, 30)
    assert d is tc.dtype("seven_BITS") is tc.DType.from_key(d.key)
    assert d is tc.register_float("Seven_bits", **E3M3) is pickle.loads(pickle.dumps(d))
    assert d in tc.dtypes()
    assert tc.dtype("seven_bitsx4") is d.with_lanes(4)
    x = tc.asarray([1.06, -100], d)
    assert (x.tolist(), x.nbytes, x.numpy().dtype) == ([1, -30], 2, np.float32)


def test_defaults_are_ieee():
    info = tc.finfo(tc.register_float("like_half", exponent_bits=5, mantissa_bits=10))
    assert info[1:] == tc.finfo("float16")[1:]


@pytest.mark.parametrize(
    ("bias", "widened"),
    [(127, np.float32), (126, np.float64), (140, np.float32), (150, np.float64)],
)
def test_numpy_widens_exactly(bias, widened):
    d = tc.register_float(f"biased{bias}", exponent_bits=8, mantissa_bits=2, bias=bias)
    extremes = [tc.finfo(d).max, tc.finfo(d).smallest_subnormal]
    values = tc.asarray(extremes, d).numpy()
    assert (values.dtype, values.tolist()) == (widened, extremes)


def test_a_name_holds_one_definition():
    tc.register_float("taken", **E3M3)
    with pytest.raises(ValueError, match="already registered"):
        tc.register_float("TAKEN", **E3M3 | {"bias": 4})


@pytest.mark.parametrize(
    "name",
    ["float16", "BF16", "e5m2", "fp8", "i4", "int4x2", "minex2", "", "a b", "1a", "a" * 65, "a\n"],
)
def test_bad_names(name):
    with pytest.raises(ValueError, match="name"):
        tc.register_float(name, **E3M3)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"exponent_bits": 0}, ValueError, "exponent_bits"),
        ({"exponent_bits": 9}, ValueError, "exponent_bits"),
        ({"mantissa_bits": -1}, ValueError, "mantissa_bits"),
        ({"mantissa_bits": 13}, ValueError, "16 bits"),
        ({"mantissa_bits": 2.0}, TypeError, "integer"),
        ({"bias": 10**30}, ValueError, "bias"),
        ({"bias": -500}, ValueError, "bias"),
        ({"specials": "none"}, ValueError, "fnuz"),
        ({"specials": "ieee", "mantissa_bits": 0}, ValueError, "mantissa bit"),
        ({"specials": "fnuz", "signed": False}, ValueError, "sign"),
        ({"specials": "fn", "exponent_bits": 1, "mantissa_bits": 0}, ValueError, "only zero"),
        ({"signed": "no"}, TypeError, "signed"),
    ],
)
def test_bad_definitions_register_nothing(change, error, cause):
    before = tc.dtypes()
    with pytest.raises(error, match=cause):
        tc.register_float("refused", **E3M3 | change)
    assert tc.dtypes() == before


def test_threads_agree_on_one_object():
    with ThreadPoolExecutor(4) as pool:
        formats = list(pool.map(lambda i: tc.register_float(f"raced{i // 8}", **E3M3), range(32)))
    assert len(set(formats)) == len({d.key for d in formats}) == 4


def test_a_pickle_loads_by_its_definition_where_the_name_is_taken():
    script = """
theirs = tc.register_float("travels", exponent_bits=4, mantissa_bits=2)
data = sys.stdin.buffer.read()
d = pickle.loads(data)
print(d, tc.finfo(d).max, d is pickle.loads(data), tc.dtype("travels") is theirs)
"""
    data = pickle.dumps(tc.register_float("travels", **E3M3).with_lanes(2))
    assert run(script, data).split() == ["travels_2x2", "30.0", "True", "True"]


def test_running_out_of_type_codes_is_an_error():
    script = """
try:
    for bias in range(200):
        tc.register_float(f"many{bias}", exponent_bits=3, mantissa_bits=3, bias=bias)
except ValueError as error:
    print(error)
"""
    assert "'many128': a process takes 128 formats of 7 bits" in run(script)
