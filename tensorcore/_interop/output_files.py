"""Replacing files all at once, or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Self


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    # /dev/stdout is a link, and may well lead to a plain file.
    if (path.exists() and not path.is_file()) or path.parent == Path("/dev"):
        raise ValueError(f"{path} is a pipe or a device, which cannot be replaced; name a file")


class Staging:
    """Files that are written beside their destinations, and take their places on `commit`.

    Leaving the `with` block removes whatever was not committed.
    """

    def __init__(self) -> None:
        self._staged: list[tuple[Path, Path]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for temporary, _ in self._staged:
            temporary.unlink(missing_ok=True)

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        check_destination(path)
        temporary = path.with_name(f".{path.name[:48]}.{os.urandom(6).hex()}.partial")
        # Listed before it exists, so that no interrupt can fall between the two.
        self._staged.append((temporary, path))
        try:
            with temporary.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno is not None and error.filename in (None, str(temporary)):
                error.filename = str(path)
            raise

    def commit(self) -> None:
        for temporary, path in self._staged:
            os.replace(temporary, path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with Staging() as staging:
        with staging.open(path) as file:
            yield file
        staging.commit()
