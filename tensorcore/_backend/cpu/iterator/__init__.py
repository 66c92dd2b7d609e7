"""Strided iterators, which read and write any layout."""
