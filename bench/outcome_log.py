"""A pytest plugin for a run that may be cut off: it logs each outcome at once, as a line of JSON.

Tests that the log shows as finished are left out.
"""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from bench.gpu import is_device_lost
from bench.gpu_report import add_outcome, read_outcomes

MOST_CHARACTERS = 3000  # from the end of a failure's text
FINISHED = pytest.StashKey[set[str]]()


class OutcomeLog:
    def __init__(self, path: Path) -> None:
        self.path, self.failed = path, set[str]()

    def add(self, test: str, outcome: str, text: str = "") -> None:
        """A test's first failure has the cause. Its teardown or its worker's exit may follow."""
        if test not in self.failed:
            add_outcome(self.path, test, outcome, text[-MOST_CHARACTERS:])
        if outcome == "failed":
            self.failed.add(test)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.add(report.nodeid, "failed", report.longreprtext)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.add(nodeid, "unfinished")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.add(report.nodeid, report.outcome, report.longreprtext)


class WorkerGuard:
    """Ends a worker whose CUDA context is broken, or it would fail all the tests that are left."""

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and is_device_lost():
            os._exit(1)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcome-log", type=Path, required=True)


def pytest_configure(config: pytest.Config) -> None:
    # xdist's workers pass their reports to the first process.
    if hasattr(config, "workerinput"):
        config.stash[FINISHED] = set(config.workerinput["finished"])
        config.pluginmanager.register(WorkerGuard())
        return
    path = config.getoption("--outcome-log")
    earlier = read_outcomes(path)
    config.stash[FINISHED] = {x for x in earlier if earlier[x]["outcome"] != "unfinished"}
    config.pluginmanager.register(OutcomeLog(path))


def pytest_configure_node(node: Any) -> None:
    """A worker that replaces a crashed one must collect the same tests as the others did."""
    node.workerinput["finished"] = list(node.config.stash[FINISHED])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Every function's first case runs before any function's second, to cover the most soonest."""
    cases: Counter[str] = Counter()

    def case_number(item: pytest.Item) -> int:
        function = item.nodeid.partition("[")[0]
        cases[function] += 1
        return cases[function]

    left = (item for item in items if item.nodeid not in config.stash[FINISHED])
    items[:] = sorted(left, key=case_number)
