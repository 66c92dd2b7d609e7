"""How Cython reaches a module that `import tensorcore` does not wait for.

Python files import inside the function instead, where mypy can check the calls.
"""

from importlib import import_module
from typing import Any


class Deferred:
    """Stands for a module and imports it at first use, so no call runs an import statement."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        member = getattr(import_module(self._module), name)
        setattr(self, name, member)
        return member
