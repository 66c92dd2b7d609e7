"""A checkpoint's entries, the layers that they form, and what a layout's module provides."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, Protocol

from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype
from tensorcore._io.file_errors import quoted
from tensorcore._io.layouts import Layout, QuantizedLayout, quantized_layout
from tensorcore._io.protocols import StoredTensor
from tensorcore._io.weights.configs import Config
from tensorcore._quant.schemes import Scheme

Shape = tuple[int, ...]

BYTE, INT8, INT32, FLOAT32 = map(dtype, ("uint8", "int8", "int32", "float32"))
E2M1, E4M3, E5M2, E8M0 = map(dtype, ("float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "e8m0fnu"))
FLOATS = (dtype("float16"), dtype("bfloat16"), FLOAT32)
CODE_FORMATS = (BYTE, INT8, INT32, dtype("uint32"), E4M3, E5M2)


class Entry(NamedTuple):
    """A plain array of the file. `read` maps it, and copies nothing."""

    name: str
    dtype: DType
    shape: Shape
    read: Callable[[], Array]

    def require(self, *shapes: Shape, source: str) -> None:
        """`source` names what implies those shapes, as in "4 bits in groups of 128"."""
        if self.shape not in shapes:
            raise ValueError(
                f"{quoted(self.name)} has the shape {quoted(self.shape)}, "
                f"but would have {quoted(shapes[0])} with {source}"
            )


class Entries:
    """The plain tensors that no layer has taken yet."""

    def __init__(self, tensors: Iterable[StoredTensor]) -> None:
        self.free = {each.name: each for each in tensors if isinstance(each.layout, Layout)}

    def stems(self, *endings: str) -> list[str]:
        """What precedes these endings in any name. One that starts with a letter follows a dot."""
        stems = (
            name.removesuffix(ending)
            for name in self.free
            if name.endswith(endings)
            for ending in endings
            if name == ending or name.endswith(f".{ending}" if ending[0].isalpha() else ending)
        )
        return list(dict.fromkeys(stems))

    def dtype(self, name: str) -> DType | None:
        layout = self.free[name].layout if name in self.free else None
        return layout.dtype if isinstance(layout, Layout) else None


class Layer:
    """The entries whose names begin with `stem`. The first that is taken holds the codes."""

    def __init__(self, entries: Entries, stem: str) -> None:
        self.stem, self._entries = stem, entries
        self.taken: list[StoredTensor] = []

    def has(self, ending: str) -> bool:
        return self.stem + ending in self._entries.free

    def take(
        self, ending: str, formats: Collection[DType], ranks: Collection[int] | None = None
    ) -> Entry:
        name = self.stem + ending
        format = self._entries.dtype(name)
        if format is None:
            raise ValueError(f"{quoted(name)} is missing")
        stored = self._entries.free.pop(name)
        self.taken.append(stored)
        if format not in formats:
            raise ValueError(f"{quoted(name)} is {format}, not {' or '.join(map(str, formats))}")
        # An empty array could claim any length, and so ask for any amount of memory.
        if stored.size == 0 or (ranks is not None and len(stored.shape) not in ranks):
            raise ValueError(f"{quoted(name)} cannot have the shape {quoted(stored.shape)}")
        return Entry(name, format, stored.shape, stored.read)

    def drop(self, *endings: str) -> None:
        for ending in endings:
            self._entries.free.pop(self.stem + ending, None)


class Weight(NamedTuple):
    """A layer's entries as one tensor. `planes` gives the arguments of `QuantizedTensor`."""

    name: str
    scheme: Scheme
    shape: Shape
    planes: Callable[[], dict[str, Any]]
    zero_point_format: DType | None = None

    @property
    def layout(self) -> QuantizedLayout:
        layout = quantized_layout(self.scheme, self.shape, len(self.shape) - 1)
        if self.zero_point_format is not None:
            planes = layout.planes
            planes["zero_points"] = Layout(self.zero_point_format, planes["scales"].shape)
        return layout


Join = Callable[[Layer], Weight]


class WeightLayout(Protocol):
    """A module that reads one layout."""

    NAME: str

    def find(self, entries: Entries, is_declared: bool) -> list[str]:
        """The stems of its layers. Names that plain models use too count only if `is_declared`."""

    def joiner(self, config: Config) -> Join:
        """Checks the config, whose method is this layout's or None."""


def scales_shape(scheme: Scheme, shape: Shape) -> Shape:
    plane = next(plane for plane in scheme.planes if plane.role == "scales")
    return plane.shape(shape, len(shape) - 1)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
