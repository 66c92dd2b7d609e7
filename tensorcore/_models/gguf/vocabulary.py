"""A byte-level BPE tokenizer and its chat template, from transformers' files to GGUF's keys."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy

from tensorcore._io.file_errors import blaming, quoted

_NORMAL, _CONTROL, _USER_DEFINED, _UNUSED = 1, 3, 4, 5
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp does not read the rules that split text into words; it knows each set by a name.
# A key is the steps in order, and whether a word that is in the vocabulary skips the merges.
_PRE_TOKENIZERS = {
    (("gpt-2 words", "bytes"), False): "gpt-2",
    (("single digits", "gpt-2 words", "bytes"), False): "smollm",
    ((_WORDS + r"\p{N}" + _REST, "bytes"), False): "qwen2",
    ((_WORDS + r"\p{N}{1,3}" + _REST, "bytes"), True): "llama-bpe",
    ((_WORDS + r"\p{N}{1,3}" + _REST, "bytes"), False): "smaug-bpe",
}


def read_vocabulary(folder: Path, config: Mapping[str, Any], size: int) -> dict[str, Any]:
    """`size` is the embedding's number of rows, which may be more than there are tokens."""
    path = folder / "tokenizer.json"
    if not path.exists():
        raise ValueError("it has no tokenizer.json")
    tokenizer, settings = _read_object(path), _read_object(folder / "tokenizer_config.json")
    settings = _read_object(folder / "special_tokens_map.json") | settings
    generation = _read_object(folder / "generation_config.json")
    try:
        with blaming(path.name):
            rules = _pre_tokenizer(tokenizer)
            tokens, kinds = _tokens(tokenizer, settings, size)
            fields = {
                "model": "gpt2",
                "pre": rules,
                "tokens": tokens,
                "token_type": numpy.array(kinds, numpy.int32),
                "merges": _merges(tokenizer["model"]["merges"]),
                **_special_tokens(tokenizer, settings, (generation, config), tokens),
            }
        templates = _chat_templates(folder, settings)
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ValueError(f"its tokenizer's files are damaged ({quoted(error)})") from None
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()} | templates


