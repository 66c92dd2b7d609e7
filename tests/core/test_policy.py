import asyncio
import contextvars
import gc
import multiprocessing
import pickle
import sys
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import tensorcore as tc
from tensorcore._core.policy.resolve import product_precision

CPU, GPU0, GPU1 = map(tc.device, ("cpu", "cuda", "cuda:1"))


@pytest.fixture(autouse=True)
def clean_policy():
    yield
    tc.set_default_device(None)
    for device in CPU, GPU0, GPU1:
        device.reset_policy()
        tc.current_stream(device).reset_policy()


def made():
    return tc.zeros(1).dtype


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_two_threads_overlap_their_scopes():
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        half, brain = CPU.with_dtype(tc.float16), CPU.with_dtype(tc.bfloat16)
        a.submit(half.__enter__).result()
        b.submit(brain.__enter__).result()
        assert a.submit(made).result() is tc.float16
        a.submit(half.__exit__, None, None, None).result()
        assert b.submit(made).result() is tc.bfloat16
        b.submit(brain.__exit__, None, None, None).result()
        assert a.submit(made).result() is b.submit(made).result() is made() is tc.float32


def test_a_task_does_not_see_the_scope_of_one_that_waits():
    async def main():
        inside, done = asyncio.Event(), asyncio.Event()

        async def a():
            with CPU.with_dtype(tc.bfloat16):
                inside.set()
                await done.wait()
                return made()

        async def b():
            await inside.wait()
            done.set()
            return made()

        return await asyncio.gather(a(), b())

    assert asyncio.run(main()) == [tc.bfloat16, tc.float32]


def test_a_scope_does_not_change_existing_arrays():
    x = tc.asarray([1 + 2**-10], dtype="float16")
    with CPU.with_dtype(tc.bfloat16):
        joined = tc.concat([x, x])
        assert tc.asarray(x) is x
    assert joined.dtype is tc.float16 and joined.tolist() == [1 + 2**-10] * 2


def test_devices_are_interned_and_kept_apart():
    assert tc.device("cuda:0") is GPU0 is pickle.loads(pickle.dumps(GPU0))
    before = [tc.current_policy(device) for device in (CPU, GPU0)]
    GPU1.dtype_global("bf16")
    GPU1.dtype_global("int4")
    assert in_thread(lambda: tc.current_policy("cuda:1")).float_dtype is tc.bfloat16
    assert tc.current_policy(GPU1).int_dtype is tc.int4
    assert [tc.current_policy(device) for device in (CPU, GPU0)] == before
    for name in "gpu", "cuda:-1", "cpu:1", "":
        with pytest.raises(ValueError, match="unknown device"):
            tc.device(name)


def test_the_default_device():
    GPU1.dtype_global("bf16")
    tc.set_default_device("cuda:1")
    assert in_thread(tc.current_policy).float_dtype is tc.bfloat16
    assert tc.Stream().device is tc.current_stream().device is GPU1
    with pytest.raises(RuntimeError, match="cuda:99"), tc.policy(device="cuda:99"):
        tc.zeros(1)
    assert tc.zeros(1, device="cpu").dtype is tc.float32
    with tc.policy(device="cpu"):
        assert made() is tc.float32


def test_a_closure_runs_in_the_scope():
    assert CPU.with_dtype("f16", made) is tc.float16
    with pytest.raises(ZeroDivisionError):
        CPU.with_dtype("f16", lambda: 1 / 0)
    assert made() is tc.float32


def test_decorators_cover_the_body_and_nothing_else():
    scope = CPU.with_dtype("f16")

    @scope
    def recursive(depth):
        """Its text."""
        return recursive(depth - 1) if depth else made()

    @scope
    def generator():
        try:
            yield made(), (yield made())
        except KeyError:
            yield made()

    @scope
    async def coroutine():
        await asyncio.sleep(0)
        return made()

    @scope
    async def async_generator():
        yield await coroutine()
        yield made()

    async def main():
        return [(inside, made()) async for inside in async_generator()]

    assert recursive(3) is asyncio.run(coroutine()) is tc.float16
    assert (recursive.__name__, recursive.__doc__) == ("recursive", "Its text.")
    assert asyncio.run(main()) == [(tc.float16, tc.float32)] * 2
    steps = generator()
    assert (next(steps), made(), steps.send(5)) == (tc.float16, tc.float32, (tc.float16, 5))
    assert (steps.throw(KeyError()), made()) == (tc.float16, tc.float32)


