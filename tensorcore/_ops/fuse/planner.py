"""Cuts a trace into passes, and writes each one's program.

Most functions take one pass. A value gets a pass and a temporary of its own where its readers
could not compute it as they go: a reduction of other rows than theirs, for example.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import NamedTuple

from tensorcore._backend.plans.fuse import LONGEST_ROW, SEGMENT, Kind, Method, Program, Step
from tensorcore._dtypes.descriptor import DType, may_overflow
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.fuse.nodes import NATIVE, RAISE, STOCHASTIC, Node, Number, Role

_BOOL = as_dtype("bool")
_REDUCTIONS = (Role.REDUCE, Role.SEGMENTS)
# A small value that is broadcast this widely is cheaper to store than to compute for each element.
_WIDE_BROADCAST, _LARGE_PASS, _SMALL_VALUE = 16, 1 << 16, 1 << 20


class Operand(NamedTuple):
    """An entry of the call's list, where outputs count back from the end; or a node's temporary."""

    slot: int
    new_axes: int = 0  # appended to its shape, so that it broadcasts to the pass's
    is_temporary: bool = False


class Frame(NamedTuple):
    """What a pass runs over."""

    shape: tuple[int, ...]
    lanes: int
    by_rows: bool = False
    segmented: bool = False


class Pass(NamedTuple):
    """Its last operand is written. A pass with no temporary and no check writes outputs."""

    program: Program
    frame: Frame
    operands: tuple[Operand, ...]
    is_quantized: bool
    temporary: Node | None = None
    check: Node | None = None  # a cast whose argument it computes, to see whether that overflows


class Plan(NamedTuple):
    passes: tuple[Pass, ...]
    # For each output, the slots that are read after it is written, and so may not overlap it.
    read_later: tuple[frozenset[int], ...]


class _Use(NamedTuple):
    """A node, as a pass sees it through so many `x[..., None]`."""

    node: int
    new_axes: int = 0


def make_plan(nodes: list[Node]) -> Plan:
    return _Planner(_with_segments(nodes)).plan()


def _with_segments(nodes: list[Node]) -> list[Node]:
    """Reduces each long row in two steps or more: its segments, and then their results."""
    joins = dict.fromkeys((Method.SQUARES, Method.QUICK_SQUARES), Method.SUM)
    result: list[Node] = []
    places: list[int] = []
    for node in nodes:
        arguments = tuple(a if isinstance(a, Number) else places[a] for a in node.arguments)
        node = node._replace(arguments=arguments)
        while (
            node.role is Role.REDUCE and (rows := result[node.sources[0]].shape)[-1] > LONGEST_ROW
        ):
            assert node.method is not None
            shape = (*rows[:-1], -(-rows[-1] // SEGMENT))
            result.append(node._replace(role=Role.SEGMENTS, shape=shape))
            method = joins.get(node.method, node.method)
            node = node._replace(arguments=(len(result) - 1,), compute=node.held, method=method)
        places.append(len(result))
        result.append(node)
    return result


class _Planner:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.passes: list[Pass] = []
        self.stored: set[int] = set()

    def plan(self) -> Plan:
        results = [index for index, node in enumerate(self.nodes) if node.role is Role.RESULT]
        for index in sorted({use.node for use in self.reach(map(_Use, results), lambda _: True)}):
            node = self.nodes[index]
            if node.overflow == RAISE and may_overflow(self.nodes[node.sources[0]].held, node.held):
                self.add_pass_for(node.sources[0], check=node)
        # Every temporary is computed before any output is written.
        slots = {index: place - len(results) for place, index in enumerate(results)}
        last = [
            self.compile(frame, {use: Operand(slots[use.node], use.new_axes) for use in uses})
            for frame, uses in self.groups(results)
        ]
        read_later = {
            output.slot: self.read_after(output, last[place:])
            for place, each in enumerate(last)
            for output in _operands_of(each, Kind.STORE)
        }
        return Plan((*self.passes, *last), tuple(read_later[slots[index]] for index in results))

    def read_after(self, output: Operand, passes: list[Pass]) -> frozenset[int]:
        """The first pass writes the output, and reads late only what it aligns in another way."""
        own, *later = (_operands_of(each, Kind.LOAD) for each in passes)
        read = [each for each in own if each.new_axes != output.new_axes]
        read += [each for operands in later for each in operands]
        return frozenset(each.slot for each in read if not each.is_temporary)

    def reach(self, roots: Iterable[_Use], enters: Callable[[_Use], bool]) -> list[_Use]:
        """The roots, and the arguments of whatever `enters` accepts, in the order of the trace."""
        pending = list(roots)
        found = set(pending)
        while pending:
            use = pending.pop()
            if enters(use):
                arguments = set(_arguments(self.nodes[use.node], use)) - found
                found |= arguments
                pending += arguments
        return sorted(found)

    def frame_for(self, index: int) -> tuple[Frame, _Use]:
        """The rows of a reduction that the node's own pass can compute; or else its shape."""
        node = self.nodes[index]
        if node.role is Role.SEGMENTS and index not in self.stored:
            return Frame(self.nodes[node.sources[0]].shape, 1, True, True), _Use(index)

        def is_open(use: _Use) -> bool:
            return self.nodes[use.node].role not in _REDUCTIONS and use.node not in self.stored

        for root in (_Use(index), _Use(index, 1)) if node.format.lanes == 1 else ():
            shape = node.shape + (1,) * root.new_axes
            for use in self.reach([root], is_open):
                if self.nodes[use.node].role is Role.REDUCE and use.node not in self.stored:
                    rows = self.nodes[self.nodes[use.node].sources[0]].shape
                    fits = shape == (*rows[:-1], 1) or (shape == rows and not root.new_axes)
                    if fits and self.reduces_rows(use, rows):
                        return Frame(rows, 1, True), root
        return Frame(node.shape, node.format.lanes), _Use(index)

    def reduces_rows(self, use: _Use, rows: tuple[int, ...]) -> bool:
        """Whether a reduction is of these rows, and each row broadcasts against its own result."""
        node = self.nodes[use.node]
        is_aligned = len(node.shape) + use.new_axes == len(rows) or prod(node.shape) == 1
        return is_aligned and self.nodes[node.sources[0]].shape == rows

    def groups(self, results: list[int]) -> list[tuple[Frame, list[_Use]]]:
        """Results share a pass if they run over one shape, and read or compute the same values."""
        groups: list[tuple[Frame, list[_Use], set[int]]] = []
        for index in results:
            frame, root = self.frame_for(index)
            reached = {use.node for use in self.reach([root], lambda _: True)}
            roots, shared = [root], {i for i in reached if self.nodes[i].shape == frame.shape}
            for group in [g for g in groups if g[0][:2] == frame[:2] and g[2] & shared]:
                groups.remove(group)
                frame, roots, shared = max(frame, group[0]), group[1] + roots, group[2] | shared
            groups.append((frame, roots, shared))
        return [(frame, roots) for frame, roots, _ in groups]

    def add_pass_for(self, index: int, check: Node | None = None) -> None:
        frame, root = self.frame_for(index)
        compiled = self.compile(frame, {root: Operand(index, root.new_axes, True)})
        self.passes.append(compiled._replace(temporary=self.nodes[index], check=check))
        if check is None:
            self.stored.add(index)

    def can_compute(self, use: _Use, frame: Frame) -> bool:
        """Whether a pass should compute a node that it does not store."""
        node = self.nodes[use.node]
        size, whole = prod(node.shape) * node.format.lanes, prod(frame.shape) * frame.lanes
        if node.role in _REDUCTIONS:
            is_local = node.role is Role.REDUCE and frame.by_rows
            return is_local and self.reduces_rows(use, frame.shape)
        if node.rounding == STOCHASTIC:  # each value has one random word, found by its index
            if _is_per_row(node, use, frame):
                return size == prod(frame.shape[:-1]) and not frame.segmented
            return size == whole
        if node.role is Role.MAP and not frame.by_rows and whole >= _LARGE_PASS:
            return not 1 < size <= min(whole // _WIDE_BROADCAST, _SMALL_VALUE)
        return True

    def compile(self, frame: Frame, stores: dict[_Use, Operand]) -> Pass:
        def is_computed(use: _Use) -> bool:
            return use.node not in self.stored and (use in stores or self.can_compute(use, frame))

        for use in self.reach(stores, is_computed):
            if not is_computed(use) and use.node not in self.stored:
                self.add_pass_for(use.node)
        writer = _Writer(self.nodes, frame, self.stored)
        for use in self.reach(stores, is_computed):
            writer.compute(use)
        return writer.finish(stores)


def _operands_of(each: Pass, kind: Kind) -> list[Operand]:
    return [each.operands[step.operand] for step in each.program.steps if step.kind is kind]


def _arguments(node: Node, use: _Use) -> list[_Use]:
    new_axes = 0 if node.role in _REDUCTIONS else use.new_axes + (node.role is Role.EXPAND)
    return [_Use(source, new_axes) for source in node.sources]


def _is_per_row(node: Node, use: _Use, frame: Frame) -> bool:
    return frame.by_rows and (use.new_axes > 0 or node.shape[-1:] in ((), (1,)))


class _Writer:
    """Writes one program. Equal steps are written once, and a load where it is first needed."""

    def __init__(self, nodes: list[Node], frame: Frame, stored: set[int]) -> None:
        self.nodes, self.frame, self.stored = nodes, frame, stored
        self.steps: list[Step] = []
        self.places: dict[Step, int] = {}
        self.operands: dict[Operand, int] = {}
        self.values: dict[_Use, int] = {}
        self.is_quantized = False

    def add(self, step: Step) -> int:
        if step.kind in (Kind.MAP, Kind.CONVERT, Kind.REPEAT) and step.operand < 0:
            step = step._replace(invariant=all(self.steps[i].invariant for i in step.inputs))
        if self.places.setdefault(step, len(self.steps)) == len(self.steps):
            self.steps.append(step)
        return self.places[step]

    def operand(self, operand: Operand) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def value(self, use: _Use) -> int:
        if use in self.values:
            return self.values[use]
        node, is_temporary = self.nodes[use.node], use.node in self.stored
        self.is_quantized |= node.role is Role.QUANTIZED
        operand = Operand(use.node if is_temporary else node.slot, use.new_axes, is_temporary)
        shape = node.shape + (1,) * use.new_axes
        invariant = prod(shape[:-1] if self.frame.by_rows else shape) * node.format.lanes == 1
        per_row = _is_per_row(node, use, self.frame)
        return self.add(
            Step(Kind.LOAD, node.held, per_row, (), self.operand(operand), invariant=invariant)
        )

    def converted(self, place: int, dtype: DType) -> int:
        step = self.steps[place]
        if step.dtype is dtype:
            return place
        return self.add(Step(Kind.CONVERT, dtype, step.per_row, (place,)))

    def spread(self, place: int, per_row: bool) -> int:
        step = self.steps[place]
        if step.per_row == per_row:
            return place
        return self.add(Step(Kind.REPEAT, step.dtype, False, (place,)))

    def compute(self, use: _Use) -> None:
        node = self.nodes[use.node]
        if node.role in (Role.INPUT, Role.QUANTIZED) or use.node in self.stored:
            return
        if node.role is Role.MAP:
            self.values[use] = self.map(node, use)
            return
        first, *others = map(self.value, _arguments(node, use))
        if node.role in _REDUCTIONS:
            assert node.compute is not None
            inputs = (self.spread(self.converted(first, node.compute), False), *others)
            first = self.add(Step(Kind.REDUCE, node.held, True, inputs, method=node.method))
        elif node.role is not Role.EXPAND:
            first = self.cast(node, first)
        self.values[use] = first

    def map(self, node: Node, use: _Use) -> int:
        assert node.operation is not None and node.compute is not None
        per_row = _is_per_row(node, use, self.frame)
        inputs: list[int] = []
        for argument in node.arguments:
            dtype = _BOOL if node.operation.name == "where" and not inputs else node.compute
            if isinstance(argument, Number):
                number = self.operand(Operand(argument.slot))
                place = self.add(Step(Kind.NUMBER, dtype, per_row, (), number, invariant=True))
            else:
                place = self.converted(self.value(_Use(argument, use.new_axes)), dtype)
            inputs.append(self.spread(place, per_row))
        dtype = _BOOL if node.operation.is_predicate else node.compute
        step = Step(Kind.MAP, dtype, per_row, tuple(inputs), -1, node.operation, node.format.scalar)
        return self.converted(self.add(step), node.held)

    def cast(self, node: Node, place: int) -> int:
        source = self.steps[place]
        overflow = NATIVE if node.overflow == RAISE else node.overflow
        if source.dtype is node.held and overflow == NATIVE:
            return place
        random_bits = self.operand(Operand(node.slot)) if node.rounding == STOCHASTIC else -1
        step = Step(Kind.CONVERT, node.held, source.per_row, (place,), random_bits)
        return self.add(step._replace(rounding=node.rounding, overflow=overflow))

    def finish(self, stores: dict[_Use, Operand]) -> Pass:
        places = []
        for use in stores:
            place = self.value(use)
            step = self.steps[place]
            if step.kind is Kind.LOAD:  # a load may point into memory that another store changes
                place = self.add(Step(Kind.CONVERT, step.dtype, step.per_row, (place,)))
            per_row = self.frame.segmented or _is_per_row(self.nodes[use.node], use, self.frame)
            places.append(self.spread(place, per_row))
        operands = [*self.operands, *stores.values()]
        for index, place in enumerate(places, len(self.operands)):
            step = self.steps[place]
            self.steps.append(Step(Kind.STORE, step.dtype, step.per_row, (place,), index))
        program = Program(tuple(self.steps), self.frame.by_rows, self.frame.segmented)
        return Pass(program, self.frame, tuple(operands), self.is_quantized)
