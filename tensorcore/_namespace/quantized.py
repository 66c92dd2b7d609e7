"""Block-scaled formats."""

__all__: list[str] = []
