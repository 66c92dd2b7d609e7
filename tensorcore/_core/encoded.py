"""What the lower layers know of a quantized tensor."""

from collections.abc import Sequence
from typing import Any


class Encoded:
    """An array whose values must be worked out from what it stores."""

    __slots__ = ()

    def dequantize(self, dtype: object = "float32") -> Any:
        raise NotImplementedError

    def _dequantize_into(self, tile: Any, corner: Sequence[int]) -> None:
        """On a GPU: fills a float array of any strides with the values from an index on."""
        raise NotImplementedError
