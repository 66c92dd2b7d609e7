"""Small checkpoints in other tools' layouts, with the values that each stands for.

They are packed with Python's integers, from the tools' sources, and share no code with the readers.
"""

import json
from typing import NamedTuple

import ml_dtypes
import numpy as np

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
TYPE_NAMES = {
    **{"uint8": "U8", "int8": "I8", "uint32": "U32", "int32": "I32", "int64": "I64"},
    **{"float16": "F16", "bfloat16": "BF16", "float32": "F32", "float8_e4m3fn": "F8_E4M3"},
}
SHAPE = (32, 96)


class Sample(NamedTuple):
    """One layer, "L", and what its weight means."""

    arrays: dict
    config: dict
    values: np.ndarray
    name: str = "L.weight"

    def save(self, folder, name="model.safetensors"):
        write_safetensors(folder / name, self.arrays)
        (folder / "config.json").write_text(json.dumps(self.config))
        return folder

    def with_settings(self, **changes):
        ((key, settings),) = self.config.items()
        return self._replace(config={key: settings | changes})

    def with_arrays(self, **changes):
        """None removes an entry."""
        arrays = self.arrays | {f"L.{leaf}": array for leaf, array in changes.items()}
        return self._replace(arrays={k: v for k, v in arrays.items() if v is not None})


