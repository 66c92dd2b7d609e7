from typing import Any

from typing_extensions import disjoint_base

from tensorcore import Tensor

@disjoint_base
class Symbolic:
    def _reduce(self, name: str, /, **options: Any) -> Tensor: ...
    def _cast(
        self, dtype: object, rounding: str | None, overflow: str | None, rng: object, out: object
    ) -> Tensor: ...
