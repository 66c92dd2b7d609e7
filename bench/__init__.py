"""Times tensorcore beside its peers. Run `python -m bench --help`."""
