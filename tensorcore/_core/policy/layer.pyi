from typing import final

DEVICE_FIELDS: tuple[str, ...]
FIELDS: tuple[str, ...]
CHOICES: dict[str, tuple[str, ...]]

@final
class Layer: ...
