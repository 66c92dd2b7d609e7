METHODS: tuple[str, ...]
ORDER_KINDS: tuple[str, ...]
