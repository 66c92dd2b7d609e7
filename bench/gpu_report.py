"""Builds a checkout, times it on a GPU, runs the device tests, and writes a report.

It needs no network and no earlier build. Each step has a deadline, and each result reaches the
report within seconds, so a run that is cut off keeps what it has learned.
"""

import argparse
import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / "build" / "wheels"  # the machine's own packages may be read-only
LIMIT_SECONDS = 570
# In order, each with the most that it gets of the time that is left. Nothing runs without a build.
STEPS = {"wheels": 0.1, "build": 1, "checks": 0.25, "benchmark": 0.5, "tests": 1}
# The checks are of what only a GPU can show: its driver, CuPy, cuBLAS and inline PTX.
CHECKS = ["tests/cuda"]
TESTS = ["tests/ops", "tests/index/test_editing.py", "tests/index/test_radius.py"]
TESTS += ["tests/core/test_asarray.py", "tests/core/test_views.py"]
NEED_NO_GPU = [f"tests/cuda/test_{name}.py" for name in ("cubins", "harness", "gpu_benchmark")]
# Most of the tests' time goes to compiling kernels, and each worker has a CUDA context.
MOST_WORKERS = 16
MOST_FAILURES = 50  # that the report shows in full
# The CPU only checks the GPU's results, so one instruction set is enough.
INSTRUCTION_SET = "avx2" if platform.machine() == "x86_64" else "neon"
PACKAGES = re.compile(r"cu(py|da).*|nvidia.(cublas|cuda.nvrtc).*|torch|numpy|cython|pytest.*")


class Report:
    def __init__(self, folder: Path) -> None:
        self.folder, self.steps = folder, dict.fromkeys(STEPS, "not run")
        self.outcomes, self.rows = folder / "tests.jsonl", folder / "benchmark.jsonl"
        found = {f"{each.name.lower()} {each.version}" for each in metadata.distributions()}
        versions = sorted(each for each in found if PACKAGES.fullmatch(each.split()[0]))
        self.machine = [
            f"GPU: {gpu_names()}",
            f"Host: {platform.platform()}, {os.cpu_count()} cores",
            f"Python {platform.python_version()}, {', '.join(versions)}",
        ]

    def log(self, step: str) -> Path:
        return self.folder / f"{step}.log"

    def write(self) -> None:
        lines = ["# tensorcore on a GPU", "", *(f"- {fact}" for fact in self.machine), ""]
        for step, state in self.steps.items():
            lines += [f"## {step.capitalize()}: {state}", ""]
            log = self.log(step)
            text = log.read_text(errors="replace") if log.exists() else ""
            if state.startswith("failed"):
                lines += ["```", *text.splitlines()[-30:], "```", ""]
            if step == "benchmark":
                lines += describe_rows(read_outcomes(self.rows))
        draft = self.folder / "report.tmp"
        draft.write_text("\n".join([*lines, *describe_tests(read_outcomes(self.outcomes)), ""]))
        draft.replace(self.folder / "report.md")


def gpu_names() -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"unknown ({error})"
    return "; ".join(done.stdout.splitlines())


def read_outcomes(path: Path) -> dict[str, dict[str, str]]:
    """The last entry of each test or row. A line that was cut short is left out."""
    entries = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):
            entry = json.loads(line)
            entries[entry["test"]] = entry
    return entries


def add_outcome(path: Path, test: str, outcome: str, text: str = "") -> None:
    with path.open("a") as log:
        log.write(f"{json.dumps({'test': test, 'outcome': outcome, 'text': text})}\n")


def keep_outcomes(path: Path, *outcomes: str) -> None:
    """Forgets the other tests or rows, which will therefore run again."""
    kept = [entry for entry in read_outcomes(path).values() if entry["outcome"] in outcomes]
    draft = path.with_suffix(".tmp")
    draft.write_text("".join(f"{json.dumps(entry)}\n" for entry in kept))
    draft.replace(path)


def describe_rows(entries: dict[str, dict[str, str]]) -> list[str]:
    return [*(entry["text"] for entry in entries.values()), ""]


