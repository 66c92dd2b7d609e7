"""What a model's folder says of its quantization."""

from pathlib import Path
from typing import Any, NamedTuple

from tensorcore._io.containers.safetensors_header import MAX_HEADER_BYTES, field, parse_object
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.mapped_files import map_file

CONFIG_KEYS = ("quantization_config", "compression_config", "quantization")
# Each file that tools write beside config.json, with the method that it means if it names none.
CONFIG_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
    "quantization_config.json": None,
}
# The shapes cannot always tell which of two configs is right about these.
_MUST_AGREE = ("bits", "group_size", "checkpoint_format")

Settings = dict[str, Any]


class Config(NamedTuple):
    """`method` is `quant_method` in lower case, or None if the folder declares no quantization."""

    method: str | None
    settings: Settings
    model_type: object = None


def read_config(folder: Path) -> Config:
    """config.json's settings, with any that only the tool's own file has."""
    model = _read_object(folder / "config.json")
    with blaming("config.json"):
        method, settings = _declared(model)
    for name, default in CONFIG_FILES.items():
        if own := _read_object(folder / name):
            with blaming(name):
                own = option(own, "quantization", own, dict)
                own_method = _method(own) or default
                if method in (None, own_method):
                    _check_agreement(settings, own)
                    method, settings = own_method, own | settings
    return Config(method, settings, model.get("model_type"))


def option(settings: Settings, key: str, default: Any, *kinds: type) -> Any:
    """A setting of one of these types. Null stands for the default."""
    if settings.get(key) is None:
        return default
    with blaming("the config is damaged"):
        return field(settings, key, *kinds)


def length(settings: Settings, key: str, default: int | None = None) -> int:
    """A setting that counts bits or values."""
    value: int | None = option(settings, key, default, int)
    if value is None:
        raise ValueError(f"the config has no {key!r}")
    if not 0 < value < 1 << 31:
        raise ValueError(f"the config's {key!r} cannot be {quoted(value)}")
    return value


def tile(settings: Settings, key: str) -> tuple[int, int] | None:
    """A setting that is [rows, columns]."""
    sides = option(settings, key, None, list)
    if sides is None:
        return None
    if len(sides) != 2:
        raise ValueError(f"the config's {key!r} cannot be {quoted(sides)}")
    return length({key: sides[0]}, key), length({key: sides[1]}, key)


def records(settings: Settings, key: str) -> list[Settings]:
    """The objects among the values of a setting that is an object."""
    return [each for each in option(settings, key, {}, dict).values() if isinstance(each, dict)]


def _read_object(path: Path) -> Settings:
    if not path.is_file():
        return {}
    with blaming(path.name):
        text = map_file(path)
        if len(text) > MAX_HEADER_BYTES:
            raise ValueError(f"it has {len(text):,} bytes, and the limit is {MAX_HEADER_BYTES:,}")
        return parse_object(bytes(text))


def _declared(model: Settings) -> tuple[str | None, Settings]:
    # MLX leaves the `quantization_config` of the model that it converted beside its own key.
    if isinstance(mlx := model.get("quantization"), dict) and "bits" in mlx:
        return "mlx", mlx
    text = model.get("text_config")
    for level in (model, text if isinstance(text, dict) else {}):
        for key in ("quantization_config", "compression_config"):
            if settings := option(level, key, None, dict):
                return _method(settings), settings
    return None, {}


def _method(settings: Settings) -> str | None:
    method: str | None = option(settings, "quant_method", None, str)
    if method is None and "quant_algo" in settings:
        return "modelopt"
    if method is None and (settings.get("load_in_4bit") or settings.get("load_in_8bit")):
        return "bitsandbytes"
    return method and method.lower()


def _check_agreement(settings: Settings, own: Settings) -> None:
    for key in _MUST_AGREE:
        if key in settings and key in own and settings[key] != own[key]:
            raise ValueError(
                f"its {key!r} is {quoted(own[key])}, but config.json's is {quoted(settings[key])}"
            )
