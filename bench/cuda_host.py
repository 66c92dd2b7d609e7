"""The host's time for a repeated call on `cuda`, with a CuPy that does nothing. It needs no GPU.

What CuPy and the driver take is not in these figures.
"""

import ctypes
import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy

import tensorcore as tc
from bench.harness import Call, best_turn
from tensorcore._backend.cuda.runtime import compiler, library

TARGET_SECONDS, SEARCH_TARGET_SECONDS = 8e-6, 100e-6
ROUNDS = 10
VARIANTS = 2000  # of a call whose sizes change: more than the plans that a GPU keeps


def nothing(*arguments: Any, **options: Any) -> None:
    pass


class Stream:
    ptr, done = 1, True
    synchronize = wait_event = nothing

    def __init__(self, non_blocking: bool = False) -> None:
        self.ptr += non_blocking

    @classmethod
    def from_external(cls, source: object) -> "Stream":
        return cls()

    def use(self) -> "Stream":
        return self

    def record(self, event: Any) -> Any:
        return event


def install_idle_cupy() -> None:
    stream, event = Stream(), SimpleNamespace(done=True)
    staging = ctypes.create_string_buffer(1 << 20)
    pinned = SimpleNamespace(ptr=ctypes.addressof(staging), owner=staging)
    addresses = itertools.count(1 << 40, 1 << 30)  # arrays that overlapped would be copied
    pool = SimpleNamespace(malloc=lambda size: SimpleNamespace(ptr=next(addresses)))
    pinned_pool = SimpleNamespace(malloc=lambda size: pinned)
    device = SimpleNamespace(compute_capability="90", attributes={"MultiProcessorCount": 132})
    cupy = SimpleNamespace(
        RawModule=lambda path: SimpleNamespace(get_function=lambda name: nothing),
        get_default_memory_pool=lambda: pool,
        get_default_pinned_memory_pool=lambda: pinned_pool,
        cuda=SimpleNamespace(
            Device=lambda index: device,
            Event=lambda disable_timing: event,
            Stream=Stream,
            get_current_stream=lambda: stream,
            cublas=SimpleNamespace(
                create=nothing, destroy=nothing, setMathMode=nothing, gemmEx=nothing
            ),
            runtime=SimpleNamespace(
                getDevice=lambda: 0,
                getDeviceCount=lambda: 1,
                memcpyAsync=nothing,
                memcpyHostToDevice=1,
                memsetAsync=nothing,
            ),
        ),
    )
    library.import_cupy = lambda: cupy
    library.import_driver = lambda: SimpleNamespace(cuInit=lambda flags: (0,))
    compiler.check_gpu = nothing
    compiler.cubin_path = lambda kernel, architecture: kernel.name


def in_turn(variants: Iterable[Call]) -> Call:
    """A call of the next variant. Each has been called once."""
    ready = list(variants)
    for call in ready:
        call()
    turns = itertools.cycle(ready)
    return lambda: next(turns)()


def index_searches(x: Any) -> dict[str, Call]:
    rows, rng = tc.empty((12_000, 1024), device="cuda"), numpy.random.default_rng(0)
    few, index = x[:8], tc.FlatIndex(rows[:10_000], copy=False)
    masks = [rng.permutation(10_000) < 5000 + count for count in range(VARIANTS)]
    lists = [rng.choice(10_000, 10 + count % 1200, replace=False) for count in range(VARIANTS)]

    def grown(count: int, additions: int) -> Any:
        own = tc.FlatIndex(rows[: 10_000 + count], copy=False)
        for added in range(additions):
            own.add(rows[: (2000 + count) >> added], copy=False)
        return own

    def of_each_size(additions: int) -> Call:
        return in_turn(partial(grown(n, additions).search, few, 10) for n in range(VARIANTS))

    return {
        "`index.search(x[:8], 10)`, a new size at each call": of_each_size(0),
        "the same, in three segments": of_each_size(2),
        "`index.search(x[:8], 10, mask)`, a new mask": in_turn(
            partial(index.search, few, 10, mask) for mask in masks
        ),
        "`index.search(x, 10, mask)`, a new mask, prefiltered": in_turn(
            partial(index.search, x, 10, mask) for mask in masks
        ),
        "`index.search(x[:8], 10, among=ids)`, 10 to 1,200 new ids": in_turn(
            partial(index.search, few, 10, among=ids) for ids in lists
        ),
    }


def calls() -> Iterator[tuple[str, Call, float | None]]:
    """Each with its name and its target."""
    x, y = (tc.empty((1024, 1024), device="cuda") for _ in range(2))
    half, row = tc.empty((1024, 1024), "bfloat16", device="cuda"), x[0]
    targeted: dict[str, Call] = {
        "`x + y`": lambda: x + y,
        "`x + y`, bfloat16": lambda: half + half,
        "`x * 2.5`": lambda: x * 2.5,
        "`x.T + row`": partial(tc.add, x.T, row),
        "`exp(x)`": partial(tc.exp, x),
        "cast to float8_e4m3fn": partial(x.astype, "float8_e4m3fn"),
        "stochastic cast to bfloat16": partial(x.astype, "bfloat16", rounding="stochastic"),
        "`sum(x)`, two launches": partial(tc.sum, x),
        "`sum(x, axis=1)`": partial(tc.sum, x, axis=1),
        "`ones`": partial(tc.ones, (1024, 1024), device="cuda"),
        "`zeros`": partial(tc.zeros, (1024, 1024), device="cuda"),
    }
    for name, call in targeted.items():
        yield name, call, TARGET_SECONDS
    yield "`x @ y`", lambda: x @ y, None
    few, rows = x[:8], tc.empty((100_000, 1024), "bfloat16", device="cuda")
    searches: dict[str, Call] = {
        "`knn(x[:8], y, 10)`": partial(tc.knn, few, y, 10),
        "`knn(x, y, 10)`, prefiltered": partial(tc.knn, x, y, 10),
        "`knn(x, y, 10)`, prefiltered, cosine": partial(tc.knn, x, y, 10, "cosine"),
        "`knn(x[:8], rows, 10)`, 100,000 rows": partial(tc.knn, few, rows, 10),
        "`knn(x, rows, 10)`, prefiltered, 100,000 rows": partial(tc.knn, x, rows, 10),
    }
    for name, call in (searches | index_searches(x)).items():
        yield name, call, SEARCH_TARGET_SECONDS


def main() -> None:
    install_idle_cupy()
    rows = list(calls())
    turns = [[best_turn(call, 0.01) for _, call, _ in rows] for _ in range(ROUNDS)]
    # From its second stream on, a GPU records an event after each call.
    with tc.Stream("cuda"):
        others = [[best_turn(call, 0.01) for _, call, _ in rows] for _ in range(ROUNDS)]
    print("| Call | µs | On a second stream | Target |\n|---|---|---|---|")
    for number, (name, _, target) in enumerate(rows):
        alone, second = (min(turn[number] for turn in each) for each in (turns, others))
        goal = f"{target * 1e6:.0f}{' **missed**' * (alone > target)}" if target else ""
        print(f"| {name} | {alone * 1e6:.1f} | {second * 1e6:.1f} | {goal} |")


if __name__ == "__main__":
    main()
