"""Text files as people save them, and the sequences that a model is run on."""

import numpy as np
import pytest
from tiny_models import tokenizer_of, write_json

from tensorcore._models import tokenizing

tokenizers = pytest.importorskip("tokenizers")
pytestmark = pytest.mark.cpu_only

TEXT = "the river ran\nunder ice, naïvely.\n\n"


@pytest.fixture
def file(tmp_path):
    write_json(tmp_path / "tokenizer.json", tokenizer_of("llama"))
    return tmp_path / "tokenizer.json"


def sequences_of(data, file, limit=512, context=512):
    (path := file.with_name("text")).write_bytes(data)
    return tokenizing.read_sequences(path, file, limit, context)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_byte_order_marks_and_line_endings_are_no_tokens(file, encoding, ending):
    data = ("\ufeff" + TEXT.replace("\n", ending)).encode(encoding)
    assert sequences_of(data, file) == [tokenizers.Tokenizer.from_file(str(file)).encode(TEXT).ids]


def test_line_endings_and_characters_may_span_two_reads(file):
    text = "ab\r\nï" * 30000
    (ids,) = sequences_of(text.encode("utf-16"), file, 1 << 20, 1 << 20)
    found = tokenizers.Tokenizer.from_file(str(file)).decode(ids)
    assert found.count("ab\n") == found.count("\n") == 30000 and "\r" not in found


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(b"a" + "ï".encode() * 40000 + b"\xff", "see byte 80001", id="late"),
        ("the river".encode("utf-16-le"), "zero bytes"),
        (TEXT.encode("utf-16")[:-1], "not UTF-16"),
        (TEXT.encode("cp1252"), "not UTF-8 text: see byte 27"),
        (b"\xef\xbb\xbf", "too little text"),
        (b" \r\n \r\n \r\n", "too little text"),
    ],
)
def test_what_is_no_text_is_refused(file, data, message):
    with pytest.raises(ValueError, match=message):
        sequences_of(data, file)


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_sequences_come_from_all_through_a_text(file, size, monkeypatch):
    tokenizer, lengths = tokenizers.Tokenizer.from_file(str(file)), []

    class Counting:
        def encode(self, text, **options):
            lengths.append(len(text))
            return tokenizer.encode(text, **options)

    monkeypatch.setattr(tokenizing, "_tokenizer", lambda _: Counting())
    found = np.array(sequences_of(b"".join(c * size for c in (b"x", b"y", b"z")), file, 35, 11))
    assert list(map(tokenizer.decode, found.tolist())) == [c * 10 for c in "xyz"]
    assert (found[:, 0] == tokenizer.token_to_id("<|endoftext|>")).all()
    assert sum(lengths) < 1000
