"""The GPU benchmark, at a tiny size, so that it is ready for a GPU. No time is looked at."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tensorcore as tc

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    import bench.gpu

    return bench


def test_each_row_checks_and_runs_its_own_side(bench, gpu):
    with tc.policy(device=gpu):
        for row in bench.gpu_rows.rows():
            contest = row.setup(bench.gpu_rows.TINY)
            for call in filter(None, (contest.ours, contest.baseline)):
                assert bench.gpu.seconds_each(call, 1) > 0, row.name


def test_the_table_has_every_row_beside_torch(bench, capsys):
    """On the CPU, where torch can run too."""
    torch = pytest.importorskip("torch")
    passed = bench.gpu.print_table("", bench.gpu_rows.TINY, torch, turn_seconds=0)
    torch.set_float32_matmul_precision("highest")
    table = capsys.readouterr().out
    assert passed, table
    assert all(f"\n| {row.name} | " in table for row in bench.gpu_rows.rows())


def test_a_wrong_result_fails_its_row_alone(bench, capsys, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(tc, "matmul", lambda a, b, **_: -(a @ b))
    assert not bench.gpu.print_table("bfloat16", bench.gpu_rows.TINY, torch, turn_seconds=0)
    (failed,) = (line for line in capsys.readouterr().out.splitlines() if "failed" in line)
    assert failed.startswith("| matmul, bfloat16 |")


def test_with_no_gpu_it_says_so_in_one_line():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "bench.gpu"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Nothing was measured: cannot use cuda")
    assert done.stderr.count("\n") == 1


SAMPLE_TESTS = """
import os, signal, time, pytest

def pytest_addoption(parser):
    parser.addoption("--device")

@pytest.mark.parametrize("case", range(2))
def test_passes(case):
    pass

def test_fails():
    assert 6 * 7 == 43

def test_is_cut_off():
    if not os.path.exists(__file__ + ".pid"):
        with open(__file__ + ".pid", "w") as file:
            file.write(str(os.getpid()))
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(600)
"""


def test_a_report_that_is_cut_off_keeps_its_results_and_resumes(tmp_path):
    for name in ("conftest.py", "test_sample.py"):
        (tmp_path / name).write_text(SAMPLE_TESTS)
    command = [sys.executable, "-m", "bench.gpu_report", tmp_path, "--out", tmp_path]
    command += ["--skip=build", "--skip=benchmark", "--workers=0"]

    def report(*options):
        assert subprocess.run([*command, *options], cwd=ROOT, timeout=300).returncode
        return (tmp_path / "report.md").read_text()

    first = report()
    assert "## Tests: cut off" in first
    assert "1 failed, 1 passed, 1 unfinished" in first
    assert "assert (6 * 7) == 43" in first
    assert "1 failed, 3 passed\n" in report("--resume")
    assert (tmp_path / "tests.jsonl").read_text().count("test_passes[0]") == 1  # not run again
    assert not Path("/proc", (tmp_path / "test_sample.py.pid").read_text(), "cwd").exists()


BREAKING_TESTS = """
from bench import outcome_log

broken = []
outcome_log.is_device_lost = lambda: bool(broken)

def test_breaks_the_context():
    broken.append(True)
    raise RuntimeError("an illegal address")

def test_comes_after():
    assert not broken
"""


def test_a_worker_whose_context_is_broken_is_replaced(tmp_path):
    (tmp_path / "conftest.py").write_text(SAMPLE_TESTS)
    (tmp_path / "test_sample.py").write_text(BREAKING_TESTS)
    command = [sys.executable, "-m", "bench.gpu_report", tmp_path, "--out", tmp_path]
    command += ["--skip=build", "--skip=benchmark", "--workers=1"]
    assert subprocess.run(command, cwd=ROOT, timeout=300).returncode
    outcomes = (tmp_path / "report.md").read_text().partition("1 failed, 1 passed\n\n")[2]
    assert "RuntimeError: an illegal address" in outcomes


def test_the_benchmark_goes_on_after_a_row_that_ends_its_process(bench, tmp_path):
    import bench.gpu_report as reporting

    script = """
import sys, pathlib
from bench.gpu_report import add_outcome, read_outcomes
log = pathlib.Path(sys.argv[1])
for row in sorted({"a", "b", "c"} - read_outcomes(log).keys()):
    add_outcome(log, row, "unfinished" if row == "b" else "passed", f"row {row}")
    assert row != "b"
"""
    report, now = reporting.Report(tmp_path), time.monotonic()
    state = reporting.run_benchmark(report, ["-c", script, report.rows], now, now + 300)
    assert state == "failed" and "row a\nrow b\nrow c\n" in (tmp_path / "report.md").read_text()
