"""What a run measured: as JSON, and as the tables of docs/performance.md."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

HEADER = "| Work | Ours | Best peer | Ratio | Target | No cache |\n" + "|---" * 6 + "|"
# A longer table is cut down to its lowest ratios.
LONGEST_TABLE, LOWEST_SHOWN = 100, 20


@dataclass
class Result:
    suite: str
    name: str
    target: float | None
    work: float | None  # values or operations per call
    seconds: float
    peer: str
    peer_seconds: float
    uncached_seconds: float | None
    limit: str | None = None  # the resource that would take longest, and how long
    limit_seconds: float = 0

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target

    def rate(self, seconds: float) -> str:
        if self.work is not None:
            return f"{float(f'{self.work / seconds / 1e9:.3g}'):g}"  # with no exponent
        if seconds < 1e-5:
            return f"{seconds * 1e9:.0f} ns"
        return f"{seconds * 1e6:.0f} µs" if seconds < 1e-2 else f"{seconds * 1e3:.1f} ms"

    def line(self) -> str:
        share = f" ({self.limit_seconds / self.seconds:.0%} of {self.limit})" if self.limit else ""
        cells = (
            self.name,
            self.rate(self.seconds) + share,
            f"{self.peer} {self.rate(self.peer_seconds)}",
            f"{self.ratio:.2f}",
            f"{self.target or ''}{' **missed**' if self.missed else ''}",
            f"{self.peer_seconds / self.uncached_seconds:.2f}" if self.uncached_seconds else "",
        )
        return f"| {' | '.join(cells)} |"


def load(path: Path) -> list[Result]:
    return [Result(**fields) for fields in json.loads(path.read_text())]


def save(path: Path, result: Result) -> None:
    """Adds a result to the file, or replaces the one of its name."""
    results = [*(load(path) if path.exists() else []), result]
    latest = {(each.suite, each.name): json.dumps(asdict(each)) for each in results}
    path.write_text("[\n" + ",\n".join(latest.values()) + "\n]\n")


def table(results: Sequence[Result]) -> str:
    if len(results) <= LONGEST_TABLE:
        return "\n".join([HEADER, *(result.line() for result in results)])
    ranked = sorted(results, key=lambda result: result.ratio)
    missed = sum(result.missed for result in results)
    return (
        f"Of {len(ranked)} rows, {missed} miss their target, and the median ratio is "
        f"{ranked[len(ranked) // 2].ratio:.2f}. The lowest:\n\n{table(ranked[:LOWEST_SHOWN])}"
    )


def with_tables(page: str, results: Sequence[Result]) -> str:
    """Refills what lies between `<!-- bench SUITE ... -->` and `<!-- end -->`."""

    def refill(block: re.Match[str]) -> str:
        shown = [result for result in results if result.suite in block[1].split()]
        return f"<!-- bench {block[1]} -->\n{table(shown)}\n\n<!-- end -->" if shown else block[0]

    return re.sub(r"<!-- bench ([\w ]+) -->.*?<!-- end -->", refill, page, flags=re.DOTALL)
