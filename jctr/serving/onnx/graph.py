"""ONNX nodes as immutable values, built much as NumPy arrays are.

A node costs about a microsecond, which for one row is most of the time. So the operations here look
through reshapes and broadcasts, which then mostly have no reader and never reach the file.
"""

import dataclasses
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

T = TypeVar("T")
Shape = tuple[Any, ...]
"""Each size is an int, or a symbolic one such as `ROWS`."""

ROWS, LENGTH = jax.export.symbolic_shape("rows, length")
is_open = jax.export.is_symbolic_dim
_COMPARISONS = "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"
_FAN = 64
"""The most edges that `search` compares a value with at once."""


def _operator(op: str, *, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda x, y: apply(op, y, x) if reflected else apply(op, x, y)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of an operator. `Input`, `Stored` and `Rows` are ours, and have no inputs."""

    op: str
    inputs: tuple["Operand", ...]
    attributes: Mapping[str, Any]
    dtype: np.dtype
    shape: Shape
    output: int = 0
    """Which of the operator's results it is."""

    __array_ufunc__ = None  # so that an array leaves `array + value` to us
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __le__, __ge__ = _operator("LessOrEqual"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("BitwiseXor")

    def __invert__(self) -> "Value":
        return apply("Not", self)

    def __abs__(self) -> "Value":
        return apply("Abs", self)

    def __lshift__(self, bits: int) -> "Value":
        return apply("BitShift", self, bits, direction="LEFT")

    def __rshift__(self, bits: int) -> "Value":
        return apply("BitShift", self, bits, direction="RIGHT")


Operand = Any
"""A `Value`, or a NumPy array for a constant."""


def node(
    op: str, *inputs: Operand, shape: Shape, dtype: DTypeLike | None = None, **own: Any
) -> Value:
    """Any operator, as it is. Its type is by default that of its first input."""
    return Value(op, inputs, own, np.dtype(inputs[0].dtype if dtype is None else dtype), shape)


def in_order(result: Value) -> Iterator[Value]:
    """Every value that `result` needs, each after its inputs, and then itself."""
    seen, waiting = set(), [(result, False)]
    while waiting:  # an unrolled scan is too deep for recursion
        value, ready = waiting.pop()
        if ready:
            yield value
        elif value not in seen:
            seen.add(value)
            waiting.append((value, True))
            waiting += [(x, False) for x in reversed(value.inputs) if isinstance(x, Value)]


def ints(*values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def sizes(shape: Shape) -> Operand:
    """A shape as a tensor. Only its number of rows can be open."""
    rows = node("Rows", shape=(1,), dtype=np.int64)
    return concatenate([rows if is_open(size) else ints(size) for size in shape], 0)


def apply(op: str, *given: Any, dtype: DTypeLike | None = None, **own: Any) -> Value:
    """An elementwise operator, which broadcasts. Constants take the type of the other operands."""
    conditions, data = (given[:1], given[1:]) if op == "Where" else ((), given)
    kind = next((x.dtype for x in data if isinstance(x, Value)), np.asarray(data[0]).dtype)
    operands = [*conditions, *(x if isinstance(x, Value) else np.asarray(x, kind) for x in data)]
    sources = [unexpanded(x) for x in operands]
    shape = _broadcast([x.shape for x in sources])
    axes = [at - len(shape) for at, size in enumerate(shape) if size != 1]
    flat = [reshape(x, [x.shape[at] for at in axes if -at <= len(x.shape)]) for x in sources]
    dtype = dtype or (bool if op in _COMPARISONS else kind)
    result = node(op, *flat, shape=tuple(shape[at] for at in axes), dtype=dtype, **own)
    return expand(reshape(result, shape), _broadcast([x.shape for x in operands]))


def cast(x: Operand, dtype: DTypeLike) -> Operand:
    if isinstance(x, np.ndarray):
        return x.astype(dtype)
    return x if x.dtype == dtype else apply("Cast", x, dtype=dtype, to=np.dtype(dtype))


def equal(x: Operand, y: Any) -> Value:
    return apply("Equal", x, y)


def among(x: Value, values: Sequence[Any]) -> Value:
    return functools.reduce(operator.or_, [equal(x, value) for value in values])


def where(condition: Operand, x: Any, y: Any) -> Value:
    return apply("Where", condition, x, y)


def clip(x: Operand, low: Any, high: Any) -> Operand:
    if isinstance(x, np.ndarray):
        return x.clip(low, high)
    return apply("Min", apply("Max", x, low), high)


def log1p(x: Value) -> Value:
    return cast(apply("Log", cast(x, np.float64) + 1), x.dtype)


def reshape(x: Operand, shape: Sequence[Any]) -> Operand:
    if isinstance(x, np.ndarray):
        return x.reshape(shape)
    source = x.inputs[0] if _is(x, "Reshape") else x
    if (shape := tuple(shape)) in (source.shape, x.shape):
        return source if shape == source.shape else x
    kept = dict(enumerate(source.shape))  # ONNX's 0 keeps a size, and -1 works it out
    target = [n if not is_open(n) else 0 if kept.get(at) == n else -1 for at, n in enumerate(shape)]
    return node("Reshape", source, ints(*target), shape=shape)


def unsqueeze(x: Operand) -> Operand:
    return reshape(x, (*x.shape, 1))


def expand(x: Operand, shape: Shape) -> Operand:
    if x.shape == (shape := tuple(shape)):
        return x
    if isinstance(x, np.ndarray) and not any(map(is_open, shape)):
        return np.broadcast_to(x, shape)
    x = unexpanded(x)
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    grown = tuple(new if old == 1 else 1 for old, new in zip(x.shape, shape, strict=True))
    return node("Expand", x, sizes(grown), shape=shape)


def unexpanded(x: Operand) -> Operand:
    """What `x` was broadcast from."""
    return x.inputs[0] if _is(x, "Expand") else x


def transpose(x: Operand, order: Sequence[int]) -> Operand:
    if isinstance(x, np.ndarray):
        return x.transpose(order)
    shape, moved = [x.shape[at] for at in order], [at for at in order if x.shape[at] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    x, order = _squeezed(x), np.argsort(np.argsort(moved)).tolist()
    turned = node("Transpose", x, shape=tuple(x.shape[at] for at in order), perm=order)
    return reshape(turned, shape)


def concatenate(parts: Sequence[Operand], axis: int) -> Operand:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts, axis)
    shape = _with(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    axes = _real_axes(shape)
    flat = [reshape(part, [part.shape[at] for at in axes]) for part in parts]
    joined = node("Concat", *flat, shape=tuple(shape[at] for at in axes), axis=axes.index(axis))
    return reshape(joined, shape)


def take(x: Operand, indices: Any, axis: int) -> Operand:
    """As NumPy's, so -1 is the last."""
    if not isinstance(indices, Value):
        indices = np.asarray(indices, np.int64)
        if isinstance(x, np.ndarray):
            return np.asarray(x.take(indices, axis))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = *before, *indices.shape, *after
    if isinstance(indices, np.ndarray) and np.array_equal(indices.ravel(), np.arange(size)):
        return reshape(x, shape)
    if x.shape[axis] == 1 or _is(x, "Stored"):
        return node("Gather", x, indices, shape=shape, axis=axis)
    at, indices = sum(n != 1 for n in before), _squeezed(indices)
    real = tuple(n for n in shape if n != 1)
    return reshape(node("Gather", _squeezed(x), indices, shape=real, axis=at), shape)


def narrow(x: Operand, axis: int, start: int, stop: Any, step: int = 1) -> Operand:
    """`x[start:stop:step]` along an axis."""
    if (start, stop, step) == (0, x.shape[axis], 1):
        return x
    if isinstance(x, np.ndarray) or x.shape[axis] == 1:
        return take(x, np.arange(start, stop, step), axis)
    shape, axes = _with(x.shape, axis, len(range(start, stop, step))), _real_axes(x.shape)
    bounds = map(ints, (start, stop, axes.index(axis), step))
    cut = node("Slice", _squeezed(x), *bounds, shape=tuple(shape[at] for at in axes))
    return reshape(cut, shape)


def reduce(op: str, x: Operand, axes: Sequence[int]) -> Operand:
    if x.dtype == bool:
        return cast(reduce(op, cast(x, np.uint8), axes), bool)
    shape = [size for at, size in enumerate(x.shape) if at not in axes]
    if reduced := [new for new, at in enumerate(_real_axes(x.shape)) if at in axes]:
        real = tuple(size for size in shape if size != 1)
        x = node(op, _squeezed(x), ints(*reduced), shape=real, keepdims=0)
    return reshape(x, shape)


def lookup(x: Value, keys: np.ndarray | pa.Array, values: np.ndarray, default: int) -> Operand:
    """The value of each key, or else the default."""
    if not len(keys):
        return expand(np.array(default, np.int64), x.shape)
    known = {"keys_strings" if isinstance(keys, pa.Array) else "keys_tensor": keys}
    found = {"values_tensor": values.astype(np.int64), "default_tensor": ints(default)}
    return apply("LabelEncoder", x, dtype=np.int64, **known, **found)


def search(x: Value, edges: Sequence[Any]) -> Value:
    """How many of its column's ascending edges each value has reached. NaN has reached none."""
    count = max(map(len, edges)) + 1
    blocks = -(-count // _FAN) if count > 2 * _FAN else 1
    padded = np.full((len(edges), blocks * _FAN if blocks > 1 else count), np.inf)
    for row, own in zip(padded, edges, strict=True):
        row[: len(own)] = own

    def first_above(candidates: Operand) -> Value:
        above = cast(unsqueeze(x) < candidates, np.uint8)
        return node("ArgMax", above, shape=x.shape, dtype=np.int64, axis=-1, keepdims=0)

    if blocks == 1:
        return first_above(padded)
    block = search(x, padded[:, _FAN - 1 : -1 : _FAN].tolist())
    own = take(padded.reshape(-1, _FAN), block + blocks * np.arange(len(edges)), 0)
    return block * _FAN + first_above(own)


def by_group(
    items: Sequence[T], key: Callable[[T], Hashable], convert: Callable[[list[int]], Operand]
) -> Operand:
    """A column for each item. `convert` is given the places of those that are alike."""
    if len(items) == 1:  # which may have many columns
        return convert([0])
    groups = defaultdict(list)
    for at, item in enumerate(items):
        groups[key(item)].append(at)
    joined = concatenate([convert(places) for places in groups.values()], 1)
    return take(joined, np.argsort(np.concatenate(list(groups.values()))), 1)


def _is(x: Operand, op: str) -> bool:
    return isinstance(x, Value) and x.op == op


def _real_axes(shape: Shape) -> list[int]:
    return [at for at, size in enumerate(shape) if size != 1]


def _squeezed(x: Operand) -> Operand:
    return reshape(x, [size for size in x.shape if size != 1])


def _with(shape: Shape, axis: int, size: Any) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    aligned = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((size for size in own if size != 1), 1) for own in aligned)
