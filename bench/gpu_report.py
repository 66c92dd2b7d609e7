"""Builds a checkout, times it on a GPU, runs the device tests, and writes a report.

It needs no network and no earlier build. Each result reaches the report within seconds, so a run
that is cut off keeps what it has learned.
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
STEPS = ("build", "benchmark", "tests")
LIMIT_SECONDS = 570
BENCHMARK_SHARE = 0.45  # of the time that the build leaves
# Most of the tests' time goes to compiling kernels, and each worker has a CUDA context.
MOST_WORKERS = 16
MOST_FAILURES = 50  # that the report shows in full
# The CPU only checks the GPU's results, so one instruction set is enough.
INSTRUCTION_SET = "avx2" if platform.machine() == "x86_64" else "neon"
PACKAGES = re.compile(r"cu(py|da).*|nvidia.(cublas|cuda.nvrtc).*|torch|numpy|cython|pytest.*")


class Report:
    def __init__(self, folder: Path) -> None:
        self.folder, self.steps = folder, dict.fromkeys(STEPS, "not run")
        self.outcomes = folder / "tests.jsonl"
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
            if step == "benchmark":
                lines += [text]
            elif state.startswith("failed"):
                lines += ["```", *text.splitlines()[-30:], "```", ""]
        draft = self.folder / "report.tmp"
        draft.write_text("\n".join([*lines, *describe_tests(read_outcomes(self.outcomes)), ""]))
        draft.replace(self.folder / "report.md")


def gpu_names() -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"unknown ({error})"
    return "; ".join(done.stdout.splitlines())


def read_outcomes(path: Path) -> dict[str, dict[str, str]]:
    """Each test's last entry. A line that was cut short is left out."""
    entries = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):
            entry = json.loads(line)
            entries[entry["test"]] = entry
    return entries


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


def run_step(report: Report, step: str, arguments: list[Any], seconds: float) -> bool:
    """Runs Python with these arguments, and keeps the report current meanwhile."""
    start = time.monotonic()
    with report.log(step).open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=ROOT,
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        while process.poll() is None and time.monotonic() < start + seconds:
            report.steps[step] = f"unfinished after {time.monotonic() - start:.0f} s"
            report.write()
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
    finally:
        state = {None: "cut off", 0: "passed"}.get(process.poll(), "failed")
        # Compilers and pytest's workers are in the group too, and a hung kernel ignores Ctrl-C.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        report.steps[step] = f"{state} after {time.monotonic() - start:.0f} s"
        report.write()
        print(f"{step}: {report.steps[step]}", flush=True)
    return state == "passed"


def add_wheels(folder: Path) -> None:
    """For this run only: the machine's own packages may be read-only."""
    target = ROOT / "build" / "wheels"
    install = ["pip", "install", "--quiet", "--no-index", "--no-deps", "--upgrade", "--target"]
    subprocess.run([sys.executable, "-m", *install, target, *folder.glob("*.whl")], check=True)
    os.environ["PYTHONPATH"] += f"{os.pathsep}{target}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_report", description=__doc__)
    add = parser.add_argument
    add("tests", nargs="*", default=["tests/cuda", "tests/ops"], help="paths for pytest")
    add("--out", type=Path, default=ROOT / "build" / "gpu_report", help="the report's folder")
    add("--seconds", type=float, default=LIMIT_SECONDS, help="the limit for the whole run")
    add("--wheels", type=Path, metavar="FOLDER", help="packages that the machine lacks")
    add("--skip", choices=STEPS, action="append", default=[])
    add("--resume", action="store_true", help="leave out the tests that have passed in --out")
    add("--device", choices=("cuda", "emulated"), default="cuda", help="for the tests")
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
    paths = [str(ROOT), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if arguments.wheels:
        add_wheels(arguments.wheels)
    arguments.out.mkdir(parents=True, exist_ok=True)
    report = Report(arguments.out.resolve())
    if not arguments.resume:
        for path in (report.outcomes, *map(report.log, STEPS)):
            path.unlink(missing_ok=True)
    print(f"The report is {report.folder / 'report.md'}", flush=True)
    report.write()

    tests = ["-m", "pytest", "-p", "bench.outcome_log", f"--outcome-log={report.outcomes}"]
    tests += [f"--device={arguments.device}", f"-n{arguments.workers}", "-q", "--tb=short"]
    steps = [
        ("build", ["setup.py", "--quiet", "build_ext", "--inplace"], 1),
        ("benchmark", ["-m", "bench.gpu"], 1 if "tests" in arguments.skip else BENCHMARK_SHARE),
        ("tests", [*tests, "--continue-on-collection-errors", *arguments.tests], 1),
    ]
    passed = True
    for step, command, share in steps:
        if step not in arguments.skip:
            passed &= run_step(report, step, command, share * (deadline - time.monotonic()))
            if step == "build" and not passed:
                break
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
