"""Writes a program as the C++ statements of fused.cu. Each step's value is a code, `v<step>`.

A value that is the same along a row is computed once. Each reduction, and then the stores, loop
over the row and compute anew what they need of the others.
"""

from collections.abc import Iterable

from tensorcore._backend.cuda.elementwise.functors import operation_arguments
from tensorcore._backend.cuda.runtime.records import Codec, Overflow, Rounding
from tensorcore._backend.plans.fuse import Kind, Method, Program, Step
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype as as_dtype

MASK_BITS = 30  # of each constant PACKED<n>, which has a bit for each array
_INT32, _FLOAT32 = as_dtype("int32"), as_dtype("float32")
_REDUCERS = {
    Method.SUM: "CompensatedSum",
    Method.WIDE_SUM: "CompensatedSum",
    Method.SQUARES: "SquaredDeviations",
    Method.QUICK_SUM: "CompensatedSum",
    Method.QUICK_SQUARES: "SquaredDeviations",
    Method.PRODUCT: "Product",
    Method.SIGNIFICAND: "ProductSignificand",
    Method.MIN: "Least",
    Method.MAX: "Least, u64(1) << 63",
    Method.INTEGER_SUM: "IntegerSum",
    Method.INTEGER_PRODUCT: "IntegerProduct",
    Method.INTEGER_MIN: "IntegerLeast",
    Method.INTEGER_MAX: "IntegerLeast, ~u64(0)",
}


