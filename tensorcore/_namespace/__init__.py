"""The names that `tensorcore` exports, a module for each topic."""
