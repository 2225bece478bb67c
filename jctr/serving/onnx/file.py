"""Writes a graph as model.onnx, and runs that. This is the only use of onnx and onnxruntime."""

import contextlib
import importlib.util
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from jctr._version import __version__
from jctr.checkpoint.storage import Arrays
from jctr.errors import Error
from jctr.serving.folder import ONNX_FILES
from jctr.serving.onnx import graph as g
from jctr.serving.onnx import tables
from jctr.serving.onnx.graph import LENGTH, ROWS, Operand, Value
from jctr.serving.onnx.inputs import OUTPUT, Input
from jctr.serving.onnx.model import Model

MODEL, DATA = ONNX_FILES
MOST_BYTES = 2**31 - 2**20
"""Protocol Buffers' limit of 2 GiB, less room for what isn't counted."""

_ML, _IR_VERSION = "ai.onnx.ml", 9
_OPSETS = {"": 18, _ML: 4}
_PAGE = 1 << 16
"""What a runtime needs an offset to be a multiple of, to map external data on any system."""
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
"""The numbers of fields in onnx.proto."""


def require_onnx() -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise Error('The onnx format needs onnx and onnxruntime: pip install "jctr[onnx]".')


def write(folder: Path, model: Model, stored: Arrays) -> None:
    """The tables go straight to their place in a file, so no message ever holds them."""
    from onnx import helper

    graph, arrays = _graph(model), model.tables
    external = len(graph) + sum(map(_size, arrays)) > MOST_BYTES
    opsets = [helper.make_opsetid(*own) for own in _OPSETS.items()]
    about = {"producer_name": "jctr", "producer_version": __version__, "ir_version": _IR_VERSION}
    head = helper.make_model(helper.make_graph([], "", [], []), opset_imports=opsets, **about)
    head.ClearField("graph")

    padded = [-(-_size(array) // _PAGE) * _PAGE for array in arrays]
    offsets = dict(zip(arrays, np.cumsum([0, *padded]).tolist(), strict=False))
    starts = {a: _initializer(a, offsets[a] if external else None) for a in arrays}
    size = len(graph) + sum(len(starts[a]) + (0 if external else _size(a)) for a in arrays)
    with (folder / MODEL).open("wb") as file:
        file.writelines([head.SerializeToString(), _field(_GRAPH, size), graph])
        with (folder / DATA).open("wb") if external else contextlib.nullcontext(file) as data:
            for array, start in starts.items():
                file.write(start)
                if external:
                    data.seek(offsets[array])
                data.writelines(rows.data for rows in tables.contents(array, stored))


def predict(folder: Path, model: Model) -> np.ndarray:
    """What ONNX Runtime gives for the model's rows, the first of them by itself."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    calls = [{n: x[rows] for n, x in model.feeds.items()} for rows in (slice(1), slice(1, None))]
    try:
        session = onnxruntime.InferenceSession(folder / MODEL, options, ["CPUExecutionProvider"])
        return np.concatenate([session.run([OUTPUT], feeds)[0] for feeds in calls])
    except Exception as error:  # its errors have no narrower base
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise Error(
            f"ONNX Runtime {onnxruntime.__version__} can't run the model {model.name}: {reason}. "
            "Replace that operation, upgrade onnxruntime, or export in the jax format."
        ) from None


def _graph(model: Model) -> bytes:
    """All but the tables. Nodes and constants that are alike are written once."""
    from onnx import GraphProto, helper, numpy_helper

    values = list(g.in_order(model.probability))
    _check_size(values, model.name)
    graph = GraphProto(name=model.name)
    graph.input.extend(_described(own) for own in model.inputs.values())
    graph.output.append(_described(Input(OUTPUT, np.dtype("f4"), model.probability.shape, False)))
    # An input that has a value in the file may be left out.
    optional = (own for own in model.inputs.values() if own.optional)
    graph.initializer.extend(numpy_helper.from_array(own.blank, own.name) for own in optional)
    required = next(own.name for own in model.inputs.values() if not own.optional)
    names: dict[Value, str] = {}
    written: dict[Any, str] = {}

    def name_of(x: Operand) -> str:
        if isinstance(x, Value):
            return names[x]
        if (key := _identity(x)) not in written:
            written[key] = f"jctr/{len(written)}"
            graph.initializer.append(numpy_helper.from_array(x, written[key]))
        return written[key]

    for value in values:
        op, own, operands = value.op, value.attributes, [name_of(x) for x in value.inputs]
        if op in ("Input", "Stored"):
            names[value] = own["name"]
            continue
        if op == "Rows":
            op, own, operands = "Shape", {"end": 1}, [required]
        if (key := (op, *operands, *((n, _identity(x)) for n, x in own.items()))) not in written:
            written[key] = f"jctr/{len(written)}"
            outputs = [f"{written[key]}.{at}" for at in range(2 if op == "TopK" else 1)]
            domain = _ML if op == "LabelEncoder" else None
            graph.node.append(
                helper.make_node(op, operands, outputs, domain=domain, **dict(_attributes(own)))
            )
        names[value] = f"{written[key]}.{value.output}"
    graph.node.append(helper.make_node("Identity", [names[model.probability]], [OUTPUT]))
    return bytes(graph.SerializeToString())


def _check_size(values: Sequence[Value], name: str) -> None:
    parts = {id(x): x for value in values for x in (*value.inputs, *value.attributes.values())}
    size = sum(x.nbytes for x in parts.values() if isinstance(x, np.ndarray | pa.Array))
    if size > MOST_BYTES:
        raise Error(
            f"The vocabularies and dense weights of {name} take {size / 2**30:.1f} GiB, and an "
            "ONNX graph holds 2 GiB besides its tables. Train with a higher `min_count`, fewer "
            "`rows`, or `ids: hash` on integers, or export in the jax format."
        )


def _identity(x: Any) -> Any:
    """What is equal for constants and attributes that are."""
    if isinstance(x, np.ndarray):
        return x.dtype, x.shape, xxhash.xxh128_intdigest(x.tobytes())
    return id(x) if isinstance(x, pa.Array) else repr(x)


def _attributes(own: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    from onnx import helper, numpy_helper

    for name, x in own.items():
        if isinstance(x, np.ndarray):
            yield name, numpy_helper.from_array(x)
        elif isinstance(x, np.dtype):
            yield name, helper.np_dtype_to_tensor_dtype(x)
        else:
            yield name, x.to_pylist() if isinstance(x, pa.Array) else x


def _described(own: Input) -> Any:
    from onnx import helper

    names = {ROWS: f"{own.name}_rows" if own.optional else "rows", LENGTH: f"{own.name}_length"}
    kind = helper.np_dtype_to_tensor_dtype(own.dtype)
    return helper.make_tensor_value_info(own.name, kind, [names.get(n, n) for n in own.shape])


def _initializer(array: Value, offset: int | None) -> bytes:
    """A table as a field of the graph. With no offset in the external data, its bytes follow."""
    from onnx import TensorProto, helper

    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=array.attributes["name"], data_type=kind, dims=array.shape)
    if offset is None:
        start = tensor.SerializeToString() + _field(_RAW_DATA, _size(array))
        return _field(_INITIALIZER, len(start) + _size(array)) + start
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": DATA, "offset": offset, "length": _size(array)}.items():
        tensor.external_data.add(key=key, value=str(value))
    return _field(_INITIALIZER, tensor.ByteSize()) + tensor.SerializeToString()


def _field(number: int, size: int) -> bytes:
    """What comes before `size` bytes in a message: the field's tag, and the size in base 128."""
    digits = [size >> shift & 127 for shift in range(0, size.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *(digit | 128 for digit in digits[:-1]), digits[-1]])


def _size(array: Value) -> int:
    return math.prod(array.shape) * array.dtype.itemsize
