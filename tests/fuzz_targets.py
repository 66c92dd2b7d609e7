"""The parsers under fuzzing. Each target is seeded with what the library or NumPy writes.

A target changes one seed and parses it. Whatever is accepted is then used, since a bad value
that slips through shows only there. Any exception that leaves a target is a fault.
"""

import ast
import copyreg
import io
import json
import pickle
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import tiny_models
from fuzz_mutations import NUMBERS, TreeMutator, changed_bytes, changed_text
from oracles import checkpoint_samples, gguf_model

import tensorcore as tc
from tensorcore._dtypes.spellings import ALIASES, AMBIGUOUS
from tensorcore._io.containers import gguf
from tensorcore._io.layouts import layout_of
from tensorcore._io.lazy_tensors import unread
from tensorcore._io.reading import open_inputs
from tensorcore._models.folders import open_model
from tensorcore._models.gguf.translation import translate

MAX_MESSAGE = 1000


@contextmanager
def may_refuse(*kinds):
    try:
        yield
    except kinds as error:
        assert 0 < len(str(error)) < MAX_MESSAGE, f"a message of {len(str(error))} characters"


def sample_tensors():
    rng = tc.random.default_rng(0)
    values = rng.normal(size=(2, 40))
    custom = tc.register_float("fuzzed", exponent_bits=3, mantissa_bits=2, specials="finite")
    formats = ("float32", "bfloat16", "bool", "int3", "float4_e2m1fn", "complex64", custom)
    schemes = (
        *("mxfp4", "nvfp4", "mxint8"),
        tc.Scheme("uint4", block=16, scale="float16", zero_point=True),
        tc.Scheme(custom, block="row", scale=custom),
        tc.Scheme("int8", block="tensor"),
    )
    return [
        *(values[:, :4].astype(format) for format in formats),
        *(tc.zeros((), "int4x3"), tc.zeros((0, 3), "int5"), tc.zeros((2, 0))),
        *(tc.quantize(values, scheme) for scheme in schemes),
        tc.quantize(values.T, "mxfp6_e2m3", axis=0),
        tc.quantize(values[:0], "nvfp4"),
        *(tc.quantize(values, name) for name in ("q4_k", "nf4", "e4m3fn:2x16", "int4:permuted")),
    ]


def use_tensor(tensor):
    repr(tensor)
    pickle.dumps(tensor)
    if isinstance(tensor, tc.QuantizedTensor):
        tensor = tensor.dequantize(tc.float16)
    assert len(tensor.tobytes()) == tensor.nbytes


class Names:
    """`tc.dtype`, and the names of schemes, devices and registered floats."""

    def __init__(self, folder):
        self.seeds = [*map(str, tc.dtypes()), *ALIASES, *AMBIGUOUS, *map(str, tc.schemes())]
        self.seeds += ["int4x32", "torch.float4_e2m1fn_x2", "cuda:1", "cpu", "<f4", "tf32"]
        self.seeds += ["int4:32:f16", "mxfp4:search", "uint4:row:zero_point", "e2m1:8:tensor_scale"]
        self.words = [*self.seeds, *[":", "x", "_x", "x0", "x65535", "np.", "jax.numpy."] * 20]

    def __call__(self, choose):
        name = choose.among(self.seeds)
        for _ in choose.rounds():
            name = changed_text(choose, name, self.words)
        with may_refuse(ValueError):
            format = tc.dtype(name)
            assert format == name
            assert tc.dtype(format.name) is tc.DType.from_key(format.key) is format
        with may_refuse(ValueError):
            assert tc.device(str(tc.device(name))) is tc.device(name)
        with may_refuse(ValueError):
            scheme = tc.scheme(name)
            assert scheme == name and scheme == tc.scheme(scheme.name or name)
        if choose.rarely():
            with may_refuse(ValueError):
                format = tc.register_float(name, exponent_bits=4, mantissa_bits=choose.below(12))
                assert format == name, "the name was accepted, and means something else"


