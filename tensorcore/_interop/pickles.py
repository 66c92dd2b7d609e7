"""How our objects pickle.

A pickle stores the name of this module and of a `restore_` function, and no other name of ours.
So none of them may be moved or renamed, and each must keep taking the arguments it takes now.
"""

import copyreg
from typing import Any

from tensorcore._core.device import Device, device
from tensorcore._core.layer import FIELDS
from tensorcore._core.snapshot import Policy
from tensorcore._dtypes import custom, registry
from tensorcore._dtypes.descriptor import DType


def restore_dtype(name: str, lanes: int, definition: tuple[Any, ...] | None) -> DType:
    scalar = custom.restore_float(name, *definition) if definition else registry.dtype(name)
    return scalar.with_lanes(lanes)


def restore_device(name: str) -> Device:
    return device(name)


def restore_policy(subject: Device, values: dict[str, Any], sources: dict[str, str]) -> Policy:
    return Policy(**values, _subject=subject, _sources=tuple(sources.items()))


def _reduce_dtype(dtype: DType) -> tuple[Any, ...]:
    registered = dtype._definition if dtype.code >= registry.FIRST_REGISTERED_CODE else None
    return restore_dtype, (dtype.scalar.name, dtype.lanes, registered and tuple(registered[:5]))


def _reduce_policy(policy: Policy) -> tuple[Any, ...]:
    values = {name: getattr(policy, name) for name in FIELDS}
    return restore_policy, (policy._subject, values, dict(policy._sources))


copyreg.pickle(DType, _reduce_dtype)
copyreg.pickle(Device, lambda place: (restore_device, (str(place),)))
copyreg.pickle(Policy, _reduce_policy)
