from typing import Any

from tensorcore import Tensor

class Symbolic:
    def _reduce(self, name: str, /, **options: Any) -> Tensor: ...
    def _cast(
        self, dtype: object, rounding: str | None, overflow: str | None, rng: object, out: object
    ) -> Tensor: ...