class Safetensors:
    """A file's header, our description inside its metadata, and a folder's index."""

    def __init__(self, folder):
        self.path = folder / "model.safetensors"
        self.index_path = folder / "model.safetensors.index.json"
        self.seeds = []
        for tensor in sample_tensors():
            tc.save(self.path, {"w": tensor, "b": tc.ones(2, "int8")}, {"note": "text"})
            contents = self.path.read_bytes()
            end = 8 + int.from_bytes(contents[:8], "little")
            header = json.loads(contents[8:end])
            description = json.loads(header["__metadata__"].pop("tensorcore", "null"))
            self.seeds.append((header, description, contents[end:]))
        self.index = {"metadata": {"total_size": 2}, "weight_map": {"b": self.path.name}}
        self.trees = TreeMutator([self.index, *(seed[:2] for seed in self.seeds)])

    def text_of(self, choose, tree):
        for _ in choose.rounds():
            tree = self.trees.changed(choose, tree)
        text = json.dumps(tree).encode()
        if choose.rarely():
            depth = choose.among((1, 500, 900 + choose.below(100), 100_000))
            old = choose.among((b'"I8"', b"[2]", b"false", b"32", b'"text"'))
            text = text.replace(old, b"[" * depth + b"]" * depth, 1)
        return changed_bytes(choose, text) if choose.rarely() else text

    def __call__(self, choose):
        header, description, data = choose.among(self.seeds)
        part = choose.among(("description",) * 4 + ("header",) * 2 + ("index", "file"))
        if description is not None:
            is_changed = part == "description"
            text = (
                self.text_of(choose, description)
                if is_changed
                else json.dumps(description).encode()
            )
            header = {**header, "__metadata__": {"tensorcore": text.decode("latin-1")}}
        is_changed = part == "header" or (part == "description" and description is None)
        text = self.text_of(choose, header) if is_changed else json.dumps(header).encode()
        contents = len(text).to_bytes(8, "little") + text + data
        self.path.write_bytes(changed_bytes(choose, contents) if part == "file" else contents)
        path, refusals, loaded = self.path, (ValueError,), {}
        if part == "index":
            self.index_path.write_bytes(self.text_of(choose, self.index))
            path, refusals = self.index_path, (ValueError, FileNotFoundError)
        with may_refuse(*refusals):
            loaded = tc.load(path)
        for tensor in loaded.values():
            use_tensor(tensor)


class Gguf:
    """A file's header and blocks, and the keys of a split one. What opens must survive a copy."""

    def __init__(self, folder):
        self.path, self.copy = folder / "m-00001-of-00002.gguf", folder / "copy.gguf"
        pair, scale = gguf_model.pair, gguf_model.floats("w.scale", 1, 2)
        last = gguf_model.build([scale._replace(name="last")], gguf_model.split_keys(1, 2, 3))
        (folder / "m-00002-of-00002.gguf").write_bytes(last)
        groups = [
            [pair(code, code, 1) for code in "BbHhIif?Qqd"],
            [pair("general.alignment", "I", 32), pair("general.name", "s", "text")],
            [pair("tokens", "a", ("s", ["a", "bc"])), pair("scores", "a", ("f", [0.5, 1]))],
            [pair("nested", "a", ("a", [("?", [True]), ("a", [])]))],
            gguf_model.split_keys(0, 2, 3),
        ]
        self.seeds = []
        for type in gguf_model.TYPES:
            tensors = [gguf_model.random_tensor(type, (2, 1, 256)), scale]
            for pairs in groups:
                header = gguf_model.build([each._replace(data=b"") for each in tensors], pairs)
                self.seeds.append((gguf_model.build(tensors, pairs), len(header)))

    def contents(self, choose):
        seed, header_bytes = choose.among(self.seeds)
        contents = bytearray(seed)
        for _ in choose.rounds():
            at = choose.below(len(seed) if choose.rarely() else header_bytes)
            width = choose.among((1, 1, 4, 8))
            number = choose.among((choose.among(NUMBERS), choose.below(44), contents[at] * 2))
            contents[at : at + width] = (number % 256**width).to_bytes(width, "little")
        return changed_bytes(choose, bytes(contents)) if choose.rarely() else contents

    def __call__(self, choose):
        self.path.write_bytes(self.contents(choose))
        tensors = None
        with may_refuse(ValueError):
            tensors, metadata = tc.load(self.path), tc.load_metadata(self.path)
        if tensors is None:
            return
        for name in tensors:
            tensor = None
            with may_refuse(ValueError, ImportError):
                tensor = tensors[name]
            if tensor is not None:
                use_tensor(tensor)
        if choose.rarely():
            with may_refuse(ValueError):
                tc.save(self.copy, tensors, metadata)
                assert self.survives(tensors, metadata)

    def survives(self, tensors, metadata):
        try:
            found = list(tc.load(self.copy)), repr(tc.load_metadata(self.copy))
        except ValueError as error:
            raise AssertionError("what was saved does not open") from error
        return found == (list(tensors), repr(metadata))


