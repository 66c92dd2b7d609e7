"""Times the GPU beside torch, and prints each row against its target."""

import argparse
import sys
import time
from fnmatch import fnmatch
from importlib import import_module
from typing import Any

import tensorcore as tc
from bench import gpu_rows
from bench.gpu_rows import Call, Row, Sizes

ROUNDS = 3
TURN_SECONDS = 0.05
HEADER = "| Work | Ours | torch | Against | Ratio | Target |\n" + "|---" * 6 + "|"


def seconds_each(call: Call, times: int) -> float:
    """Calls are queued back to back, so whichever of the host and the GPU is slower sets the time.

    torch's default stream and ours are the same one.
    """
    stream = tc.current_stream()
    stream.synchronize()
    start = time.perf_counter()
    for _ in range(times):
        call()
    stream.synchronize()
    return (time.perf_counter() - start) / times


def best_seconds(calls: dict[str, Call], turn_seconds: float) -> dict[str, float]:
    """Each is warmed up, and then they take turns, so that changes of clock speed fall on all."""
    for call in calls.values():
        call()
    times = {name: 1 + int(turn_seconds / seconds_each(call, 1)) for name, call in calls.items()}
    turns = [{x: seconds_each(calls[x], times[x]) for x in calls} for _ in range(ROUNDS)]
    return {name: min(turn[name] for turn in turns) for name in calls}


def copy_rate(torch: Any, sizes: Sizes, turn_seconds: float) -> float:
    """Bytes read and written each second."""
    source = gpu_rows.in_torch(torch, gpu_rows.normal(sizes.side**2))
    seconds = best_seconds({"copy": source.clone}, turn_seconds)["copy"]
    return float(2 * source.nbytes / seconds)


def table_line(row: Row, sizes: Sizes, torch: Any, copied: float, turn_seconds: float) -> str:
    contest = row.setup(sizes)
    calls = {"ours": contest.ours}
    if contest.peer:
        calls[gpu_rows.TORCH] = contest.peer(torch)
    if contest.baseline:
        calls[row.against] = contest.baseline
    rates = {name: contest.work / each for name, each in best_seconds(calls, turn_seconds).items()}
    ours, peer = (
        f"{rates[name] / 1e12:.3g} {contest.unit}" if name in rates else ""
        for name in ("ours", gpu_rows.TORCH)
    )
    ratio = rates["ours"] / {gpu_rows.COPY: copied, gpu_rows.TERAFLOP: 1e12, **rates}[row.against]
    target = f"{row.target or ''}{' **missed**' if ratio < (row.target or 0) else ''}"
    return f"| {row.name} | {ours} | {peer} | {row.against} | {ratio:.2f} | {target} |"


def print_table(pattern: str, sizes: Sizes, torch: Any, turn_seconds: float = TURN_SECONDS) -> bool:
    """On the default device. False if a row gave a wrong result or failed; the rest still run."""
    copied, all_ran = copy_rate(torch, sizes, turn_seconds), True
    print(f"A device copy moves {copied / 1e12:.3g} TB/s.\n\n{HEADER}")
    for row in gpu_rows.rows():
        if not fnmatch(row.name, f"*{pattern}*"):
            continue
        try:
            line = table_line(row, sizes, torch, copied, turn_seconds)
        except Exception as error:
            line, all_ran = f"| {row.name} | **failed**: {error!r:.300} | | | | |", False
        print(line, flush=True)
        tc.empty_cache()
        torch.cuda.empty_cache()
    return all_ran


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--rows", default="", metavar="GLOB", help="only rows whose names hold it")
    arguments = parser.parse_args()
    try:
        tc.zeros(1, device="cuda")
    except RuntimeError as error:
        print(f"Nothing was measured: {error}", file=sys.stderr)
        return 2
    torch = import_module("torch")
    if not torch.cuda.is_available():
        print(f"Nothing was measured: torch {torch.__version__} has no CUDA", file=sys.stderr)
        return 2
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}.")
    with tc.policy(device="cuda"):
        passed = print_table(arguments.rows, gpu_rows.FULL, torch)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