class Source:
    """`words` holds the sizes, then the layout of each of `arrays`, then `scalars` in order."""

    def __init__(self, program: Program) -> None:
        self.steps, self.by_rows = program.steps, program.by_rows
        self.arrays = [step for step in self.steps if step.kind in (Kind.LOAD, Kind.STORE)]
        self.loads = sum(step.kind is Kind.LOAD for step in self.arrays)
        self.scalars = [s for s in self.steps if s.operand >= 0 and s not in self.arrays]
        self.names: dict[DType | Codec, str] = {}
        self.text = " ".join(self._statements())
        self.constants = {name: value for value, name in self.names.items()}

    def _statements(self) -> Iterable[str]:
        for number, step in enumerate(self.arrays):
            is_load = step.kind is Kind.LOAD
            base = f"inputs[{number}]" if is_load else f"outputs[{number - self.loads}]"
            packed = f"PACKED{number // MASK_BITS} >> {number % MASK_BITS} & 1"
            layout = f"words + AXES + {number} * (1 + AXES)"
            format = self._name(step.dtype)
            yield f"const Row a{number}(operands.{base}, {layout}, span, {format}, {packed});"
        for index, step in enumerate(self.steps):
            if step.kind is Kind.REDUCE:
                yield from self._reduction(index, step)
            elif step.kind is not Kind.STORE and self._is_uniform(step):
                yield f"const u64 v{index} = {self._value(step)};"
        if self.by_rows:  # a row's value may be stored where another thread has yet to load
            yield "__syncthreads();"
        stores = [(self._array(s), s) for s in self.steps if s.kind is Kind.STORE]
        if runs := [(name, step.inputs[0]) for name, step in stores if not step.per_row]:
            yield from self._loop(
                [source for _, source in runs],
                "".join(f"Run {name}_run; " for name, _ in runs),
                "".join(f"{name}_run.codes[j] = v{source}; " for name, source in runs),
                "".join(f"{name}.store(column, count, {name}_run); " for name, _ in runs),
            )
        for name, step in stores:
            if step.per_row:
                yield "if (span.active && group.member == 0)"
                yield f"{name}.store(span, v{step.inputs[0]});"

    def _is_uniform(self, step: Step) -> bool:
        if step.per_row or step.kind in (Kind.NUMBER, Kind.REPEAT):
            return True
        return step.invariant and not self.by_rows

    def _reduction(self, index: int, step: Step) -> Iterable[str]:
        assert step.method is not None
        source, *centre = step.inputs
        is_narrow = self.steps[source].dtype is _FLOAT32
        reducer = _REDUCERS[step.method]
        reducer = "Sum" if is_narrow and reducer == "CompensatedSum" else reducer
        value = f"value_of<{'float' if is_narrow else 'double'}>(v{source})"
        yield f"Reduction<{reducer}> r{index}(columns, {f'v{centre[0]}' if centre else 0});"
        yield from self._loop([source], "", f"if (j < count) r{index}.add({value});", "")
        yield f"const u64 v{index} = r{index}.finish(group);"

    def _loop(self, wanted: list[int], before: str, each: str, after: str) -> Iterable[str]:
        needed = set(wanted)
        for index in range(max(wanted), -1, -1):
            if self._is_uniform(self.steps[index]):
                needed.discard(index)
            elif index in needed:
                needed.update(self.steps[index].inputs)
        steps = [(index, self.steps[index]) for index in sorted(needed)]
        loaded = [self._array(step) for _, step in steps if step.kind is Kind.LOAD]

        def loads(count: str) -> str:
            return " ".join(f"{name}_run = {name}.load(column, {count});" for name in loaded)

        yield "FOR_EACH_RUN { const int count = int(min(span.end - column, i64(kRun)));"
        yield from (f"Run {name}_run;" for name in loaded)
        # With no branch between them, all the loads of a whole run are in flight together.
        yield f"if (count == kRun) {{ {loads('kRun')} }} else {{ {loads('count')} }}"
        yield f"{before}FOR_EACH_VALUE {{"
        yield from (f"const u64 v{index} = {self._value(step)};" for index, step in steps)
        yield f"{each} }} {after}}}"

    def _value(self, step: Step) -> str:
        inputs = [f"v{index}" for index in step.inputs]
        if step.kind is Kind.LOAD:
            return self._array(step) + (
                ".load(span)" if self._is_uniform(step) else "_run.codes[j]"
            )
        if step.kind is Kind.NUMBER:
            word = f"u64(*({self._words_of(step)}))"
            return f"code_of(float(value_of<double>({word})))" if step.dtype is _FLOAT32 else word
        if step.kind is Kind.REPEAT:
            return inputs[0]
        source = self.steps[step.inputs[-1]].dtype
        if step.kind is Kind.MAP:
            return self._map(step, source, inputs)
        random_word = "0"
        if step.operand >= 0:
            row, element = (
                "first / max(columns, i64(1)) + span.row",
                "span.row * columns + column + j",
            )
            index = row if step.per_row else f"first + {element}"
            random_word = f"random_word_of({self._words_of(step)}, {index})"
        codec = Codec(step.dtype, Rounding(step.rounding), Overflow(step.overflow))
        return self._convert(inputs[0], source, codec, random_word)

    def _map(self, step: Step, source: DType, inputs: list[str]) -> str:
        assert step.operation is not None and step.format is not None
        if step.operation.name == "where":
            return "{} != 0 ? {} : {}".format(*inputs)
        compute = source if source.bits >= 32 else _INT32  # a GPU has no narrower registers
        codes = ", ".join(self._convert(code, source, Codec(compute)) for code in inputs)
        operation = f"Operation<{operation_arguments(step.operation.name, compute)}>"
        value = f"{operation}::of_codes({self._name(step.format)}, {codes})"
        return (
            value if step.operation.is_predicate else self._convert(value, compute, Codec(source))
        )

    def _convert(self, code: str, source: DType, codec: Codec, random_word: str = "0") -> str:
        if source is codec.format and codec.overflow == Overflow.NATIVE:
            return code
        return f"convert_signed({code}, {self._name(source)}, {self._name(codec)}, {random_word})"

    def _name(self, constant: DType | Codec) -> str:
        stem = "CODEC" if isinstance(constant, Codec) else "FORMAT"
        return self.names.setdefault(constant, f"{stem}{len(self.names)}")

    def _array(self, step: Step) -> str:
        return f"a{self.arrays.index(step)}"

    def _words_of(self, step: Step) -> str:
        before = self.scalars[: self.scalars.index(step)]
        offset = sum(1 if other.kind is Kind.NUMBER else 3 for other in before)
        return f"words + AXES + {len(self.arrays)} * (1 + AXES) + {offset}"
