"""The code of `tensorcore.torch`."""
