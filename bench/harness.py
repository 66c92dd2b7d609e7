"""A benchmark row, and how one is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorcore as tc

Call = Callable[[], Any]

ROUNDS = 5
TURN_SECONDS = 0.04
# Longer than a scheduler's tick, at which the time of running threads is counted.
QUIET_SECONDS = 0.012


@dataclass
class Row:
    """One piece of work. `setup` runs only if the row is selected, and checks every result."""

    name: str
    target: float | None  # our speed over the best peer's
    setup: Callable[[], "Contest"]


@dataclass
class Contest:
    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    work: float | None = None  # values or operations per call; None reports the time of a call
    also_uncached: bool = False  # for large results: time it with the allocator's cache off too
    turn_seconds: float = TURN_SECONDS
    # For each resource of the machine, a measurement of the seconds that it alone would need.
    limits: dict[str, Callable[[], float]] = field(default_factory=dict)


def wait_for_idle_threads() -> None:
    """Threads spin after a call, OpenBLAS's for 0.1 s, and would slow the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(QUIET_SECONDS)
        if time.process_time() - before < QUIET_SECONDS / 10:
            return
    raise SystemExit("some threads never go idle; unset variables such as OMP_WAIT_POLICY")


def best_turn(call: Call, seconds: float = TURN_SECONDS) -> float:
    """The least seconds per call, over batches long enough to time."""
    best, batch = float("inf"), 1
    deadline = time.perf_counter() + seconds
    for turn in range(1 << 30):
        start = time.perf_counter()
        for _ in range(batch):
            call()
        stop = time.perf_counter()
        if stop - start < 1e-3:
            batch *= 2
        else:
            best = min(best, (stop - start) / batch)
        if stop > deadline and best < float("inf") and (turn > 0 or best > 0.2):
            break
    return best


def measure(contest: Contest, rounds: int = ROUNDS) -> dict[str, float]:
    """Each contender's best seconds per call. They take turns, so that noise falls on all."""
    calls = {"ours": contest.ours, **contest.peers}
    if contest.also_uncached:
        calls["uncached"] = tc.policy(allocator="direct")(contest.ours)
    best = dict.fromkeys([*calls, *contest.limits], float("inf"))
    for _ in range(rounds):
        leader = min((best[peer] for peer in contest.peers), default=0)
        for name, call in calls.items():
            # More turns cannot make a winner of a peer that is this far behind.
            if name not in contest.peers or best[name] <= 3 * leader:
                wait_for_idle_threads()
                best[name] = min(best[name], best_turn(call, contest.turn_seconds))
            for resource, limit in contest.limits.items() if name == "ours" else ():
                best[resource] = min(best[resource], limit(), limit())
    return best
