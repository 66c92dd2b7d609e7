"""Turns a program into the interpreter's instructions: joins steps, and gives each a buffer."""

from collections import Counter
from dataclasses import dataclass

from tensorcore._backend.plans.fuse import Kind, Program, Step

# As `Arithmetic` in kernels/fuse/table.h.
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _ROOT, _SUBTRACT_FROM, _DIVIDE_INTO = range(7)
_FIRST = {
    "add": _ADD,
    "subtract": _SUBTRACT,
    "multiply": _MULTIPLY,
    "square": _MULTIPLY,
    "divide": _DIVIDE,
    "sqrt": _ROOT,
}
_REVERSED = {_SUBTRACT: _SUBTRACT_FROM, _DIVIDE: _DIVIDE_INTO}
# The chains that have a kernel: any of one or two operations, and those that end a norm.
CHAINS = [
    *(
        (first, *second)
        for first in (_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _ROOT)
        for second in ((), *zip((_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, *_REVERSED.values())))
    ),
    (_DIVIDE, _MULTIPLY, _ADD),
    (_MULTIPLY, _SUBTRACT, _MULTIPLY),
    (_MULTIPLY, _SUBTRACT, _MULTIPLY, _MULTIPLY),
    (_MULTIPLY, _SUBTRACT, _MULTIPLY, _MULTIPLY, _ADD),
]


@dataclass
class Instruction:
    step: Step
    inputs: list[int]  # earlier instructions
    chain: tuple[int, ...] = ()  # float32 arithmetic, each operation on the result of the last
    splat: bool = False  # whether a block of copies serves all who read this number or row value
    buffer: int = -1
    last_use: int = -1
    store: int = -1  # the instruction that stores it, if it could be computed in the output
    only_stored: bool = False  # whether nothing else reads it
    prefetches: int = -1  # for a chain: the load whose next tile it fetches as it computes


def schedule(program: Program) -> list[Instruction]:
    instructions = _chained(program.steps)
    for item in instructions:
        item.splat = item.step.kind in (Kind.NUMBER, Kind.REPEAT)
    for index, item in enumerate(instructions):
        for source in map(instructions.__getitem__, item.inputs):
            is_first_reader, source.last_use = source.last_use < 0, index
            source.splat &= bool(item.chain)
            computed = source.step.kind in (Kind.MAP, Kind.CONVERT) and not source.step.invariant
            if item.step.kind is Kind.STORE and computed and not source.step.per_row:
                source.store, source.only_stored = index, is_first_reader
    _assign_buffers(instructions)
    _assign_prefetches(instructions)
    return instructions


def _chained(steps: tuple[Step, ...]) -> list[Instruction]:
    """Keeps a float32 result in a register if the only step to read it is arithmetic too."""
    items = {index: Instruction(step, list(step.inputs)) for index, step in enumerate(steps)}
    readers = Counter(source for step in steps for source in step.inputs)
    for item in list(items.values()):
        step = item.step
        first = _FIRST.get(step.operation.name) if step.operation else None
        if first is None or step.dtype.name != "float32":
            continue
        item.chain, item.inputs = (first,), [item.inputs[0], item.inputs[-1]]
        for side, source in enumerate(item.inputs if len(step.inputs) == 2 else ()):
            inner = items[source]
            alone = readers[source] == 1 and inner.step.invariant == step.invariant
            chain = (*inner.chain, _REVERSED.get(first, first) if side else first)
            if alone and inner.chain and chain in CHAINS:
                item.chain = chain
                item.inputs = [*inner.inputs, item.inputs[1 - side]]
                del items[source]
                break
    places = {index: place for place, index in enumerate(items)}
    for item in items.values():
        item.inputs = [places[source] for source in item.inputs]
    return list(items.values())


def _assign_prefetches(instructions: list[Instruction]) -> None:
    """Gives each 32-bit input to a chain, so that memory is not idle during the arithmetic."""
    long = [
        (index, item)
        for index, item in enumerate(instructions)
        if not (item.step.per_row or item.step.invariant)
    ]
    loads = [i for i, item in long if item.step.kind is Kind.LOAD and item.step.dtype.bits == 32]
    for item, load in zip((item for _, item in long if item.chain), loads, strict=False):
        item.prefetches = load


def _assign_buffers(instructions: list[Instruction]) -> None:
    """Reuses the buffer that was freed last, which is the likeliest to be in the cache."""
    free: list[int] = []
    count = 0
    for index, item in enumerate(instructions):
        if item.step.kind is Kind.STORE:
            continue
        sources = map(instructions.__getitem__, dict.fromkeys(item.inputs))
        ended = [s for s in sources if s.last_use == index and not s.step.invariant]
        if item.step.kind is Kind.MAP:  # which may write over an input of its own format
            free += [s.buffer for s in ended if s.step.dtype is item.step.dtype and not s.splat]
        ended = [source for source in ended if source.buffer not in free]
        if free and not item.step.invariant:
            item.buffer = free.pop()
        else:
            item.buffer, count = count, count + 1
        free += [source.buffer for source in ended]
