"""What a back end reports under `overflow="raise"`."""

from typing import NamedTuple


class Overflowed(NamedTuple):
    """The first result that does not fit: its row-major index, and its code's bytes."""

    position: int
    code: bytes
