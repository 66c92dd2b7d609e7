"""The `tensorcore` command."""
