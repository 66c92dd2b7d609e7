"""Draws the chart and refills the tables of docs/performance.md, from saved results."""

import argparse
from pathlib import Path

from bench import chart, results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", type=Path, help="a file from `python -m bench --save`")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments = parser.parse_args()
    measured = results.load(arguments.results)
    chart.draw(measured, arguments.docs / "ratios.png")
    page = arguments.docs / "performance.md"
    page.write_text(results.with_tables(page.read_text(), measured))


if __name__ == "__main__":
    main()