class Models:
    """A transformers model's config and tokenizer, on their way to GGUF's metadata."""

    def __init__(self, folder):
        self.folder, sizes = folder, {"num_hidden_layers": 1}
        tiny_models.write_model(folder, **sizes)
        tokenizer, rope = tiny_models.tokenizer_of("llama"), {"factor": 4.0, "rope_theta": 9}
        tokenizer["model"]["vocab"] = {"a": 0, "b": 1, "ab": 2}
        llama3 = {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4, **rope}
        self.seeds = {
            "config.json": [
                tiny_models.config_of("llama", **sizes, head_dim=16, rope_scaling=each)
                for each in (llama3, {"type": "yarn", **rope})
            ],
            "tokenizer.json": [tokenizer],
            "tokenizer_config.json": [
                {"eos_token": {"content": "a"}, "chat_template": [{"name": "x", "template": "y"}]},
                {"added_tokens_decoder": {"5": {"content": "<s>", "special": True}}},
            ],
            "generation_config.json": [{"bos_token_id": 1, "eos_token_id": [0, 2]}],
        }
        self.trees = TreeMutator(list(self.seeds.values()))
        for name, seeds in self.seeds.items():
            tiny_models.write_json(folder / name, seeds[0])
        translate(open_model(folder))

    def __call__(self, choose):
        name = choose.among(list(self.seeds))
        tree = choose.among(self.seeds[name])
        for _ in choose.rounds():
            tree = self.trees.changed(choose, tree)
        tiny_models.write_json(self.folder / name, tree)
        try:
            with may_refuse(ValueError):
                gguf.file_size({}, translate(open_model(self.folder)).metadata)
        finally:
            tiny_models.write_json(self.folder / name, self.seeds[name][0])


