"""The messages of the Open Inference protocol's REST form, with Triton's binary tensors."""

import io
import itertools
import json
import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from jctr.data.features.schema import Schema
from jctr.data.io.cells import Column
from jctr.errors import Error, show
from jctr.serving.server import requests
from jctr.serving.server.limits import Limits

HEADER_LENGTH = "Inference-Header-Content-Length"
OUTPUT, VERSION = "probability", "1"
MISSING = -(2**63)
"""An INT64's missing value."""
_WEIGHTS = ":weight"

_DTYPES = {
    "BOOL": "?",
    **{
        f"{name}{8 * n}": f"<{name[0].lower()}{n}" for name in ("INT", "UINT") for n in (1, 2, 4, 8)
    },
    **{f"FP{8 * n}": f"<f{n}" for n in (2, 4, 8)},
}
_Size = Annotated[int, pydantic.Field(ge=0, lt=2**31)]


class _Parameters(pydantic.BaseModel):
    """Those that mean something here: of an input, of an output, and two of a request."""

    binary_data_size: _Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    context: str = ""
    """The inputs of one row that all rows share, parted by commas."""


class _Input(pydantic.BaseModel):
    name: str
    shape: list[_Size] = pydantic.Field(min_length=1, max_length=2)
    datatype: str
    parameters: _Parameters = _Parameters()
    data: list[Any] | None = None


class _Output(pydantic.BaseModel):
    name: Literal["probability"]
    parameters: _Parameters = _Parameters()


class Header(pydantic.BaseModel):
    """The JSON of a request."""

    id: str | None = None
    parameters: _Parameters = _Parameters()
    inputs: list[_Input] = pydantic.Field(min_length=1)
    outputs: list[_Output] | None = None


def metadata(name: str, schema: Schema, row_shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        "name": name,
        "versions": [VERSION],
        "platform": "jctr",
        "inputs": list(_inputs(schema)),
        "outputs": [{"name": OUTPUT, "datatype": "FP64", "shape": [-1, *row_shape]}],
    }


def read(body: bytes, length: str | None, limits: Limits) -> tuple[requests.Request, Header]:
    """`length` is that of the JSON, if binary tensors follow it."""
    stream = io.BytesIO(body)
    if length is not None and not (length.isdecimal() and len(length) < 12):
        raise Error(f"{HEADER_LENGTH} is {show(length)}. Give the length of the JSON in bytes.")
    try:
        header = Header.model_validate(requests.json_object(stream.read(int(length or -1))))
    except pydantic.ValidationError as error:
        place, problem = (error.errors()[0][part] for part in ("loc", "msg"))
        raise Error(f"In the request, {'.'.join(map(str, place))}: {problem}.") from None
    tensors = {tensor.name: tensor for tensor in header.inputs}
    if len(tensors) < len(header.inputs):
        raise Error("The request has two inputs of one name. Send each column once.")
    shared = set(filter(None, map(str.strip, header.parameters.context.split(","))))
    for name in shared - tensors.keys():
        raise Error(f"The context names {show(name)}, which is no input of the request.")
    shared |= {name + _WEIGHTS for name in shared}
    rows = next((tensor.shape[0] for name, tensor in tensors.items() if name not in shared), 1)
    limits.check_table(rows, len(tensors))

    columns = {n: _column(t, 1 if n in shared else rows, stream) for n, t in tensors.items()}
    if stream.read(1):
        raise Error("The body goes on after its last binary tensor. Check each binary_data_size.")
    for name in [name for name in tensors if name + _WEIGHTS in tensors]:
        if len(tensors[name].shape) < 2 or tensors[name].shape != tensors[name + _WEIGHTS].shape:
            raise Error(f"Input {show(name)} and its weights must have one shape, [rows, length].")
        pairs = zip(columns[name], columns.pop(name + _WEIGHTS), strict=True)
        columns[name] = [list(map(list, zip(*pair, strict=True))) for pair in pairs]
    for name in columns:  # clients often send a single value as [rows, 1]
        if tensors[name].shape[1:] == [1] and name + _WEIGHTS not in tensors:
            columns[name] = [value for (value,) in columns[name]]
    context = {name: columns.pop(name)[0] for name in list(columns) if name in shared}
    request = requests.Request(rows, columns, frozenset(columns), context)
    return requests.checked(request, limits), header


