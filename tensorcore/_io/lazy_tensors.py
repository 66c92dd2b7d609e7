"""A checkpoint's tensors by name, each read when it is first asked for."""

from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._io.protocols import StoredTensor
from tensorcore._ops.cast.transfers import moved


def read_to(stored: StoredTensor, place: Device) -> Any:
    value = stored.read()
    return moved(value, place) if isinstance(value, Array) else value.to_device(place)


class Pending:
    """Copies of a mapping share these, so that they share their tensors as a dict's copies do."""

    def __init__(self, stored: StoredTensor, place: Device) -> None:
        self.stored, self._place = stored, place
        self._read: list[Any] = []

    @property
    def is_read(self) -> bool:
        return bool(self._read)

    def value(self) -> Any:
        if not self._read:
            self._read.append(read_to(self.stored, self._place))
        # Of threads that race, all get the first one's tensor.
        del self._read[1:]
        return self._read[0]

    def __repr__(self) -> str:
        if self.is_read:
            return repr(self.value())
        return f"<{self.stored.format} of shape {self.stored.shape}, not yet read>"


class LazyTensors(UserDict[str, Any]):
    """Behaves as a dict. A tensor that has been read is kept until its name is deleted."""

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        return value.value() if isinstance(value, Pending) else value

    def update(self, other: Any = (), /, **more: Any) -> None:
        self.data.update(other.data if isinstance(other, LazyTensors) else other, **more)

    def clear(self) -> None:
        self.data.clear()

    def popitem(self) -> tuple[str, Any]:
        if not self:
            raise KeyError("popitem(): dictionary is empty")
        name = next(reversed(self))
        return name, self.pop(name)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self.data)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return dict, (dict(self),)


def unread(tensors: Mapping[str, object]) -> dict[str, StoredTensor]:
    """Those of a mapping's tensors that are still only in their file."""
    items = tensors.data.items() if isinstance(tensors, LazyTensors) else ()
    return {name: x.stored for name, x in items if isinstance(x, Pending) and not x.is_read}
