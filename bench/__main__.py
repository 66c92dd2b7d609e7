"""Prints our speed over the best peer's for each row, beside its target."""

import argparse
import importlib
import os
import pkgutil
from fnmatch import fnmatch
from pathlib import Path

# These slow the peers' BLAS, and are read when NumPy loads.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def main() -> None:
    import tensorcore as tc
    from bench import harness, results, suites

    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(names)}")
    parser.add_argument("--rows", default="", metavar="GLOB", help="only rows whose names hold it")
    parser.add_argument("--targets", action="store_true", help="only rows that have a target")
    parser.add_argument("--rounds", type=int, default=harness.ROUNDS)
    parser.add_argument("--save", type=Path, metavar="JSON", help="add the results to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite is called {', '.join(unknown)}")

    print(f"{tc.instruction_set()}, {tc.current_policy().threads} threads. Speeds are in G/s.\n")
    print(results.HEADER)
    for suite in arguments.suites or names:
        for row in importlib.import_module(f"bench.suites.{suite}").rows():
            if not fnmatch(row.name, f"*{arguments.rows}*") or (
                arguments.targets and row.target is None
            ):
                continue
            contest = row.setup()
            seconds = harness.measure(contest, arguments.rounds)
            peer = min(contest.peers, key=seconds.__getitem__)
            limit = max(contest.limits, key=seconds.__getitem__, default=None)
            result = results.Result(
                suite=suite,
                name=row.name,
                target=row.target,
                work=contest.work,
                seconds=seconds["ours"],
                peer=peer,
                peer_seconds=seconds[peer],
                uncached_seconds=seconds.get("uncached"),
                limit=limit,
                limit_seconds=seconds[limit] if limit else 0,
            )
            print(result.line(), flush=True)
            if arguments.save:
                results.save(arguments.save, result)


if __name__ == "__main__":
    main()
