"""`hf://org/name`: a model on the Hugging Face Hub, fetched into that client's cache."""

import errno
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from tensorcore._io.file_errors import PICKLE_ADVICE, checked_path, quoted
from tensorcore._io.shards import (
    PICKLE_SUFFIXES,
    SUFFIX,
    is_index,
    read_index,
    stem,
    without_copies,
)
from tensorcore._io.weights.configs import CONFIG_FILES

# `Path` makes one slash of the two.
_PREFIX = "hf:/"
_ADDRESS = re.compile(r"(?i:hf)://?([\w.-]+/[\w.-]+)(?:@([^/:]+))?(?::([\w.-]+)|/(.*))?")
_PAGE = re.compile(r"(?:https?://?)?(?:www\.)?(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+)")
_CONFIGS = ("config.json", *CONFIG_FILES)

# From every file of a folder, those that are needed besides its own weights and configs.
Extras = Callable[[list[Path]], Iterable[Path]]


def is_address(path: str | os.PathLike[str]) -> bool:
    return os.fsdecode(path).lower().startswith(_PREFIX)


def local_path(path: str | os.PathLike[str], extras: Extras = lambda files: ()) -> Path:
    """The path itself, or the local copy of `hf://org/name[@revision][/path or :tag]`."""
    address = os.fsdecode(path)
    if (page := _PAGE.match(address)) and not os.path.exists(address):
        cause = f"Web addresses are not fetched; say hf://{page[1]}, and then any /FILE"
        raise FileNotFoundError(errno.ENOENT, cause, address)
    if not is_address(path):
        return checked_path(path)
    if not (match := _ADDRESS.fullmatch(address)):
        raise ValueError(f"{quoted(address)} is not of the form hf://org/name[@revision][/file]")
    repository, revision, tag, inner = match.groups()
    snapshot = _Snapshot(address, repository, revision)
    wanted = Path(inner or "")
    if wanted not in snapshot.files:
        within = [f.relative_to(wanted) for f in snapshot.files if f.is_relative_to(wanted)]
        if not within:
            raise FileNotFoundError(errno.ENOENT, "The model has no such file or folder", address)
        weights = [] if tag else weights_among(f for f in within if f.parent == Path())
        others = [] if tag else list(extras(within))
        if weights or any(file.suffix == SUFFIX for file in others):
            return snapshot.fetch(wanted, weights, others)
        wanted /= _lone_gguf(address, within, tag)
    if wanted.suffix.lower() == ".gguf":
        parts = [f for f in snapshot.files if f.parent == wanted.parent and stem(f) == stem(wanted)]
        return snapshot.download(parts) / wanted
    folder = wanted.parent
    beside = [f.relative_to(folder) for f in snapshot.files if f.is_relative_to(folder)]
    others = [file for file in extras(beside) if file.suffix != SUFFIX]
    return snapshot.fetch(folder, [Path(wanted.name)], others) / wanted.name


def weights_among(files: Iterable[Path]) -> list[Path]:
    """Of one folder's files, its safetensors and their index, less second copies of the model."""
    names = [f for f in files if f.suffix == SUFFIX or (is_index(f) and SUFFIX in f.name)]
    return without_copies(names)


def _lone_gguf(address: str, files: list[Path], tag: str | None) -> Path:
    """The first file of the one GGUF model, or of the one whose name ends in the tag."""
    models: dict[str, Path] = {}
    for file in sorted(files):
        # A projector for images is no model by itself.
        if file.suffix.lower() == ".gguf" and not file.name.startswith("mmproj"):
            models.setdefault(stem(file), file)
    ending = re.compile(rf"(^|[-._]){re.escape(tag)}\.gguf$" if tag else "", re.IGNORECASE)
    chosen = [file for name, file in models.items() if ending.search(name)]
    if len(chosen) == 1:
        return chosen[0]
    if models:
        names = ", ".join(map(str, list(models.values())[:30]))
        raise ValueError(f"{address}: add a slash and one of its GGUF files: {names}")
    if nested := [file for file in files if file.suffix == SUFFIX and not tag]:
        raise ValueError(f"{address} has no weights at its top; try its folder {nested[0].parent}")
    pickles = [file for file in files if file.suffix in PICKLE_SUFFIXES and not tag]
    instead = f"; {pickles[0]} would be a pickle, {PICKLE_ADVICE}" if pickles else ""
    raise ValueError(f"{address} has no {'' if tag else f'{SUFFIX} or '}.gguf file{instead}")


class _Snapshot:
    """The files of one commit. With no connection, those that the cache has."""

    def __init__(self, address: str, repository: str, revision: str | None) -> None:
        try:
            import huggingface_hub as hub
        except ImportError:
            message = f"{address} needs huggingface_hub: pip install huggingface_hub"
            raise ImportError(message, name="huggingface_hub") from None
        self._address, self._repository, self._revision = address, repository, revision
        self._cached: Path | None = None
        try:
            names = hub.list_repo_files(repository, revision=revision)
        # The client's errors share no base class, and vary with its HTTP library.
        except Exception as error:
            try:
                folder = hub.snapshot_download(
                    repository, revision=revision, local_files_only=True, allow_patterns=[]
                )
            except Exception:
                raise self._failure(error) from error
            self._cached = root = Path(folder)
            names = [str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()]
        self.files = list(map(Path, names))

    def fetch(self, folder: Path, weights: list[Path], others: Iterable[Path]) -> Path:
        """The folder, with its configs. An index decides which shards are needed."""
        configs = [folder / name for name in _CONFIGS if folder / name in self.files]
        if indexes := [folder / file for file in weights if is_index(file)]:
            root = self.download(indexes)
            listed = {name for i in indexes for name in read_index(root / i).weight_map.values()}
            whole = [file for file in weights if file.stem in map(stem, indexes)]
            weights = [*map(Path, listed), *whole]
        return self.download([*configs, *(folder / file for file in (*weights, *others))]) / folder

    def download(self, files: list[Path]) -> Path:
        import huggingface_hub as hub

        if self._cached is not None:
            return self._cached
        # The client takes globs, so their special characters are put in brackets.
        patterns = [re.sub(r"[][*?]", r"[\g<0>]", file.as_posix()) for file in files]
        try:
            return Path(
                hub.snapshot_download(
                    self._repository, revision=self._revision, allow_patterns=patterns
                )
            )
        except Exception as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> OSError:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            cause = "No such model or revision, or it needs `hf auth login` and access"
            return FileNotFoundError(errno.ENOENT, cause, self._address)
        cause = " ".join(str(error).split())[:300]
        return OSError(errno.EIO, f"Cannot be fetched: {cause}", self._address)
