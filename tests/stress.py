"""Hard use of a whole process: `python tests/stress.py SCENARIO [LENGTH]`.

LENGTH multiplies the work. tests/test_stress.py runs each scenario at length 1.
"""

import faulthandler
import gc
import os
import pickle
import random
import resource
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

import tensorcore as tc

THREADS = 32
CPU = tc.device("cpu")
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def operations(rows):
    """Calls with fixed results, which between them reach every outer loop."""
    x = tc.random.default_rng(0).normal(size=(rows, 128), dtype="float32")
    narrow, quantized, index = x.astype("float8_e4m3fn"), tc.quantize(x, "mxfp4"), tc.FlatIndex(x)
    return {
        "cast": lambda: x.astype("int3"),
        "transposed cast": lambda: x.T.astype("float6_e2m3fn"),
        "arithmetic": lambda: tc.exp(narrow) * x,
        "sum": lambda: tc.sum(narrow, axis=0),
        "softmax": lambda: tc.softmax(x),
        "sort": lambda: tc.argsort(x[:, :16], axis=0),
        "gather": lambda: x[x[:, 0] > 0],
        "sample": lambda: tc.random.default_rng(1).normal(size=x.shape, dtype="bfloat16"),
        "quantize": lambda: tc.quantize(x, "nvfp4").dequantize("float16"),
        "product": lambda: x[:40] @ narrow.T,
        "thin product": lambda: x[0] @ quantized.T,
        "distances": lambda: tc.pairwise_distance(x[:8], narrow, "l1"),
        "knn": lambda: tc.knn(x[:20], quantized, 3)[1],
        "index": lambda: index.search(x[:8], 3)[1],
        "pickle": lambda: pickle.loads(pickle.dumps(narrow[1:])),
        "dlpack": lambda: tc.from_dlpack(x[::2]),
    }


class Mix:
    """Steps that any thread may take at any time. Each checks its own result."""

    def __init__(self):
        self.calls = list(operations(1024).values())
        self.expected = [call().tobytes() for call in self.calls]
        self.stream, self.rng = tc.Stream(CPU, int_dtype="int5"), tc.random.default_rng(2)
        self.other_stream = tc.Stream(CPU)
        self.packed = tc.zeros((64, THREADS), "uint3")
        self.index = tc.FlatIndex(tc.zeros((1, 8)))
        self.formats, self.draws, self.additions = {}, [], []
        self.steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]

    def step_compute(self, source, thread):
        number = source.randrange(len(self.calls))
        allocator = source.choice(("cached", "direct"))
        with tc.policy(threads=source.choice((1, 2, 5)), allocator=allocator):
            assert self.calls[number]().tobytes() == self.expected[number], number

    def step_scopes(self, source, thread):
        own, outer, inner = source.sample((tc.float16, tc.bfloat16, tc.float64, tc.float8_e5m2), 3)
        tc.current_stream().set_policy(float_dtype=own)
        for _ in range(20):
            with CPU.with_dtype(outer), self.stream:
                with tc.policy(float_dtype=inner):
                    assert tc.zeros(1).dtype is inner
                assert (tc.ones(1).dtype, tc.arange(2).dtype) == (outer, tc.int5)
            assert tc.zeros(1).dtype is own
        tc.current_stream().reset_policy()

    def step_shared_defaults(self, source, thread):
        """These fields change no result."""
        for _ in range(20):
            for layer in (CPU, self.stream):
                layer.set_policy(threads=source.randint(1, 4), allocator="direct")
            CPU.reset_policy()
            self.other_stream.reset_policy()
            with self.other_stream:
                assert tc.zeros(1).dtype is tc.float32
            tc.set_default_device(source.choice((None, CPU)))
        assert 1 <= tc.current_policy().threads <= 256
        tc.empty_cache()

    def step_register(self, source, thread):
        mantissa_bits, bias = source.randrange(1, 12), source.randrange(3, 60)
        name = f"m{mantissa_bits}b{bias}"
        format = tc.register_float(name, exponent_bits=4, mantissa_bits=mantissa_bits, bias=bias)
        assert self.formats.setdefault(name, format) is format is tc.DType.from_key(format.key)
        assert format in tc.dtypes() and tc.dtype(f"{name}x3") is format.with_lanes(3)
        value = tc.asarray([2.0**-bias * 3], format)
        assert (value + value.astype("float64")).item() == 2.0**-bias * 6

    def step_write_shared_bytes(self, source, thread):
        value = source.randrange(8)
        self.packed[:, thread] = value
        assert self.packed[:, thread].tolist() == [value] * 64

    def step_draw(self, source, thread):
        self.draws += self.rng.integers(2**62, size=2, dtype="int64").tolist()

    def step_add_to_an_index(self, source, thread):
        row = tc.full((1, 8), source.random(), "float32")
        self.index.add(row)
        self.additions.append(row)
        assert self.index.search(row, 1)[0].item() == 0

    def run(self, thread, steps):
        source = random.Random(thread)
        for _ in range(steps):
            source.choice(self.steps)(source, thread)

    def check_totals(self):
        assert len(set(self.draws)) == len(self.draws)
        assert len(self.index) == 1 + len(self.additions)
        assert len({format.key for format in self.formats.values()}) == len(self.formats)