def describe_tests(entries: dict[str, dict[str, str]]) -> list[str]:
    counts = Counter(entry["outcome"] for entry in entries.values())
    lines = [", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())), ""]
    lines += [f"- unfinished: `{x}`" for x in entries if entries[x]["outcome"] == "unfinished"]
    # The cases of one function mostly fail alike, so only its first is shown.
    failures: dict[str, list[dict[str, str]]] = {}
    for test, entry in entries.items():
        if entry["outcome"] == "failed":
            failures.setdefault(test.partition("[")[0], []).append(entry)
    for number, (first, *others) in enumerate(failures.values()):
        lines += ["", f"### `{first['test']}`" + f" and {len(others)} more" * bool(others)]
        lines += ["", "```", first["text"], "```"] if number < MOST_FAILURES else []
    return lines


def run_step(report: Report, step: str, arguments: list[Any], start: float, end: float) -> str:
    """Runs Python with these arguments until `end` at most, and keeps the report current."""
    with report.log(step).open("a") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=ROOT,
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        while process.poll() is None and (now := time.monotonic()) < end:
            report.steps[step] = f"unfinished after {now - start:.0f} s"
            report.write()
            with suppress(subprocess.TimeoutExpired):
                process.wait(min(2, end - now))
    finally:
        # pytest exits with 5 if every test has been left out.
        state = {None: "cut off", 0: "passed", 5: "passed"}.get(process.poll(), "failed")
        # Compilers and pytest's workers are in the group too, and a hung kernel ignores Ctrl-C.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        report.steps[step] = f"{state} after {time.monotonic() - start:.0f} s"
        report.write()
    return state


def run_benchmark(report: Report, arguments: list[Any], start: float, end: float) -> str:
    """A row that hangs or breaks the GPU's context ends its process. A new one takes the rest."""
    states: list[str] = []
    while True:
        before = len(read_outcomes(report.rows))
        states.append(run_step(report, "benchmark", arguments, start, end))
        if states[-1] != "failed" or len(read_outcomes(report.rows)) == before:
            break
    if states[-1] == "passed" and "failed" in states:
        report.steps["benchmark"] = f"failed after {time.monotonic() - start:.0f} s"
        report.write()
        return "failed"
    return states[-1]


def commands(arguments: argparse.Namespace, report: Report) -> dict[str, list[Any]]:
    """Those of the steps that are to run."""
    pytest = ["-m", "pytest", "-p", "bench.outcome_log", f"--outcome-log={report.outcomes}"]
    pytest += [f"--device={arguments.device}", "-q", "--tb=short", f"-n{arguments.workers}"]
    # Workers take one test at a time, so that the order holds. Any that crashes is replaced.
    pytest += ["--maxschedchunk=1", "--max-worker-restart=1000", "--continue-on-collection-errors"]
    pytest += [f"--ignore={path}" for path in NEED_NO_GPU]
    rehearsal = ["--rehearse"] * (arguments.device == "emulated")
    found: dict[str, list[Any]] = {
        "build": ["setup.py", "--quiet", "build_ext", "--inplace"],
        "benchmark": ["-m", "bench.gpu", f"--log={report.rows}", *rehearsal],
        "tests": [*pytest, *(arguments.tests or CHECKS + TESTS)],
    }
    if not arguments.tests:
        found["checks"] = [*pytest, *CHECKS]
    if arguments.wheels:
        install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--upgrade"]
        found["wheels"] = [*install, "--target", WHEELS, *arguments.wheels.resolve().glob("*.whl")]
    return {step: found[step] for step in STEPS if step in found and step not in arguments.skip}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_report", description=__doc__)
    add = parser.add_argument
    add("tests", nargs="*", help="paths for pytest, in place of the checks and the tests")
    add("--out", type=Path, default=ROOT / "build" / "gpu_report", help="the report's folder")
    add("--seconds", type=float, default=LIMIT_SECONDS, help="the limit for the whole run")
    add("--wheels", type=Path, metavar="FOLDER", help="packages that the machine lacks")
    add("--skip", choices=STEPS, action="append", default=[])
    add("--resume", action="store_true", help="leave out the tests and rows that have passed")
    add("--device", choices=("cuda", "emulated"), default="cuda", help="emulated needs no GPU")
    add("--workers", type=int, default=min(os.cpu_count() or 1, MOST_WORKERS))
    arguments = parser.parse_args()
    if arguments.wheels and not any(arguments.wheels.glob("*.whl")):
        parser.error(f"there is no wheel in {arguments.wheels}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    os.environ.setdefault("TENSORCORE_BUILD_ISAS", INSTRUCTION_SET)
    paths = [str(ROOT), os.environ.get("PYTHONPATH"), arguments.wheels and str(WHEELS)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    arguments.out.mkdir(parents=True, exist_ok=True)
    report = Report(arguments.out.resolve())
    for path in (report.outcomes, report.rows):
        keep_outcomes(path, *(("passed", "skipped") if arguments.resume else ()))
    for step in STEPS:
        report.log(step).unlink(missing_ok=True)
    print(f"The report is {report.folder / 'report.md'}", flush=True)
    report.write()

    states, steps = {}, commands(arguments, report)
    for step, command in steps.items():
        start = time.monotonic()
        end = start + (deadline - start) * (1 if step == [*steps][-1] else STEPS[step])
        if step == "benchmark":
            states[step] = run_benchmark(report, command, start, end)
        else:
            states[step] = run_step(report, step, command, start, end)
        print(f"{step}: {report.steps[step]}", flush=True)
        if step == "build" and states[step] != "passed":
            break
    if "tests" in states and states.get("checks") == "cut off":  # the tests took up the rest
        del states["checks"]
    has_failures = any(x["outcome"] == "failed" for x in read_outcomes(report.outcomes).values())
    return int(has_failures or any(state != "passed" for state in states.values()))


if __name__ == "__main__":
    sys.exit(main())
