from typing import final

FIELDS: tuple[str, ...]
CHOICES: dict[str, tuple[str, ...]]

@final
class Layer: ...
