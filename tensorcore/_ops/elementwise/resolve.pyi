from typing_extensions import disjoint_base

from tensorcore._backend.plans.elementwise import Operation, Step

@disjoint_base
class TypeRules:
    operation: Operation

def resolve(rules: TypeRules, operands: list[object]) -> Step: ...
