"""Random programs of scopes, streams, threads and tasks, against a plain model of precedence."""

import asyncio
import contextvars
import random
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

import tensorcore as tc

DEVICES = [tc.device(name) for name in ("cpu", "cuda:0", "cuda:1")]
VALUES = {
    "float_dtype": [tc.float16, tc.bfloat16, tc.float8_e4m3fn, tc.float32],
    "int_dtype": [tc.int4, tc.uint8, tc.int64],
    "rounding": ["up", "stochastic", "nearest_even"],
    "overflow": ["saturate", "raise"],
    "precision": ["float32", "bfloat16", "tf32"],
    "allow_tf32": [True, False],
    "allocator": ["direct", "cached"],
    "threads": [1, 2, 7],
}
PAIR = ("precision", "allow_tf32")


class Abandon(Exception):
    pass


@dataclass
class Layer:
    device: object  # None for all
    fields: dict = field(default_factory=dict)
    stream: object = None


def default_streams():
    return {device: Layer(device, stream=tc.current_stream(device)) for device in DEVICES}


class Program:
    """Each step acts on the library and on the model under one lock. Between steps, others run."""

    def __init__(self):
        self.lock = threading.Lock()
        self.checks = 0
        self.floor = {name: getattr(tc.current_policy(), name) for name in ("device", *VALUES)}
        self.process = Layer(None)
        self.devices = {device: Layer(device) for device in DEVICES}
        self.streams = [Layer(device, stream=tc.Stream(device)) for device in DEVICES * 2]

    def expected(self, name, device, scopes, own):
        deciders = PAIR if name in PAIR else (name,)
        for layer in [*reversed(scopes), own[device], self.devices[device], self.process]:
            if layer.device in (None, device) and any(
                layer.fields.get(decider) is not None for decider in deciders
            ):
                value = layer.fields.get(name)
                return self.floor[name] if value is None else value
        return self.floor[name]

    def stream_layer(self, device, scopes, own):
        entered = [layer for layer in scopes if layer.stream and layer.device is device]
        return entered[-1] if entered else own[device]

    def check(self, scopes, own):
        with self.lock:
            for device in DEVICES:
                actual = tc.current_policy(device)
                for name in self.floor:
                    assert getattr(actual, name) == self.expected(name, device, scopes, own), name
                assert tc.current_stream(device) is self.stream_layer(device, scopes, own).stream
            made = tc.empty(0, device="cpu").dtype
            assert made is self.expected("float_dtype", DEVICES[0], scopes, own)
            self.checks += 1

    def change(self, rng, device, fields, scopes, own):
        with self.lock:
            kind = rng.randrange(4)
            if kind == 0:
                self.process.fields["device"] = choice = rng.choice([None, device])
                return tc.set_default_device(choice)
            layer = self.devices[device] if kind == 1 else self.stream_layer(device, scopes, own)
            owner = layer.stream or device
            if rng.random() < 0.2:
                layer.fields.clear()
                owner.reset_policy()
            else:
                layer.fields.update(fields)
                owner.set_policy(**fields)

    def new_scope(self, rng, device, fields):
        kind = rng.randrange(5)
        if kind == 0:
            fields = {**fields, "device": rng.choice([None, device])}
            return tc.policy(**fields), Layer(None, fields)
        if kind == 1:
            return device.policy(**fields), Layer(device, fields)
        if kind == 2:
            name = rng.choice(["float_dtype", "int_dtype"])
            dtype = rng.choice(VALUES[name])
            return device.with_dtype(dtype), Layer(device, {name: dtype})
        if kind == 3:
            stream = tc.Stream(device, **fields)
            return stream, Layer(device, dict(fields), stream)
        layer = rng.choice(self.streams)
        return layer.stream, layer

    async def in_thread(self, seed, depth):
        failures = []

        def main():
            try:
                with suppress(Abandon):
                    asyncio.run(self.block(seed, depth, (), default_streams()))
            except Exception as error:
                failures.append(error)

        # On free-threaded Python a new thread would start with a copy of this context.
        thread = threading.Thread(target=contextvars.Context().run, args=(main,))
        thread.start()
        await asyncio.to_thread(thread.join)
        if failures:
            raise failures[0]

    async def block(self, seed, depth, scopes, own):
        rng, children = random.Random(seed), []
        try:
            for _ in range(rng.randint(1, 4)):
                await self.step(rng, depth, scopes, own, children)
                self.check(scopes, own)
                await asyncio.sleep(0)
        finally:
            for outcome in await asyncio.gather(*children, return_exceptions=True):
                if outcome is not None and not isinstance(outcome, Abandon):
                    raise outcome

    async def step(self, rng, depth, scopes, own, children):
        device, seed = rng.choice(DEVICES), rng.random()
        fields = {name: rng.choice([None, *VALUES[name]]) for name in rng.sample([*VALUES], 3)}
        action = rng.choice(["change", "scope", "scope", "scope", "task", "thread", "raise"])
        if action == "raise" and rng.random() < 0.5:
            raise Abandon
        if action in ("change", "raise") or depth == 0:
            return self.change(rng, device, fields, scopes, own)
        if action == "thread":
            return children.append(asyncio.create_task(self.in_thread(seed, depth - 1)))
        scope, layer = self.new_scope(rng, device, fields)
        arguments = seed, depth - 1, (*scopes, layer), own
        if action == "task":
            with scope:  # the task keeps the scope after its parent has left it
                return children.append(asyncio.create_task(self.block(*arguments)))
        with suppress(*[Abandon] * rng.randrange(2)):
            if rng.random() < 0.3:
                return await scope(self.block)(*arguments)
            with scope:
                await self.block(*arguments)


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_follow_the_model(seed):
    program = Program()

    async def main():
        await asyncio.gather(*(program.in_thread(f"{seed} {turn}", 4) for turn in range(3)))

    try:
        asyncio.run(main())
    finally:
        tc.set_default_device(None)
        for device in DEVICES:
            device.reset_policy()
    assert program.checks
