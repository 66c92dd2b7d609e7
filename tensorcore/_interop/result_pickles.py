"""How the named tuples that functions return, and that have no public name, pickle."""

import copyreg
from typing import Any

from tensorcore._interop.pickles import restore_result
from tensorcore._ops.sort.sets import UniqueAll, UniqueCounts, UniqueInverse
from tensorcore._ops.sort.sorting import TopK

RESULTS: dict[str, Any] = {
    "topk": TopK,
    "unique_all": UniqueAll,
    "unique_counts": UniqueCounts,
    "unique_inverse": UniqueInverse,
}


def _reduce_result(result: Any) -> tuple[Any, ...]:
    (function,) = (name for name, cls in RESULTS.items() if cls is type(result))
    return restore_result, (function, result._asdict())


for _cls in RESULTS.values():
    copyreg.pickle(_cls, _reduce_result)