def _read_object(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError(f"{path.name} is not a JSON object")
    return fields


def _steps(stage: Any, key: str) -> list[Any]:
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [step for inner in stage[key] for step in _steps(inner, key)]


def _splits(step: Mapping[str, Any]) -> Iterator[str]:
    kind = step["type"]
    if kind == "ByteLevel" and not step.get("add_prefix_space"):
        yield from ("gpt-2 words", "bytes") if step.get("use_regex", True) else ("bytes",)
    elif kind == "Digits" and step.get("individual_digits"):
        yield "single digits"
    elif kind == "Split" and (step["behavior"], step["invert"]) == ("Isolated", False):
        yield step["pattern"].get("Regex", kind)
    else:
        yield kind


def _pre_tokenizer(tokenizer: Mapping[str, Any]) -> str:
    model = tokenizer["model"]
    steps = _steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    is_bpe = model.get("type", "BPE" if "merges" in model else None) == "BPE"
    has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if not is_bpe or has_affixes or all(step["type"] != "ByteLevel" for step in steps):
        raise ValueError("it is not a byte-level BPE vocabulary")
    # llama.cpp normalizes nothing. NFC, which Qwen asks for, leaves nearly all text as it is.
    for step in _steps(tokenizer.get("normalizer"), "normalizers"):
        if step["type"] != "NFC":
            raise ValueError(f"llama.cpp would not apply its normalizer, {quoted(step['type'])}")
    splits = tuple(split for step in steps for split in _splits(step))
    name = _PRE_TOKENIZERS.get((splits, bool(model.get("ignore_merges"))))
    if name is None:
        raise ValueError("its pre-tokenizer is not that of GPT-2, SmolLM, Qwen2 or Llama 3")
    return name


def _tokens(
    tokenizer: Mapping[str, Any], settings: Mapping[str, Any], size: int
) -> tuple[list[str], list[int]]:
    found = {number: (token, _NORMAL) for token, number in tokenizer["model"]["vocab"].items()}
    added = {int(key): token for key, token in settings.get("added_tokens_decoder", {}).items()}
    added |= {token["id"]: token for token in tokenizer.get("added_tokens", ())}
    for number, token in added.items():
        text = token["content"]
        if any(token.get(option) for option in ("lstrip", "rstrip", "single_word")):
            raise ValueError(f"llama.cpp would not match the token {quoted(text)} as it asks")
        # Some models do not mark all of their control tokens as special.
        is_control = re.fullmatch(r"<\|.*\|>", text) or token.get("special")
        found[number] = text, _CONTROL if is_control else _USER_DEFINED
    if strays := [number for number in found if type(number) is not int or not 0 <= number < size]:
        raise ValueError(f"token {quoted(strays[0])} is not among the embedding's {size:,} rows")
    entries = [found.get(number, (f"[PAD{number}]", _UNUSED)) for number in range(size)]
    tokens = [token for token, _ in entries]
    if len(set(tokens)) < size:
        raise ValueError("it gives one token two numbers")
    return tokens, [kind for _, kind in entries]


def _merges(merges: list[Any]) -> list[str]:
    joined = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    if not joined or any(merge.count(" ") != 1 for merge in joined):
        raise ValueError("its merges are not pairs of byte-level tokens")
    return joined


def _special_tokens(
    tokenizer: Mapping[str, Any],
    settings: Mapping[str, Any],
    configs: tuple[Mapping[str, Any], ...],
    tokens: list[str],
) -> dict[str, Any]:
    numbers = {token: number for number, token in enumerate(tokens)}

    def candidates(role: str) -> list[int]:
        token = settings.get(f"{role}_token")
        found = [numbers.get(token["content"] if isinstance(token, dict) else token or "")]
        for config in configs:
            given = config.get(f"{role}_token_id")
            found += given if isinstance(given, list) else [given]
        return [number for number in found if type(number) is int and 0 <= number < len(tokens)]

    before, after = _added_to_text(tokenizer)
    forced = {"bos": before, "eos": after}
    chosen: dict[str, int] = {}
    for role, name in _ROLES.items():
        found = list(dict.fromkeys([numbers[t] for t in forced.get(role, ())] + candidates(role)))
        # Any of the three ends a reply.
        chosen |= dict(zip((name, "eot", "eom") if role == "eos" else (name,), found, strict=False))
    ids = {f"{name}_token_id": numpy.uint32(number) for name, number in chosen.items()}
    return ids | {"add_bos_token": bool(before), "add_eos_token": bool(after)}


def _added_to_text(tokenizer: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The tokens that go before each text, and after it."""
    before: list[str] = []
    after: list[str] = []
    for step in _steps(tokenizer.get("post_processor"), "processors"):
        if step["type"] == "TemplateProcessing":
            side = before
            for piece in step["single"]:
                if "Sequence" in piece:
                    side = after
                else:
                    side += step["special_tokens"][piece["SpecialToken"]["id"]]["tokens"]
        elif step["type"] != "ByteLevel":
            raise ValueError(f"llama.cpp has no post-processor like its {quoted(step['type'])}")
    if len(before) > 1 or len(after) > 1:
        raise ValueError("it adds several tokens at one end of a text, and llama.cpp only one")
    return before, after


def _chat_templates(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """As in transformers, a template in a file of its own comes before one in the settings."""
    given = settings.get("chat_template")
    given = given or _read_object(folder / "chat_template.json").get("chat_template") or []
    listed = [{"name": "default", "template": given}] if isinstance(given, str) else given
    templates = {each["name"]: each["template"] for each in listed}
    files = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    files["default"] = folder / "chat_template.jinja"
    templates |= {name: path.read_text("utf-8") for name, path in files.items() if path.exists()}
    if not all(isinstance(template, str) for template in templates.values()):
        raise ValueError("its chat template is not text")
    named = {re.sub("[^A-Za-z0-9]", "_", name): text for name, text in templates.items()}
    fields: dict[str, Any] = {}
    if "default" in named:
        fields["tokenizer.chat_template"] = named.pop("default")
    if named:
        fields["tokenizer.chat_templates"] = list(named)
    return fields | {f"tokenizer.chat_template.{name}": text for name, text in named.items()}
