"""A pytest plugin for a run that may be cut off: it logs each outcome at once, as a line of JSON.

Tests that the log shows as passed are left out.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from bench.gpu_report import read_outcomes

MOST_CHARACTERS = 3000  # from the end of a failure's text
PASSED = pytest.StashKey[set[str]]()


class OutcomeLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, test: str, outcome: str, text: str = "") -> None:
        entry = {"test": test, "outcome": outcome, "text": text[-MOST_CHARACTERS:]}
        with self.path.open("a") as log:
            log.write(f"{json.dumps(entry)}\n")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.add(report.nodeid, "failed", report.longreprtext)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.add(nodeid, "unfinished")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.add(report.nodeid, report.outcome, report.longreprtext)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcome-log", type=Path, required=True)


def pytest_configure(config: pytest.Config) -> None:
    # xdist's workers pass their reports to the first process.
    if hasattr(config, "workerinput"):
        config.stash[PASSED] = set(config.workerinput["passed"])
        return
    path = config.getoption("--outcome-log")
    earlier = read_outcomes(path)
    config.stash[PASSED] = {test for test in earlier if earlier[test]["outcome"] == "passed"}
    config.pluginmanager.register(OutcomeLog(path))


def pytest_configure_node(node: Any) -> None:
    """A worker that replaces a crashed one must collect the same tests as the others did."""
    node.workerinput["passed"] = list(node.config.stash[PASSED])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Every function's first case runs before any function's second, to cover the most soonest."""
    cases: Counter[str] = Counter()

    def case_number(item: pytest.Item) -> int:
        function = item.nodeid.partition("[")[0]
        cases[function] += 1
        return cases[function]

    left = (item for item in items if item.nodeid not in config.stash[PASSED])
    items[:] = sorted(left, key=case_number)
