"""DLPack, both ways."""