class Weights:
    """Other tools' layers: the config, each entry's name, format, shape and bytes, and JSON."""

    def __init__(self, folder):
        self.folder = folder
        self.seeds = [make() for make in checkpoint_samples.SAMPLES.values()]
        self.names = sorted({name for seed in self.seeds for name in seed.arrays})
        self.dtypes = sorted(
            {a.dtype for seed in self.seeds for a in seed.arrays.values()}, key=str
        )
        overrides = {"dynamic": {"L": {"bits": 8}}, "L": {"bits": 2}, "meta": {"quantizer": []}}
        others = [overrides, ["auto-round", "packing_format", "auto_round", "block_structure"]]
        self.trees = TreeMutator([*(seed.config for seed in self.seeds), *others])

    def changed_array(self, choose, name, array):
        match choose.below(6):
            case 0 if "quant_state" in name and (text := array.tobytes()).endswith(b"}"):
                with suppress(ValueError):
                    state = self.trees.changed(choose, json.loads(text))
                    return np.frombuffer(json.dumps(state).encode(), np.uint8)
            case 1:
                return np.zeros(array.shape, choose.among(self.dtypes))
            case 2:
                sizes = [choose.among((n, n, n + 1, n // 2, 2 * n, 1, 0)) for n in array.shape]
                sizes = choose.among((sizes, sizes[::-1], sizes[1:], [*sizes, 1], [1, *sizes]))
                return np.resize(array, sizes)
        data = bytearray(array.tobytes())
        for _ in choose.rounds() if data else ():
            at, number = choose.below(len(data)), choose.among(NUMBERS) % 2**32
            data[at : at + 4] = number.to_bytes(4, "little")[: len(data) - at]
        return np.frombuffer(data, array.dtype).reshape(array.shape)

    def __call__(self, choose):
        seed = choose.among(self.seeds)
        arrays, config = dict(seed.arrays), seed.config
        for _ in choose.rounds():
            name = choose.among(list(arrays))
            match choose.below(8):
                case 0 | 1 | 2:
                    config = self.trees.changed(choose, config)
                case 3:
                    config = choose.among(self.seeds).config if choose.below(2) else {}
                case 4:
                    array = arrays.pop(name) if choose.below(2) else arrays[name]
                    arrays[choose.among(self.names)] = array
                case _:
                    arrays[name] = self.changed_array(choose, name, arrays[name])
        seed._replace(arrays=arrays, config=config).save(self.folder)
        tensors = []
        with may_refuse(ValueError):
            weights = tc.load_weights(self.folder)
            planned = [stored.layout for stored in unread(weights).values()]
            tensors = list(weights.values())
            assert list(map(layout_of, tensors)) == planned
        for tensor in tensors:
            use_tensor(tensor)


class Npy:
    """.npy and .npz files, as the command line reads them."""

    def __init__(self, folder):
        self.path = folder / "array.npy"
        values = np.arange(6).reshape(2, 3)
        kinds = ("<f4", ">f8", "?", "<c8", "<U2", "M8[s]", ml_dtypes.bfloat16, "u1,<f2")
        arrays = [values.astype(kind) for kind in (*kinds, ml_dtypes.float8_e5m2)]
        arrays += [values.T, values[:0], values[0, 0], np.zeros(2, [("a", "<f4", (2,))])]
        self.seeds, self.archives = [], []
        for array in arrays:
            np.save(self.path, array)
            text, _, data = self.path.read_bytes()[10:].partition(b"\n")
            self.seeds.append((ast.literal_eval(text.decode()), data))
        for save in (np.savez, np.savez_compressed):
            save(archive := io.BytesIO(), a=arrays[0], b=arrays[1])
            self.archives.append(archive.getvalue())
        self.trees = TreeMutator([*(fields for fields, _ in self.seeds), ["|O", "|V0", "2f4"]])

    def contents(self, choose):
        if choose.rarely():
            archive = bytearray(choose.among(self.archives))
            for _ in choose.rounds():
                archive[choose.below(len(archive))] = choose.among(
                    (choose.below(16), choose.below(256))
                )
            return changed_bytes(choose, bytes(archive)) if choose.rarely() else archive
        fields, data = choose.among(self.seeds)
        for _ in choose.rounds():
            fields = self.trees.changed(choose, fields)
        text = ascii(fields).encode()
        if choose.below(4) == 3:
            text = changed_bytes(choose, text)
        version, width = choose.among(((b"\1\0", 2), (b"\2\0", 4), (b"\3\0", 4)))
        length = (len(text) % 256**width).to_bytes(width, "little")
        contents = b"\x93NUMPY" + version + length + text + data
        return changed_bytes(choose, contents) if choose.rarely() else contents

    def __call__(self, choose):
        self.path.write_bytes(self.contents(choose))
        with may_refuse(ValueError):
            (file,), _ = open_inputs(self.path, choose.among((None, "bf16", "e5m2")))
            for stored in file.tensors:
                if stored.layout is not None:
                    use_tensor(tc.asarray(stored.read()))


class Call(NamedTuple):
    """What a pickle stores of an object."""

    function: Any
    arguments: tuple
    state: Any = None


class Pickles:
    """The state in a pickle. Not its opcodes: those are Python's, and may call anything."""

    def __init__(self, folder):
        tensors = sample_tensors()
        index = tc.FlatIndex(tensors[0], "cosine")
        index.add(tensors[1])
        objects = [
            *tensors,
            *(tensor.dtype for tensor in tensors[:8]),
            *(tensor.scheme for tensor in tensors[10:16]),
            *(tc.device("cpu"), tc.current_policy(), tc.CreationOptions("cpu", "int4")),
            *(tc.Metric("lp", p=3), tc.Metric("l2", precision="tf32"), index),
            *(tc.random.default_rng(1), tc.topk(tensors[0], 1), tc.finfo("bf16")),
        ]
        self.seeds = [self.reduced(value) for value in objects]
        self.trees = TreeMutator([(call.arguments, call.state) for call in self.seeds])

    @staticmethod
    def reduced(value):
        reduce = copyreg.dispatch_table.get(type(value), lambda value: value.__reduce_ex__(4))
        return Call(*reduce(value)[:3])

    def __call__(self, choose):
        function, arguments, state = choose.among(self.seeds)
        has_state = state is not None
        for _ in choose.rounds():
            if has_state:
                state = self.trees.changed(choose, state)
            else:
                arguments = self.trees.changed(choose, arguments)
        restored = None
        with suppress(ValueError, TypeError, OverflowError):
            value = function(*arguments)
            if has_state:
                value.__setstate__(state)
            restored = value
        if restored is not None:
            self.use(restored)

    @staticmethod
    def use(value):
        repr(value)
        if isinstance(value, tc.Tensor | tc.QuantizedTensor):
            use_tensor(value)
        elif isinstance(value, tc.Policy):
            value.explain()
            value.run(tc.current_policy)
        elif isinstance(value, tc.random.Generator):
            value.normal(size=3)
        elif isinstance(value, tc.FlatIndex) and value.width < 1000:
            with suppress(ValueError):
                value.search(tc.ones((1, value.width)), 1)
        elif isinstance(value, tc.Scheme):
            with suppress(ValueError):
                use_tensor(tc.quantize(tc.ones((2, 5)), value))


TARGETS = {
    "names": Names,
    "safetensors": Safetensors,
    "gguf": Gguf,
    "models": Models,
    "weights": Weights,
    "npy": Npy,
    "pickles": Pickles,
}
