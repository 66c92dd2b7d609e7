"""From a text file to sequences of tokens."""

import codecs
import io
import os
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

# A tokenizer takes over 100 bytes for each character, so it gets a piece at a time, and of a
# longer text only excerpts.
_PIECE, _LONGEST_WHOLE = 1 << 16, 1 << 18
_BYTES_PER_TOKEN = 16


def read_sequences(
    path: str | os.PathLike[str], tokenizer_file: Path, limit: int, context: int
) -> list[list[int]]:
    """At most `limit` tokens, in sequences of one length up to `context`, from all through it."""
    with TemporaryFile() as text:
        is_blank = _copy_as_utf8(path, text)
        size, tokenizer = text.tell(), _tokenizer(tokenizer_file)

        def encode(first: int, span: int) -> list[int]:
            text.seek(first)
            # A cut may fall within a character.
            part = text.read(span).decode(errors="ignore")
            return tokenizer.encode(part, add_special_tokens=False).ids  # type: ignore[no-any-return]

        letter = tokenizer.encode("a")
        is_special = letter.special_tokens_mask
        start = letter.ids[: is_special.index(0)] if 0 in is_special else []
        length = max(min(context, limit) - len(start), 1)
        count, span = max(limit // (len(start) + length), 1), _BYTES_PER_TOKEN * (length + 1)
        if size > max(_LONGEST_WHOLE, count * span):
            firsts = (number * size // count for number in range(count))
            # An excerpt's first token may be the end of a word.
            excerpts = (encode(first, span)[1 : length + 1] for first in firsts)
            if sequences := [start + ids for ids in excerpts if len(ids) == length]:
                return sequences
        ids = [token for first in range(0, size, _PIECE) for token in encode(first, _PIECE)]
    if len(ids) < 2 or is_blank:
        raise ValueError(f"{path} has too little text to run a model on")
    length = min(length, len(ids))
    available = len(ids) // length
    count = min(count, available)
    firsts = (number * available // count * length for number in range(count))
    return [start + ids[first : first + length] for first in firsts]


def _copy_as_utf8(path: str | os.PathLike[str], copy: IO[bytes]) -> bool:
    """From UTF-8, or UTF-16 with a byte order mark, as Windows saves it. Says if it is all blank.

    The copy has no such mark, and its lines end in a line feed.
    """
    with open(path, "rb") as file:
        data = file.read(_PIECE)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "UTF-16" if is_wide else "UTF-8"
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
        end, zeros, is_blank = 0, 0, True
        while True:
            is_first, end = not end, end + len(data)
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                place = end - len(error.object) + error.start
                raise ValueError(f"{path} is not {encoding} text: see byte {place}") from None
            text = text.removeprefix("\ufeff") if is_first else text
            zeros, is_blank = zeros + text.count("\0"), is_blank and not text.strip()
            copy.write(text.encode())
            if not data:
                break
            data = file.read(_PIECE)
    # UTF-16 with no byte order mark often passes for UTF-8.
    if 8 * zeros > copy.tell():
        raise ValueError(f"{path} is not UTF-8 text: it is full of zero bytes")
    return is_blank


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
