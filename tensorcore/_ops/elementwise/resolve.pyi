from typing_extensions import disjoint_base

from tensorcore._backend.plans.elementwise import Operation, Step

@disjoint_base
class TypeRules:
    operation: Operation
    def __init__(
        self,
        name: str,
        takes: str,
        integers: TypeRules | None = None,
        bools: TypeRules | None = None,
        numbers: dict[float, TypeRules] | None = None,
    ) -> None: ...

def resolve(rules: TypeRules, operands: list[object]) -> Step: ...
