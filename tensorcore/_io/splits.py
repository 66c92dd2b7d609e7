"""A GGUF model in several files. Each is a whole GGUF, whose keys give its place in the model."""

import re
from collections.abc import Callable
from pathlib import Path

from tensorcore._io.file_errors import quoted
from tensorcore._io.protocols import TensorFile

_NAME = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_NUMBER, _COUNT, _TENSORS = "split.no", "split.count", "split.tensors.count"


def only_model(paths: list[Path]) -> Path:
    """A file of the one model that a folder's GGUF files make up."""
    models = {_NAME.sub(r"\1-of-\3", path.name): path for path in reversed(paths)}
    if len(models) > 1:
        names = sorted(path.name for path in models.values())
        raise ValueError(
            f"{paths[0].parent}: the folder has {len(names)} GGUF models; "
            f"name one, such as {names[0]} or {names[1]}"
        )
    return paths[0]


def with_other_splits(
    file: TensorFile, open_file: Callable[[Path], TensorFile]
) -> list[TensorFile]:
    """All files of the model. They lose their split keys, which would be untrue of one file."""
    count = file.metadata.get(_COUNT, 0)
    if count in (0, 1):
        return [file]
    match = _NAME.fullmatch(file.path.name)
    if not match or int(match[3]) != count or not 1 <= int(match[2]) <= count:
        raise ValueError(
            f"{file.path}: it is one of {quoted(count)} shards, but the others cannot be found, "
            "since its name does not end as in -00001-of-00003.gguf with that count"
        )
    shards = []
    for number in range(int(match[3])):
        path = file.path.with_name(f"{match[1]}-{number + 1:05}-of-{match[3]}{match[4]}")
        if not path.exists():
            raise ValueError(
                f"{path.parent}: shard {number + 1} of {count} is missing ({path.name})"
            )
        shard = file if path == file.path else open_file(path)
        if (shard.metadata.get(_NUMBER), shard.metadata.get(_COUNT)) != (number, count):
            raise ValueError(f"{path}: its keys say that it is not shard {number + 1} of {count}")
        shards.append(shard)
    total = sum(len(shard.entries) for shard in shards)
    for shard in shards:
        if (claimed := shard.metadata.get(_TENSORS, total)) != total:
            raise ValueError(
                f"{shard.path}: it lists {quoted(claimed)} tensors, but the shards have {total}"
            )
        for key in (_NUMBER, _COUNT, _TENSORS):
            shard.metadata.pop(key, None)
    return shards