@scenario
def threads(length):
    sys.setswitchinterval(1e-5)
    mix = Mix()
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(mix.run, range(THREADS), [40 * length] * THREADS))
    mix.check_totals()


@contextmanager
def in_the_background(actions):
    """Repeats each action on a thread of its own."""
    stop = threading.Event()

    def repeat(action):
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        running = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            stop.set()
    for future in running:
        future.result()


@scenario
def forks(length):
    """Each child takes every step that its parent's other threads were in the middle of."""
    warnings.simplefilter("ignore", DeprecationWarning)
    sys.setswitchinterval(1e-5)
    mix = Mix()
    for step in mix.steps:  # a fork during an import leaves Python's own locks held
        step(random.Random(0), 0)
    actions = [partial(step, random.Random(0), 0) for step in mix.steps]
    with in_the_background(actions):
        for number in range(12 * length):
            if (child := os.fork()) == 0:
                faulthandler.register(signal.SIGALRM, chain=True)
                signal.alarm(200)
                status = 1
                try:
                    for step in mix.steps:
                        step(random.Random(number), 1)
                    status = 0
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                os._exit(status)
            assert os.waitpid(child, 0)[1] == 0


def allocated():
    gc.collect()
    return tc.memory_stats()["allocated_bytes"]


@scenario
def interrupts(length):
    """Ctrl-C stops each kind of long call, and at any moment leaves everything in order."""
    heard = []

    def on_the_second_signal(*_):
        # Signals that wait for a call to end are heard as one.
        heard.append(True)
        if len(heard) == 2:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise KeyboardInterrupt

    def is_stopped(call, seconds):
        heard.clear()
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
            call()
        except KeyboardInterrupt:
            return True
        return False

    def repeatedly(call):
        while True:
            call()

    def repeated(*shape):
        return tc.broadcast_to(tc.linspace(1, 2, shape[-1], dtype="bfloat16"), shape)

    signal.signal(signal.SIGPROF, on_the_second_signal)
    calls = operations(1024)
    expected, before = {name: call().tobytes() for name, call in calls.items()}, allocated()
    long_calls = {
        "sum": lambda: tc.sum(repeated(2**27, 256)),
        "max down columns": lambda: tc.max(repeated(2**27, 256), axis=0),
        "product": lambda: repeated(2**13, 2**14) @ repeated(2**13, 2**14).T,
        "thin product": lambda: repeated(2**22, 2**18) @ repeated(2**18),
        "distances": lambda: tc.pairwise_distance(*[repeated(2**13, 2**14)] * 2, "l1"),
        "knn": lambda: tc.knn(repeated(2**12, 256), repeated(2**22, 256), 1, "l1"),
        "screened knn": lambda: tc.knn(repeated(2**12, 256), repeated(2**20, 256), 1),
    }
    for number, (name, call) in enumerate(long_calls.items()):
        with tc.policy(threads=1 + number % 2 * 2):
            assert is_stopped(call, 0.02), name
    source = random.Random(0)
    for name, call in list(calls.items()) * 4 * length:
        assert is_stopped(partial(repeatedly, call), source.uniform(1e-4, 4e-3))
        assert call().tobytes() == expected[name], name
    assert allocated() == before