def write_safetensors(path, arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        span = [len(data), len(data) + array.nbytes]
        type_name = TYPE_NAMES[array.dtype.name]
        header[name] = {"dtype": type_name, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def sample(arrays, settings, values, key="quantization_config"):
    return Sample({f"L.{leaf}": array for leaf, array in arrays.items()}, {key: settings}, values)


def packed(codes, bits, word="<i4", per_word=None):
    """Each row as one long integer, low bits first. With `per_word`, no code crosses a word."""
    rows, size = [], np.dtype(word).itemsize
    count = codes.shape[-1]
    places = [
        i // per_word * 32 + i % per_word * bits if per_word else i * bits for i in range(count)
    ]
    words = -(-(places[-1] + bits) // (8 * size))
    for row in codes.reshape(-1, count).tolist():
        number = sum(code << place for code, place in zip(row, places, strict=True))
        rows.append(np.frombuffer(number.to_bytes(words * size, "little"), word))
    return np.array(rows).reshape(*codes.shape[:-1], words)


def spread(per_block, block, shape):
    """The entry of each value, for blocks of (rows, columns)."""
    rows, columns = (
        np.arange(length) // side for length, side in zip(shape[-2:], block, strict=True)
    )
    return per_block.astype(np.float64)[..., rows[:, None], columns]


def random_codes(shape, count, seed=0):
    return np.random.default_rng(seed).integers(0, count, shape)


def random_scales(shape, block, dtype, seed=1):
    counts = [-(-length // side) for length, side in zip(shape[-2:], block, strict=True)]
    return np.random.default_rng(seed).uniform(0.25, 2, (*shape[:-2], *counts)).astype(dtype)


def random_fp8(shape):
    return (100 * np.random.default_rng(0).uniform(-4, 4, shape)).astype(E4M3)


def bitsandbytes_4bit(kind="nf4", nested=False, shape=SHAPE, block=32):
    rng, size = np.random.default_rng(0), int(np.prod(shape))
    codes, table = random_codes(size, 16), np.sort(rng.uniform(-1, 1, 16)).astype(np.float32)
    pairs = np.append(codes, [0] * (size % 2)).astype(int).reshape(-1, 2)
    state = {"quant_type": kind, "blocksize": block, "dtype": "float32", "shape": shape}
    largest = rng.uniform(0.5, 2, -(-size // block)).astype(np.float32)
    arrays = {"weight": (16 * pairs[:, :1] + pairs[:, 1:]).astype(np.uint8)}
    arrays |= {"weight.absmax": largest, "weight.quant_map": table}
    if nested:
        inner = random_codes(len(largest), 256).astype(np.uint8)
        inner_table = np.sort(rng.uniform(-1, 1, 256)).astype(np.float32)
        supers = rng.uniform(0.1, 1, -(-len(largest) // 16)).astype(np.float32)
        largest = inner_table[inner] * supers[np.arange(len(inner)) // 16] + np.float32(1.1)
        state |= {"nested_blocksize": 16, "nested_dtype": "float32", "nested_offset": 1.1}
        arrays |= {"weight.absmax": inner, "weight.nested_absmax": supers}
        arrays["weight.nested_quant_map"] = inner_table
    text = json.dumps(state).encode()
    arrays[f"weight.quant_state.bitsandbytes__{kind}"] = np.frombuffer(text, np.uint8)
    settings = {"quant_method": "bitsandbytes", "load_in_4bit": True, "load_in_8bit": False}
    settings |= {"bnb_4bit_quant_type": kind, "bnb_4bit_use_double_quant": nested}
    return sample(
        arrays, settings, (table[codes] * largest[np.arange(size) // block]).reshape(shape)
    )


def bitsandbytes_int8():
    codes, largest = random_codes(SHAPE, 255) - 127, random_scales(SHAPE, (1, 96), np.float32)
    arrays = {"weight": codes.astype(np.int8), "SCB": largest[:, 0]}
    arrays["weight_format"] = np.zeros((), np.uint8)
    settings = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    return sample(arrays, settings, codes * (largest / np.float32(127)).astype(np.float64))


def gptq(bits=4, version="gptq", sym=False, desc_act=False, group=32, shape=SHAPE):
    inputs, side = shape[1], shape[1] if group == -1 else group
    codes, scales = random_codes(shape, 1 << bits), random_scales(shape, (1, side), np.float16)
    zeros = random_codes(scales.shape, 1 << bits, 2) * (not sym) + (sym << (bits - 1))
    groups = np.arange(inputs) // side
    groups = np.random.default_rng(3).permutation(groups) if desc_act else groups
    arrays = {
        "qweight": packed(codes, bits).T,
        "qzeros": packed((zeros.T - (version == "gptq")) % (1 << bits), bits),
        "scales": scales.T,
        "g_idx": groups.astype(np.int32),
    }
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": sym}
    settings |= {"desc_act": desc_act, "checkpoint_format": version}
    return sample(arrays, settings, (codes - zeros[:, groups]) * scales[:, groups].astype(float))


def awq(group=32, shape=(24, 96)):
    block = (1, shape[1] if group == -1 else group)
    codes, scales = random_codes(shape, 16), random_scales(shape, block, np.float16)
    zeros = random_codes(scales.shape, 16, 2)
    order = (np.arange(0, shape[0], 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    arrays = {"qweight": packed(codes[order].T, 4), "qzeros": packed(zeros[order].T, 4)}
    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    values = (codes - spread(zeros, block, shape)) * spread(scales, block, shape)
    return sample(arrays | {"scales": scales.T}, settings, values)


def compressed_settings(format, **weights):
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    }


def compressed_integers(bits=4, symmetric=True, old=False, reordered=False, shape=(21, 160)):
    """`old` is the packing of the releases that also had `weight_g_idx`."""
    per_word, middle = 32 // bits if old else None, 1 << (bits - 1)
    codes, scales = random_codes(shape, 1 << bits), random_scales(shape, (1, 20), BF16)
    zeros = np.full(scales.shape, middle) if symmetric else random_codes(scales.shape, 1 << bits, 2)
    arrays = {"weight_packed": packed(codes, bits, per_word=per_word), "weight_scale": scales}
    arrays["weight_shape"] = np.array(shape)
    if not symmetric:
        arrays["weight_zero_point"] = packed(zeros.mT, bits, per_word=per_word).mT
    groups = np.arange(shape[-1]) // 20
    if reordered:
        arrays["weight_g_idx"] = groups = np.random.default_rng(3).permutation(groups).astype("i4")
    weights = {"num_bits": bits, "symmetric": symmetric, "strategy": "group", "group_size": 20}
    values = (codes - zeros[..., groups]) * scales[..., groups].astype(float)
    return sample(arrays, compressed_settings("pack-quantized", type="int", **weights), values)


def compressed_fp8():
    codes, scales = random_fp8(SHAPE), random_scales(SHAPE, (1, 96), BF16)
    settings = compressed_settings("float-quantized", type="float", num_bits=8, strategy="channel")
    arrays = {"weight": codes, "weight_scale": scales, "input_scale": np.ones(1, BF16)}
    return sample(arrays, settings, codes.astype(float) * scales.astype(float))


def nvfp4_parts():
    codes, scales = random_codes(SHAPE, 16), random_scales(SHAPE, (1, 16), E4M3)
    return packed(codes, 4, "u1"), scales, E2M1[codes] * spread(scales, (1, 16), SHAPE)


def compressed_nvfp4():
    codes, scales, values = nvfp4_parts()
    arrays = {"weight_packed": codes, "weight_scale": scales}
    arrays["weight_global_scale"] = np.array([3], np.float32)
    weights = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
    settings = compressed_settings("nvfp4-pack-quantized", **weights)
    return sample(arrays, settings, values * float(np.float32(1 / 3)))


def modelopt_nvfp4():
    codes, scales, values = nvfp4_parts()
    factor = np.array(0.3, np.float32)
    arrays = {"weight": codes, "weight_scale": scales, "weight_scale_2": factor}
    settings = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    return sample(arrays | {"input_scale": factor}, settings, values * float(factor))


def block_fp8(block=(12, 40), shape=SHAPE, powers=False):
    codes, scales = random_fp8(shape), random_scales(shape, block, np.float32)
    stored = (120 + 4 * scales).astype(np.uint8) if powers else scales
    scales = 2.0 ** (stored - 127.0) if powers else scales
    settings = {"quant_method": "fp8", "weight_block_size": list(block)}
    values = codes.astype(float) * spread(scales, block, shape)
    return sample({"weight": codes, "weight_scale_inv": stored}, settings, values)


def tensor_fp8(method="fp8", **settings):
    arrays = {"weight": (codes := random_fp8(SHAPE)), "weight_scale": np.array(0.75, np.float32)}
    return sample(arrays, {"quant_method": method, **settings}, 0.75 * codes.astype(float))


def mxfp4_parts(shape):
    codes = random_codes(shape, 16)
    powers = (120 + 4 * random_scales(shape, (1, 32), float)).astype(np.uint8)
    return codes, powers, E2M1[codes] * spread(2.0 ** (powers - 127.0), (1, 32), shape)


def fp4_among_fp8():
    codes, powers, values = mxfp4_parts(SHAPE)
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    return sample({"weight": packed(codes, 4, "i1"), "scale": powers}, settings, values)


def gpt_oss(mark="_"):
    codes, powers, values = mxfp4_parts((3, 8, 64))
    blocks = packed(codes, 4, "u1").reshape(3, 8, 2, 16)
    arrays = {f"down_proj{mark}blocks": blocks, f"down_proj{mark}scales": powers}
    return sample(arrays, {"quant_method": "mxfp4"}, values)._replace(name="L.down_proj")


def mlx_affine(bits=4, shape=SHAPE):
    codes, scales = random_codes(shape, 1 << bits), -random_scales(shape, (1, 32), np.float16)
    biases = random_scales(shape, (1, 32), np.float16, 2)
    arrays = {"weight": packed(codes, bits, "<u4"), "scales": scales, "biases": biases}
    values = codes * spread(scales, (1, 32), shape) + spread(biases, (1, 32), shape)
    return sample(arrays, {"group_size": 32, "bits": bits}, values, "quantization")


def mlx_mxfp4():
    codes, powers, values = mxfp4_parts(SHAPE)
    arrays = {"weight": packed(codes, 4, "<u4"), "scales": powers}
    return sample(arrays, {"group_size": 32, "bits": 4, "mode": "mxfp4"}, values, "quantization")


SAMPLES = {
    "nf4": bitsandbytes_4bit,
    "nested fp4": lambda: bitsandbytes_4bit("fp4", nested=True),
    "nf4 across rows": lambda: bitsandbytes_4bit(shape=(7, 40)),
    "nested nf4 of odd size": lambda: bitsandbytes_4bit(nested=True, shape=(31, 33)),
    "LLM.int8": bitsandbytes_int8,
    "GPTQ": gptq,
    "symmetric 3-bit GPTQ": lambda: gptq(3, sym=True),
    "GPTQ v2 with desc_act": lambda: gptq(4, "gptq_v2", desc_act=True, group=40),
    "AWQ": awq,
    "compressed int4": compressed_integers,
    "compressed int3, asymmetric": lambda: compressed_integers(3, symmetric=False),
    "compressed int5, old": lambda: compressed_integers(5, False, old=True, reordered=True),
    "compressed FP8": compressed_fp8,
    "compressed NVFP4": compressed_nvfp4,
    "block FP8": block_fp8,
    "block FP8 experts": lambda: block_fp8(shape=(2, 24, 50), powers=True),
    "tensor FP8": tensor_fp8,
    "FP4 among FP8": fp4_among_fp8,
    "ModelOpt NVFP4": modelopt_nvfp4,
    "ModelOpt FP8": lambda: tensor_fp8("modelopt", quant_algo="FP8"),
    "gpt-oss": gpt_oss,
    "OpenAI's gpt-oss": lambda: gpt_oss("."),
    "MLX": mlx_affine,
    "MLX experts": lambda: mlx_affine(3, (2, 8, 64)),
    "MLX mxfp4": mlx_mxfp4,
}

# Schemes that compressed-tensors can hold.
EXPRESSIBLE = [
    *(f"int{bits}:32:f16" for bits in range(2, 9)),
    *(f"uint{bits}:64:bf16:zero_point" for bits in (1, 3, 4, 8)),
    *("int4:128:zero_point", "int8:row", "int8:tensor", "int4:8x64", "uint4:32", "int4:32:e4m3fn"),
    *("uint4:tensor:zero_point", "int5:8x64:zero_point", "int8:row:zero_point"),
    *("e4m3fn:row", "e4m3fn:tensor", "e4m3fn:8x128", "e4m3fn:64:e8m0fnu", "e4m3fn:32:zero_point"),
    *("nvfp4", "e2m1:16:e4m3fn", "mxfp4", "mxfp6_e2m3", "mxfp8_e4m3", "mxint8"),
    *("q4_0", "q5_0", "q8_0", "q3_k", "q6_k"),
]
