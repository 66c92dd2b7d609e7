"""Saved results become the manual's tables and chart."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def results(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return importlib.import_module("bench.results")


def test_a_row_measured_again_replaces_itself_in_its_table(results, tmp_path):
    path = tmp_path / "results.json"
    for suite, seconds in (("casts", 1.0), ("other", 1.0), ("casts", 4.0)):
        results.save(path, results.Result(suite, "row", 0.8, 8e9, seconds, "peer", 2.0, None))
    kept = "text\n<!-- bench unmeasured -->\nkept\n<!-- end -->\n"
    page = results.with_tables(
        f"<!-- bench casts -->\nold\n<!-- end -->\n{kept}", results.load(path)
    )
    rows = [line for line in page.splitlines() if line.startswith("| row")]
    assert rows == ["| row | 2 | peer 4 | 0.50 | 0.8 **missed** |  |"]
    assert "old" not in page and page.endswith(kept)


def test_the_chart_counts_the_losses(results, tmp_path):
    rows = [results.Result("casts", "row", 1, None, time, "peer", 2.0, None) for time in (1, 1, 4)]
    importlib.import_module("bench.chart").draw(rows, tmp_path / "ratios.svg")
    assert "2 of 3" in (tmp_path / "ratios.svg").read_text()
