"""What the lower layers know of a quantized tensor."""

from typing import Any


class Encoded:
    """An array whose values must be worked out from what it stores."""

    __slots__ = ()

    def dequantize(self, dtype: object = "float32") -> Any:
        raise NotImplementedError
