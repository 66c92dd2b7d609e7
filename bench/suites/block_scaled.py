"""`x @ w.T` with block-scaled weights, beside ggml and ONNX Runtime on the same codes and scales.

The peers round the rows to int8 in each call, and so do we. In the "exact" rows nobody does.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import gguf
import numpy
import onnx
import onnxruntime
from numpy.typing import NDArray

import tensorcore as tc
from bench import ggml, peaks
from bench.harness import Call, Contest, Row

# M, K and N.
Shape = tuple[int, int, int]

# Each scheme of weights, and how ggml rounds the rows for it.
PRECISIONS = {
    **dict.fromkeys(("q4_0", "q8_0", "mxfp4"), "int8:32"),
    **dict.fromkeys(("q4_k", "q6_k", "iq4_xs"), "int8:256"),
}
# GGUF's other types, which are timed on fewer shapes.
OTHER_PRECISIONS = {
    **dict.fromkeys(("q4_1", "q5_0", "q5_1", "iq4_nl"), "int8:32"),
    **dict.fromkeys(("q2_k", "q3_k", "q5_k"), "int8:256"),
}
ONNX_SCHEMES = ("q4_0", "q8_0")
MANY_ROWS_TARGET = 1.5 if tc.instruction_set().endswith(("vnni", "bf16")) else 1.2
TARGETS = {
    (1, 8192, 16384): 1,
    (1, 4096, 4096): 1,
    (16, 4096, 4096): 1.2,
    (512, 4096, 4096): MANY_ROWS_TARGET,
}
EXACT_TARGET = 1.2
# ggml takes only whole blocks, and repacks only multiples of 8 columns.
SWEEP_SHAPES = [
    *((rows, 4352, 4104) for rows in (1, 2, 3, 4, 7, 17, 65, 509)),
    *((rows, 1536, 576) for rows in (1, 256)),
]
SWEEP_SCHEMES = ("q4_0", "q4_k")
DISTINCT_ROWS = 128


def normal(*shape: int) -> tc.Tensor:
    return tc.random.default_rng(shape[0]).normal(size=shape)


@cache
def distinct_rows(scheme: str, k: int) -> tuple[Any, int, NDArray[Any]]:
    """Some rows, to be repeated: as ours, and as ggml's type number and blocks."""
    rows = tc.quantize(normal(DISTINCT_ROWS, k), scheme)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.gguf")
        tc.save(path, {"rows": rows})
        (stored,) = gguf.GGUFReader(path).tensors
        return rows, int(stored.tensor_type), numpy.array(stored.data)


def repeated(rows: NDArray[Any], count: int) -> NDArray[Any]:
    return rows[numpy.arange(count) % len(rows)]


def onnx_runtime(x: NDArray[Any], rows: Any, columns: int, accuracy_level: int) -> Call:
    """`MatMulNBits`. Level 4 rounds `x` to int8, and level 1 keeps it as float32."""
    bits, block = rows.scheme.element.bits, rows.scheme.block
    codes = (rows.codes.astype("int16").numpy() + (1 << bits - 1)).astype(numpy.uint8)
    codes = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
    constants = {
        "codes": repeated(codes, columns).reshape(columns, -1, block * bits // 8),
        "scales": repeated(rows.scales.astype("float32").numpy(), columns).ravel(),
    }
    helper = onnx.helper
    sizes = {"K": x.shape[1], "N": columns, "bits": bits, "block_size": block}
    node = helper.make_node(
        "MatMulNBits",
        ["x", *constants],
        ["y"],
        domain="com.microsoft",
        accuracy_level=accuracy_level,
        **sizes,
    )
    graph = helper.make_graph(
        [node],
        "product",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (len(x), columns))],
        [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})[0]


def contest(scheme: str, shape: Shape, exact: bool = False) -> Contest:
    count, k, columns = shape
    x = normal(count, k)
    rows, type_number, blocks = distinct_rows(scheme, k)
    weights = rows.take(tc.arange(columns) % DISTINCT_ROWS, axis=0)
    precision = None if exact else (PRECISIONS | OTHER_PRECISIONS)[scheme]
    ours = partial(tc.matmul, x, weights.T, precision=precision)
    calls: dict[str, Call] = {}
    if not exact:
        calls |= ggml.products(x.numpy(), type_number, repeated(blocks, columns))
    if scheme in ONNX_SCHEMES:
        calls["ONNX Runtime"] = onnx_runtime(x.numpy(), rows, columns, 1 if exact else 4)

    expected = repeated((rows.dequantize() @ x.T).numpy(), columns).T
    for label, call in {"ours": ours, **calls}.items():
        error = numpy.linalg.norm(numpy.asarray(call()) - expected) / numpy.linalg.norm(expected)
        assert error < (1e-5 if exact else 1e-2), label
    if not calls:
        nearest = distinct_rows("q4_0", k)[0]
        calls["ONNX Runtime q4_0"] = onnx_runtime(x.numpy(), nearest, columns, 1)
    work = 2 * count * k * columns
    limits = peaks.limits(work, weights.nbytes, in_bytes=not exact)
    return Contest(ours, calls, work, limits=limits)


def sizes(shape: Shape) -> str:
    return " x ".join(map(str, shape))


def rows() -> Iterator[Row]:
    for shape, target in TARGETS.items():
        for scheme in PRECISIONS:
            yield Row(f"{scheme}, {sizes(shape)}", target, partial(contest, scheme, shape))
    for shape in [(1, 4096, 4096), (16, 4096, 4096)]:
        for scheme in OTHER_PRECISIONS:
            yield Row(f"{scheme}, {sizes(shape)}", TARGETS[shape], partial(contest, scheme, shape))
    for shape in TARGETS:
        for scheme in PRECISIONS:
            setup = partial(contest, scheme, shape, exact=True)
            yield Row(f"exact: {scheme}, {sizes(shape)}", EXACT_TARGET, setup)
    for scheme in SWEEP_SCHEMES:
        for shape in SWEEP_SHAPES:
            yield Row(f"sweep: {scheme}, {sizes(shape)}", None, partial(contest, scheme, shape))
