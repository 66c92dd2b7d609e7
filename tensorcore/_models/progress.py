"""A progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(activity: str, total: int, is_wanted: bool) -> Iterator[Callable[[int], None]]:
    """A bar on stderr, if that is a terminal. Gives the function that advances it."""
    if not (is_wanted and sys.stderr and sys.stderr.isatty()):
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(activity, total=total)
        yield lambda amount: bar.advance(task, amount)
