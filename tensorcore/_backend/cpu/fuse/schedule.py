"""Turns a program into the interpreter's instructions: joins steps, and gives each a buffer."""

from collections import Counter
from dataclasses import dataclass

from tensorcore._backend.plans.fuse import Kind, Program, Step

# As `Arithmetic` in kernels/fuse/table.h.
_FIRST = {"add": 0, "subtract": 1, "multiply": 2, "square": 2, "divide": 3, "sqrt": 4}
_REVERSED = {0: 0, 1: 5, 2: 2, 3: 6}
_NOTHING = 7


@dataclass
class Instruction:
    step: Step
    inputs: list[int]  # earlier instructions
    pair: tuple[int, int] | None = None  # float32 arithmetic: one operation, or two
    splat: bool = False  # whether a block of copies serves all who read this number or row value
    buffer: int = -1
    last_use: int = -1
    store: int = -1  # the instruction that stores it, if it could be computed in the output
    only_stored: bool = False  # whether nothing else reads it


def schedule(program: Program) -> list[Instruction]:
    instructions = _paired(program.steps)
    for item in instructions:
        item.splat = item.step.kind in (Kind.NUMBER, Kind.REPEAT)
    for index, item in enumerate(instructions):
        for source in map(instructions.__getitem__, item.inputs):
            is_first_reader, source.last_use = source.last_use < 0, index
            source.splat &= item.pair is not None
            computed = source.step.kind in (Kind.MAP, Kind.CONVERT) and not source.step.invariant
            if item.step.kind is Kind.STORE and computed and not source.step.per_row:
                source.store, source.only_stored = index, is_first_reader
    _assign_buffers(instructions)
    return instructions


def _paired(steps: tuple[Step, ...]) -> list[Instruction]:
    """Keeps a float32 result in a register if the only step to read it is arithmetic too."""
    items = {index: Instruction(step, list(step.inputs)) for index, step in enumerate(steps)}
    readers = Counter(source for step in steps for source in step.inputs)
    for item in list(items.values()):
        step = item.step
        first = _FIRST.get(step.operation.name) if step.operation else None
        if first is None or step.dtype.name != "float32":
            continue
        item.pair, item.inputs = (first, _NOTHING), [item.inputs[0], item.inputs[-1]]
        for side, source in enumerate(item.inputs if len(step.inputs) == 2 else ()):
            inner = items[source]
            alone = readers[source] == 1 and inner.step.invariant == step.invariant
            if alone and inner.pair and inner.pair[1] == _NOTHING:
                item.pair = inner.pair[0], _REVERSED[first] if side else first
                item.inputs = [*inner.inputs, item.inputs[1 - side]]
                del items[source]
                break
    places = {index: place for place, index in enumerate(items)}
    for item in items.values():
        item.inputs = [places[source] for source in item.inputs]
    return list(items.values())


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
