"""A module for each kind of file, with a `Reader`, a `Writer` or both."""