def memory_figure(name):
    with open("/proc/self/status") as status:
        return 1024 * int(status.read().partition(f"{name}:")[2].split()[0])


@scenario
def failed_allocations(length):
    """Each call gets more and more room. Until that is enough, it must raise and leak nothing."""
    calls, refusals = operations(8192), 0
    limits = resource.getrlimit(resource.RLIMIT_AS)
    for name, call in calls.items():
        with tc.policy(threads=1):  # so that the pool has yet to start its threads
            expected = call().tobytes()
        before, room, result = allocated(), 0, None
        while result is None:
            tc.empty_cache()
            resource.setrlimit(resource.RLIMIT_AS, (memory_figure("VmSize") + room, limits[1]))
            try:
                with tc.policy(threads=3):
                    result = call()
            except MemoryError:
                refusals += 1
            resource.setrlimit(resource.RLIMIT_AS, limits)
            room += (128 << 10) // length + room // (4 * length)
        assert result.tobytes() == expected, name
        del result
        assert allocated() == before, name
    assert refusals > len(calls)


@scenario
def small_operations(length):
    x, array = tc.arange(8, dtype="float32"), np.ones(8, "f4")
    narrow, rng = x.astype("int4"), tc.random.default_rng(0)

    def in_a_scope():
        with tc.policy(float_dtype="bf16"):
            tc.zeros(8)

    def refused():
        with suppress(ValueError):
            x + narrow[:3]

    cheap = [
        *(lambda: x + x, lambda: x * 2.5, lambda: narrow[1:], lambda: x[3].item(), in_a_scope),
        *(lambda: x.astype("bf16"), lambda: tc.asarray(array), lambda: tc.asarray([1, 2])),
        *(x.tolist, x.__dlpack__, lambda: x @ x, lambda: tc.sum(x), lambda: narrow + narrow),
    ]
    others = [refused, x.numpy, lambda: rng.normal(size=4), *operations(8).values()]

    def run(count):
        calls = cheap * 40 + others
        for _ in range(count // len(calls) + 1):
            for call in calls:
                call()
        return allocated(), sys.getallocatedblocks(), memory_figure("VmRSS")

    before, after = run(50_000), run(1_000_000 * length)
    # The rarest call is made 1,800 times, so one object lost by each would show.
    assert after[0] == before[0] and after[1] - before[1] < 500, (before, after)
    assert after[2] - before[2] < 1 << 20, (before, after)


@scenario
def exit_while_in_use(length):
    """Others hold our memory in globals, cycles, capsules and threads that are still running."""

    class ReadsWhenFreed:
        def __init__(self, view):
            self.view, self.cycle = view, self

        def __del__(self, end=os._exit):
            if self.view[-1] != 1:
                end(3)

    def hand_over():
        while True:
            assert np.from_dlpack(tc.ones(1 << 16))[-1] == 1

    def compute(call):
        while True:
            call()

    shares = [np.from_dlpack, np.asarray, memoryview]
    np.held = [ReadsWhenFreed(share(tc.ones(size))) for share in shares for size in (4, 1 << 20)]
    sys.held = tc.ones(4).__dlpack__(), tc.ones(4).__dlpack__(max_version=(1, 0))
    CPU.set_policy(threads=3)
    threading.Thread(target=hand_over, daemon=True).start()
    for call in operations(1024).values():
        threading.Thread(target=compute, args=(call,), daemon=True).start()
    tc.policy(float_dtype="bf16").__enter__()
    time.sleep(0.1 * length)


if __name__ == "__main__":
    faulthandler.enable()
    SCENARIOS[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 1)