def test_scopes_may_close_out_of_order_but_only_where_they_are_open():
    outer, inner = tc.policy(float_dtype="f16"), tc.policy(rounding="up")
    outer.__enter__(), inner.__enter__()
    outer.__exit__(None, None, None)
    assert (made(), tc.current_policy().rounding) == (tc.float32, "up")
    inner.__exit__(None, None, None)
    with pytest.raises(RuntimeError, match="not open"):
        inner.__exit__(None, None, None)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"float_type": "f16"}, TypeError),
        ({"float_dtype": "int8"}, ValueError),
        ({"float_dtype": "complex64"}, ValueError),
        ({"float_dtype": "float32x4"}, ValueError),
        ({"float_dtype": "fp8"}, ValueError),
        ({"float_dtype": 16}, TypeError),
        ({"int_dtype": "bool"}, ValueError),
        ({"int_dtype": "f16"}, ValueError),
        ({"rounding": "nearest"}, ValueError),
        ({"rounding": 0}, ValueError),
        ({"precision": "float16"}, ValueError),
        ({"allow_tf32": "no"}, TypeError),
        ({"allocator": "pool"}, ValueError),
        ({"threads": 0}, ValueError),
        ({"threads": 10**30}, ValueError),
        ({"threads": 1.0}, TypeError),
        ({"threads": True}, TypeError),
    ],
    ids=str,
)
def test_a_bad_field_raises_where_it_is_set_and_changes_nothing(fields, error):
    before = tc.current_policy()
    for setter in tc.policy, CPU.policy, CPU.set_policy, tc.Stream, tc.current_stream().set_policy:
        with pytest.raises(error):
            setter(overflow="raise", **fields)
    assert tc.current_policy() == before


def test_only_the_whole_process_has_a_default_device():
    for setter in CPU.policy, CPU.set_policy, tc.current_stream().set_policy:
        with pytest.raises(ValueError, match="set_default_device"):
            setter(device="cuda")
    with pytest.raises(ValueError, match="tpu"):
        tc.policy(device="tpu")


def test_precision_and_its_permission_resolve_as_a_pair():
    GPU0.set_policy(precision="bfloat16", allow_tf32=True)
    assert product_precision(GPU0) == "bfloat16"
    assert product_precision(GPU0, allow_tf32=False) == "float32"
    with tc.policy(allow_tf32=True):
        assert (product_precision(GPU0), product_precision(CPU)) == ("tf32", "float32")
        with tc.policy(precision="tf32x3"):
            assert product_precision(GPU0) == product_precision(CPU) == "tf32x3"
            assert tc.current_policy(GPU0).allow_tf32 is False


def test_rounding_and_overflow_reach_casts_and_yield_to_arguments():
    x = tc.asarray([1.01, 1000.0])
    with tc.policy(rounding="up", overflow="saturate"):
        assert x.astype("e4m3fn").tolist() == [1.125, 448]
        assert tc.asarray([1.01, 1000.0], dtype="e4m3fn").tolist() == [1.125, 448]
        assert x.astype("e4m3fn", rounding="down").tolist() == [1, 448]


def test_explain_names_each_layer():
    CPU.set_policy(int_dtype="int8")
    tc.current_stream().set_policy(rounding="up")
    stream = tc.Stream(CPU, overflow="raise", threads=3)
    with stream, tc.policy(float_dtype="f16"), CPU.policy(allocator="direct"):
        lines = [" ".join(line.split()) for line in tc.current_policy().explain().splitlines()]
    assert lines[:6] == [
        "policy for cpu:",
        "device cpu built in",
        "float_dtype float16 a scope",
        "int_dtype int8 the device's default",
        "rounding up the thread's default stream",
        "overflow raise an entered stream",
    ]
    assert "allocator direct a scope for this device" in lines
    assert repr(stream) == "tensorcore.Stream('cpu', overflow='raise', threads=3)"


