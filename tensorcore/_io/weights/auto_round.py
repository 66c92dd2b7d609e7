"""AutoRound has a config of its own, for layers that are GPTQ's or AWQ's."""

from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.configs import Config, option

METHODS = ("auto-round", "intel/auto-round")


def translated(config: Config) -> Config:
    """The config as GPTQ or AWQ would have it."""
    settings = config.settings
    backend = option(settings, "backend", "auto_round:auto_gptq", str)
    packing = option(settings, "packing_format", backend, str)
    is_weight_only = option(settings, "act_bits", 16, int) >= 16
    if option(settings, "data_type", "int", str) == "int" and is_weight_only:
        if "awq" in packing:
            return config._replace(method="awq")
        if "gptq" in packing or packing == "auto_round":
            is_v1 = "gptq" in packing and "gptqmodel" not in packing
            version = {"checkpoint_format": "gptq" if is_v1 else "gptq_v2"}
            return config._replace(method="gptq", settings=settings | version)
    raise ValueError(
        f"AutoRound's {quoted(packing)} layout is not read; its GPTQ and AWQ packings of "
        "integer weights are"
    )
