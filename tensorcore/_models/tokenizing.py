"""From a text file to sequences of tokens."""

import codecs
import os
from pathlib import Path
from typing import Any

# A tokenizer takes over 100 bytes for each character, so of a longer text it gets only excerpts.
_LONGEST_WHOLE = 1 << 18
_CHARACTERS_PER_TOKEN = 16


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, or UTF-16 with a byte order mark, as Windows saves it. Lines end in a line feed."""
    data = Path(path).read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "UTF-16" if is_wide else "UTF-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not {encoding} text: see byte {error.start}") from None
    # UTF-16 with no byte order mark often passes for UTF-8.
    if 8 * text.count("\0") > len(text):
        raise ValueError(f"{path} is not UTF-8 text: it is full of zero bytes")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_sequences(
    path: str | os.PathLike[str], tokenizer_file: Path, limit: int, context: int
) -> list[list[int]]:
    """At most `limit` tokens, in sequences of one length up to `context`, from all through it."""
    text, tokenizer = read_text(path), _tokenizer(tokenizer_file)

    def encode(part: str) -> list[int]:
        return tokenizer.encode(part, add_special_tokens=False).ids  # type: ignore[no-any-return]

    letter = tokenizer.encode("a")
    is_special = letter.special_tokens_mask
    start = letter.ids[: is_special.index(0)] if 0 in is_special else []
    length = max(min(context, limit) - len(start), 1)
    count, span = max(limit // (len(start) + length), 1), _CHARACTERS_PER_TOKEN * (length + 1)
    if len(text) > max(_LONGEST_WHOLE, count * span):
        firsts = (number * len(text) // count for number in range(count))
        # An excerpt's first token may be the end of a word.
        excerpts = (encode(text[first : first + span])[1 : length + 1] for first in firsts)
        if sequences := [start + ids for ids in excerpts if len(ids) == length]:
            return sequences
    ids = encode(text)
    if len(ids) < 2 or text.isspace():
        raise ValueError(f"{path} has too little text to run a model on")
    length = min(length, len(ids))
    available = len(ids) // length
    count = min(count, available)
    firsts = (number * available // count * length for number in range(count))
    return [start + ids[first : first + length] for first in firsts]


def _tokenizer(file: Path) -> Any:
    from tokenizers import Tokenizer

    if not file.is_file():
        raise ValueError(f"{file.parent} has no {file.name}, which reading a text needs")
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the only class that it raises
        raise ValueError(f"{file}: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
