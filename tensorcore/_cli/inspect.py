"""`tensorcore inspect`."""

import json
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from math import isfinite
from typing import Any

from tensorcore._cli.terminal import say, table
from tensorcore._models import text
from tensorcore._models.inspection import Inspection, Row, inspect

_NAME_WIDTH, _VALUE_WIDTH, _ITEMS_SHOWN = 160, 72, 4


def run(options: Namespace) -> None:
    found = inspect(options.path, options.stored, options.raw_dtype)
    if options.json:
        print(json.dumps(_as_json(found), indent=2))
        return
    origin = [(fact.replace("_", " "), _cut(value)) for fact, value in found.origin.items()]
    table(("", ""), [("checkpoint", found.name), ("files", _files(found)), *origin], left=(0, 1))
    if found.metadata:
        say()
        keys = [(_cut(key), _type(value), _shown(value)) for key, value in found.metadata.items()]
        table(("key", "type", "value"), keys, left=(0, 1, 2))
    if found.tensors:
        say()
        rows = list(map(_tensor_cells, found.tensors))
        table(("tensor", "shape", "format", "bits", "size"), rows, left=(0, 2))
    say()
    groups = [*_by_format(found.tensors).items(), ("all", found.tensors)]
    table(("format", "tensors", "values", "bits", "size"), [_total_cells(*each) for each in groups])


def _file_bytes(found: Inspection) -> int:
    return sum(file.path.stat().st_size for file in found.files)


def _files(found: Inspection) -> str:
    return f"{len(found.files):,}, of {text.size(_file_bytes(found))}"


def _cut(value: str, width: int = _VALUE_WIDTH) -> str:
    """Cuts first, since a chat template or a whole tokenizer may be one string."""
    ends = value if len(value) <= 2 * width else value[:width] + value[-width:]
    return text.shortened(ends, width)


def _type(value: Any) -> str:
    if isinstance(value, list):
        return f"{getattr(value, 'dtype', '')}[{len(value):,}]"
    return str(getattr(value, "dtype", "bool" if isinstance(value, bool) else "string"))


def _shown(value: Any) -> str:
    if isinstance(value, list):
        items = [
            repr(item[:_VALUE_WIDTH]) if isinstance(item, str) else _shown(item)
            for item in value[:_ITEMS_SHOWN]
        ]
        return _cut(f"[{', '.join(items + ['...'] * (len(value) > _ITEMS_SHOWN))}]")
    return f"{value:.7g}" if isinstance(value, float) else _cut(str(value))


def _by_format(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The largest share first."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.format].append(row)
    return dict(sorted(groups.items(), key=lambda group: -_totals(group[1])["bytes"]))


def _totals(rows: Sequence[Row]) -> dict[str, Any]:
    values, nbytes = sum(row.values for row in rows), sum(row.nbytes for row in rows)
    return {"values": values, "bytes": nbytes, "bits": 8 * nbytes / values if values else None}


def _bits_and_size(totals: dict[str, Any]) -> tuple[str, str]:
    return "-" if totals["bits"] is None else f"{totals['bits']:.2f}", text.size(totals["bytes"])


def _tensor_cells(row: Row) -> tuple[str, ...]:
    shape = " x ".join(map(str, row.shape)) or "()"
    return _cut(row.name, _NAME_WIDTH), shape, _cut(row.format), *_bits_and_size(_totals([row]))


def _total_cells(format: str, rows: Sequence[Row]) -> tuple[str, ...]:
    totals = _totals(rows)
    return _cut(format), f"{len(rows):,}", f"{totals['values']:,}", *_bits_and_size(totals)


def _as_json(found: Inspection) -> dict[str, Any]:
    return {
        "name": found.name,
        "files": [str(file.path) for file in found.files],
        "file_bytes": _file_bytes(found),
        **found.origin,
        **_totals(found.tensors),
        "formats": [
            {"name": format, "tensors": len(rows), **_totals(rows)}
            for format, rows in _by_format(found.tensors).items()
        ],
        "tensors": [
            {"name": row.name, "shape": row.shape, "format": row.format, **_totals([row])}
            for row in found.tensors
        ],
        "metadata": {key: _finite(value) for key, value in found.metadata.items()},
    }


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become text."""
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not isfinite(value) else value