def answer(name: str, header: Header, scores: np.ndarray) -> tuple[bytes, bytes | None]:
    """The JSON, and the binary tensor that follows it if one was asked for."""
    wanted = header.outputs[0].parameters.binary_data if header.outputs else None
    binary = header.parameters.binary_data_output if wanted is None else wanted
    output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP64", "shape": scores.shape}
    if binary:
        output["parameters"] = {"binary_data_size": 8 * scores.size}
    else:
        output["data"] = scores.ravel().tolist()
    document = {"model_name": name, "model_version": VERSION, "outputs": [output]}
    text = json.dumps(document | ({} if header.id is None else {"id": header.id}))
    return text.encode(), scores.astype("<f8").tobytes() if binary else None


def _column(tensor: _Input, rows: int, stream: io.BytesIO) -> list[Any]:
    """A value, or a list of them, for each row."""
    name, size = f"Input {show(tensor.name)}", tensor.parameters.binary_data_size
    if tensor.datatype not in (datatypes := ("BYTES", *_DTYPES)):
        raise Error(f"{name} has datatype {show(tensor.datatype)}. Use {', '.join(datatypes)}.")
    if tensor.shape[0] != rows:
        raise Error(
            f"{name} has {tensor.shape[0]:,} rows, and should have {rows:,}. If all rows share it, "
            "name it in the parameter `context`."
        )
    if (size is None) == (tensor.data is None):
        raise Error(f"{name} needs either `data` or a binary_data_size.")
    values = tensor.data if size is None else _unpacked(stream.read(size), tensor.datatype)
    if values and len(tensor.shape) == 2 and isinstance(values[0], list):
        even = all(isinstance(row, list) and len(row) == tensor.shape[1] for row in values)
        values = list(itertools.chain.from_iterable(values)) if even else None
    if values is None or len(values) != math.prod(tensor.shape):
        raise Error(f"{name} doesn't hold {tensor.shape} values of {tensor.datatype}, as it says.")
    if tensor.datatype == "INT64" and MISSING in values:
        values = [None if value == MISSING else value for value in values]
    if len(tensor.shape) == 1:
        return values
    return [values[row * tensor.shape[1] : (row + 1) * tensor.shape[1]] for row in range(rows)]


def _unpacked(data: bytes, datatype: str) -> list[Any] | None:
    """None if the last value is cut short."""
    if datatype != "BYTES":
        dtype = np.dtype(_DTYPES[datatype])
        return None if len(data) % dtype.itemsize else np.frombuffer(data, dtype).tolist()
    words, end = [], 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        words.append(data[start:end].decode(errors="surrogateescape"))  # refused with its row
    return words if end == len(data) else None


def _inputs(schema: Schema) -> Iterator[dict[str, Any]]:
    """A column that several fields read has the first datatype and shape that suit them all."""
    numbers = {each.column for each in schema.numeric}

    def datatype(rule: Column) -> str:
        if rule.type == "time":
            return "BYTES"
        if rule in numbers or rule.type == "number":
            return "FP64"
        return "INT64" if rule.type in ("integer", "boolean") else "BYTES"

    for name in schema.columns(labelled=False):
        rules = [rule for rule in schema.inputs.values() if rule.name == name]
        widths = {rule.width or -1 for rule in rules if rule.width or rule.listed}
        shape = [-1, max(widths)] if all(rule.width or rule.listed for rule in rules) else [-1]
        yield {"name": name, "datatype": min(map(datatype, rules)), "shape": shape}
        if any(rule.weighted for rule in rules) and len(shape) == 2:
            yield {"name": name + _WEIGHTS, "datatype": "FP64", "shape": shape}