def test_a_snapshot_is_a_value_that_overrides_every_layer():
    with tc.policy(float_dtype="bf16", threads=1):
        snapshot = tc.current_policy()
    with pytest.raises(AttributeError):
        snapshot.float_dtype = tc.float16
    twin = pickle.loads(pickle.dumps(snapshot))
    assert (twin, hash(twin), twin.explain()) == (snapshot, hash(snapshot), snapshot.explain())
    CPU.set_policy(precision="tf32", rounding="up")
    with tc.policy(float_dtype="f16", device="cuda"):
        assert snapshot.run(tc.current_policy) == snapshot
        assert snapshot.run(tc.full, 1, fill_value=0.5).dtype is tc.bfloat16
    assert in_thread(lambda: snapshot.run(made)) is tc.bfloat16


def test_a_snapshot_runs_in_a_fresh_process():
    custom = tc.register_float("policy_e3m4", exponent_bits=3, mantissa_bits=4, bias=2)
    with tc.policy(float_dtype=custom, overflow="saturate"):
        snapshot = tc.current_policy()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(snapshot.run, tc.CreationOptions.float().dtype_or, "f64").result()
        assert result is custom
        assert pool.submit(tc.current_policy).result().float_dtype is tc.float32


def test_scopes_pickle_by_public_names():
    for scope, on_gpu in (tc.policy(float_dtype="f16"), "f16"), (CPU.with_dtype("f16"), "f32"):
        pickled = pickle.dumps(scope)
        assert b"_core" not in pickled
        with pickle.loads(pickled):
            assert (made(), tc.current_policy(GPU0).float_dtype) == (tc.float16, tc.dtype(on_gpu))


@pytest.mark.parametrize("shared", [CPU.with_dtype("f16"), tc.Stream(CPU, float_dtype="f16")])
def test_many_threads_enter_one_scope_at_once(shared):
    everyone = threading.Barrier(16, timeout=60)

    def work(number):
        own = tc.dtype(f"int{number % 8 + 1}")
        for turn in range(200):
            with CPU.with_dtype(own), shared:
                if turn % 20 == 0:
                    everyone.wait()
                assert (made(), tc.current_policy().int_dtype) == (tc.float16, own)
            assert made() is tc.float32

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


def test_short_lived_threads_and_streams_leave_nothing_behind():
    streams, dirty, ids = weakref.WeakSet(), [], set()

    def work():
        ids.add(threading.get_ident())
        if made() is not tc.float32:
            dirty.append(made())
        tc.current_stream().set_policy(float_dtype="f16")
        with tc.Stream(CPU, rounding="up") as stream:
            streams.update([stream, tc.current_stream(GPU1)])
        streams.add(tc.current_stream())
        tc.policy(threads=1).__enter__()  # left open

    def run(count):
        for _ in range(count // 50):
            threads = [threading.Thread(target=work) for _ in range(50)]
            for step in threading.Thread.start, threading.Thread.join:
                list(map(step, threads))
        gc.collect()
        return sys.getallocatedblocks()

    before = run(100)
    assert run(10_000) - before < 1000
    assert len(ids) < 10_000, "no id was reused, so this shows nothing"
    assert not dirty and not streams


def test_a_device_equals_its_names():
    assert [tc.device("cuda:0") == name for name in ("cuda", "cuda:0", "cuda:1", "?", 0)] == [
        *(True, True, False, False, False)
    ]
    assert tc.zeros(1).device in {"cpu"}


def test_a_long_line_of_inherited_scopes_can_be_freed():
    """As when each task starts the next one inside a scope."""
    scope, context = tc.policy(threads=1), contextvars.copy_context()
    for _ in range(500_000):
        context.run(scope.__enter__)
    del context
    assert "a scope" not in tc.current_policy().explain()
