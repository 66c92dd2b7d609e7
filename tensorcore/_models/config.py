"""A model's config.json."""

import json
from pathlib import Path
from typing import Any

from tensorcore._io.weights.configs import CONFIG_KEYS

CONFIG = "config.json"
_DTYPE_KEYS = ("dtype", "torch_dtype")
COMPUTE_DTYPES = ("float16", "bfloat16", "float32", "float64")


def read_config(folder: Path) -> dict[str, Any]:
    """Empty unless the folder has a config that is a JSON object. Nothing depends on having one."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def setting(config: dict[str, Any], key: str) -> Any:
    """A multimodal model keeps its language model's settings one level down."""
    nested = config.get("text_config")
    return config.get(key, nested.get(key) if isinstance(nested, dict) else None)


def without_quantization(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: without_quantization(value) if key == "text_config" and type(value) is dict else value
        for key, value in config.items()
        if key not in CONFIG_KEYS
    }


def with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """The config of the same model in `dtype`."""

    def updated(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key.endswith(("_config", "encoder", "decoder")):
            return with_dtype(value, dtype)
        return dtype if key in _DTYPE_KEYS and value in COMPUTE_DTYPES else value

    return {key: updated(key, value) for key, value in config.items()}
