"""A scope as a decorator."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

_Scope = AbstractContextManager[Any, None]


def run_inside(scope: _Scope, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function so that its body, and nothing else, runs in the scope."""
    if not callable(function):
        raise TypeError(f"a scope decorates a function, not {type(function).__name__}")

    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return await function(*args, **kwargs)

    # A generator leaves the scope at each yield, or its caller would be inside it too.
    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        body = function(*args, **kwargs)
        resume, argument = body.send, None
        while True:
            try:
                with scope:
                    item = resume(argument)
            except StopIteration as end:
                return end.value
            try:
                resume, argument = body.send, (yield item)
            except BaseException as error:
                resume, argument = body.throw, error

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        body = function(*args, **kwargs)
        resume, argument = body.asend, None
        while True:
            try:
                with scope:
                    item = await resume(argument)
            except StopAsyncIteration:
                return
            try:
                resume, argument = body.asend, (yield item)
            except BaseException as error:
                resume, argument = body.athrow, error

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)
