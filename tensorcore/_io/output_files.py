"""Replacing files all at once, or not at all."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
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


def permissions(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


class Staging:
    """Files that are written beside their destinations, and take their places on `commit`.

    Leaving the `with` block before that has finished puts everything back as it was.
    Each step is listed before it is taken, so that no interrupt can fall between the two.
    """

    def __init__(self) -> None:
        self._folders: list[Path] = []
        self._staged: dict[Path, Path] = {}
        self._backups: dict[Path, Path] = {}
        self._placed: list[Path] = []
        self._is_committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._clean_up()
        except KeyboardInterrupt:
            self._clean_up()
            raise

    def make_folder(self, path: Path, mode: int = 0o777) -> None:
        """Makes it and its parents, if they are missing."""
        if not path.exists():
            self.make_folder(path.parent)
            self._folders.append(path)
            path.mkdir(mode | stat.S_IRWXU, exist_ok=True)

    @contextmanager
    def open(self, path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
        """A file that exists keeps its permissions, less any that `mode` denies to other users."""
        check_destination(path)
        self._staged[path] = temporary = _hidden_twin(path, "partial")
        kept = None
        if path.exists():
            kept = permissions(path) & (-1 if mode is None else mode | stat.S_IRWXU)
        initial = 0o600 if kept is not None else 0o666 if mode is None else mode & 0o777 | 0o600
        with (
            _naming(path, temporary),
            open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, initial)) as file,
        ):
            if kept is not None:
                temporary.chmod(kept)
            yield file
            file.flush()
            os.fsync(file.fileno())

    def commit(self) -> None:
        """Returns once the new names are on the disk."""
        is_group = len(self._staged) > 1
        # Every old file goes first, so that not even a power cut leaves old and new shards mixed.
        for path in self._staged:
            if is_group and os.path.lexists(path):
                self._backups[path] = _hidden_twin(path, "old")
                os.rename(path, self._backups[path])
        _sync_folders_of(self._backups)
        for path, temporary in self._staged.items():
            if is_group:
                self._placed.append(path)
            with _naming(path, temporary):
                os.replace(temporary, path)
        self._is_committed = True
        _sync_folders_of([*self._staged, *self._folders])

    def _clean_up(self) -> None:
        """May be interrupted and run again."""
        if self._is_committed:
            for backup in self._backups.values():
                backup.unlink(missing_ok=True)
            return
        for temporary in self._staged.values():
            temporary.unlink(missing_ok=True)
        while self._placed:
            self._placed[-1].unlink(missing_ok=True)
            self._placed.pop()
        for path, backup in self._backups.items():
            if os.path.lexists(backup):
                os.rename(backup, path)
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()


def _sync_folders_of(paths: Iterable[Path]) -> None:
    """A rename survives a power cut only once its folder is synced."""
    for folder in dict.fromkeys(path.parent for path in paths):
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            # Only a failed write counts. A folder may be writable but not readable, and file
            # systems that sync no folder refuse with many different errors.
            if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                error.filename = str(folder)
                raise


def _hidden_twin(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name[:48]}.{os.urandom(6).hex()}.{suffix}")


@contextmanager
def _naming(path: Path, temporary: Path) -> Iterator[None]:
    """An error names the file that the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename in (None, temporary, str(temporary)):
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with Staging() as staging:
        with staging.open(path) as file:
            yield file
        staging.commit()
