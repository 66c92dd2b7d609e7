"""Prints our speed over the best peer's for each row, beside its target."""

import argparse
import importlib
import os
import pkgutil
from fnmatch import fnmatch

# These slow the peers' BLAS, and are read when NumPy loads.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def rate(work: float | None, seconds: float) -> str:
    if work is None:
        return f"{seconds * 1e9:.0f} ns" if seconds < 1e-4 else f"{seconds * 1e3:.1f} ms"
    return f"{work / seconds / 1e9:.3g}"


def main() -> None:
    import tensorcore as tc
    from bench import harness, suites

    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(names)}")
    parser.add_argument("--rows", default="", metavar="GLOB", help="only rows whose names hold it")
    parser.add_argument("--targets", action="store_true", help="only rows that have a target")
    parser.add_argument("--rounds", type=int, default=harness.ROUNDS)
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite is called {', '.join(unknown)}")

    print(f"{tc.instruction_set()}, {tc.current_policy().threads} threads. Speeds are in G/s.\n")
    print("| Work | Ours | Best peer | Ratio | Target | Ratio, no cache |\n" + "|---" * 6 + "|")
    for suite in arguments.suites or names:
        for row in importlib.import_module(f"bench.suites.{suite}").rows():
            if not fnmatch(row.name, f"*{arguments.rows}*") or (
                arguments.targets and row.target is None
            ):
                continue
            contest = row.setup()
            seconds = harness.measure(contest, arguments.rounds)
            peer = min(contest.peers, key=seconds.__getitem__)
            ratio = seconds[peer] / seconds["ours"]
            missed = " **missed**" if row.target and ratio < row.target else ""
            cells = (
                row.name,
                rate(contest.work, seconds["ours"]),
                f"{peer} {rate(contest.work, seconds[peer])}",
                f"{ratio:.2f}",
                f"{row.target or ''}{missed}",
                f"{seconds[peer] / seconds['uncached']:.2f}" if contest.also_uncached else "",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
