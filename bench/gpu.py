"""Times the GPU beside torch, and prints each row against its target."""

import argparse
import faulthandler
import sys
import time
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any

import tensorcore as tc
from bench import gpu_rows
from bench.gpu_report import add_outcome, read_outcomes
from bench.gpu_rows import Call, Row, Sizes

ROUNDS = 3
TURN_SECONDS = 0.05
ROW_SECONDS = 60  # after this a logged row is taken to hang, and the process ends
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


def is_device_lost() -> bool:
    """After a kernel's fault, such as a bad address, every CUDA call of the process fails."""
    try:
        tc.current_stream("cuda").synchronize()
    except Exception:
        return True
    return False


def print_table(
    pattern: str,
    sizes: Sizes,
    torch: Any,
    turn_seconds: float = TURN_SECONDS,
    log: Path | None = None,
    title: str = "",
) -> bool:
    """On the default device. False if a row gave a wrong result or failed.

    Each line is added to `log` too, and rows that have been started there are left out.
    """

    def note(name: str, outcome: str, line: str) -> None:
        if outcome != "unfinished":
            print(line, flush=True)
        if log:
            add_outcome(log, name, outcome, line)

    started = read_outcomes(log) if log else {}
    copied, all_ran = copy_rate(torch, sizes, turn_seconds), True
    note("header", "passed", f"{title}A device copy moves {copied / 1e12:.3g} TB/s.\n\n{HEADER}")
    for row in gpu_rows.rows():
        if not fnmatch(row.name, f"*{pattern}*") or row.name in started:
            continue
        note(row.name, "unfinished", f"| {row.name} | **unfinished** | | | | |")
        if log:
            faulthandler.dump_traceback_later(ROW_SECONDS, exit=True)
        try:
            note(row.name, "passed", table_line(row, sizes, torch, copied, turn_seconds))
        except Exception as error:
            note(row.name, "failed", f"| {row.name} | **failed**: {error!r:.300} | | | | |")
            if is_device_lost():
                return False
            all_ran = False
        finally:
            faulthandler.cancel_dump_traceback_later()
        tc.empty_cache()
        torch.cuda.empty_cache()
    return all_ran


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--rows", default="", metavar="GLOB", help="only rows whose names hold it")
    parser.add_argument("--log", type=Path, help="adds each row to it, and skips those it has")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, at tiny sizes")
    arguments = parser.parse_args()
    if arguments.rehearse:
        title = "A rehearsal on the CPU, at tiny sizes: these figures mean nothing.\n"
        torch = import_module("torch")
        return int(not print_table(arguments.rows, gpu_rows.TINY, torch, 0, arguments.log, title))
    try:
        tc.zeros(1, device="cuda")
    except RuntimeError as error:
        print(f"Nothing was measured: {error}", file=sys.stderr)
        return 2
    torch = import_module("torch")
    if not torch.cuda.is_available():
        print(f"Nothing was measured: torch {torch.__version__} has no CUDA", file=sys.stderr)
        return 2
    title = f"{torch.cuda.get_device_name()}, torch {torch.__version__}.\n"
    with tc.policy(device="cuda"):
        passed = print_table(arguments.rows, gpu_rows.FULL, torch, log=arguments.log, title=title)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
