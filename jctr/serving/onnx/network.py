"""Converts a JAX function by running its jaxpr on ONNX values. What needs no row is folded."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jctr.errors import Error
from jctr.serving.onnx import graph as g
from jctr.serving.onnx import primitives
from jctr.serving.onnx.graph import Operand

_CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
"""By primitive, the parameter that holds its program."""
_REFUSED = "Refused"


def convert(function: Callable[..., Any], *arguments: Any, name: str) -> Operand:
    """The array that `function` gives for pytrees of operands. `name` is the model's."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    (result,) = _run(jax.make_jaxpr(function)(*shapes), jax.tree.leaves(arguments))
    for value in (value for value in g.in_order(result) if value.op == _REFUSED):
        raise Error(
            f"The model {name} can't be exported to ONNX: it {value.attributes['reason']}, or "
            "export in the jax format."
        )
    return result


def _run(program: Any, arguments: Sequence[Operand]) -> list[Operand]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    known = dict(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))
    known |= zip(jaxpr.invars, arguments, strict=True)

    def read(x: Any) -> Operand:
        kind = x.aval.dtype
        return np.asarray(x.val, kind) if isinstance(x, Literal) else known[x]

    for equation in jaxpr.eqns:
        operands = [read(x) for x in equation.invars]
        known |= zip(equation.outvars, _results(equation, operands), strict=True)
    return [read(x) for x in jaxpr.outvars]


def _results(equation: JaxprEqn, operands: list[Operand]) -> list[Operand]:
    name, own = equation.primitive.name, equation.params
    outs: list[Any] = [x.aval for x in equation.outvars]
    constant = [isinstance(x, np.ndarray) for x in operands]

    def refused(reason: str) -> list[Operand]:
        """Results that are an error only if the score depends on them."""
        kinds = (out.dtype if isinstance(out.dtype, np.dtype) else np.uint32 for out in outs)
        return [
            g.node(_REFUSED, *operands, shape=out.shape, dtype=kind, reason=reason)
            for out, kind in zip(outs, kinds, strict=True)
        ]

    if name in _CALLS:
        return _run(own[_CALLS[name]], operands)
    if name == "scan":
        return _unrolled(equation, operands)
    if name == "cond" and constant[0]:  # one that depends on the row is a select under `vmap`
        return _run(own["branches"][int(operands[0])], operands[1:])
    if not all(isinstance(out.dtype, np.dtype) for out in outs):
        return refused("draws random numbers. Do that only with train=True")
    if all(0 in out.shape for out in outs):
        return [primitives.zeros(out) for out in outs]
    for kind in (out.dtype for out in outs if out.dtype in (jnp.bfloat16, jnp.float16)):
        return refused(f"asks for {kind}. Have it compute in the type of its inputs")
    fixed = not any(g.is_open(size) for out in outs for size in out.shape)
    if all(constant) and fixed and name not in primitives.LAYOUTS:
        return list(map(np.asarray, jax.tree.leaves(equation.primitive.bind(*operands, **own))))
    try:
        if name not in primitives.RULES:
            raise NotImplementedError
        results = jax.tree.leaves(primitives.RULES[name](outs[0], *operands, **own))
    except NotImplementedError as how:
        return refused(f"uses {f'`{name}` {how}'.strip()}. Replace that operation")
    return [x if isinstance(x, g.Value) else np.asarray(x) for x in results]


def _unrolled(equation: JaxprEqn, operands: list[Operand]) -> list[Operand]:
    """A scan. What is scanned or stacked has one axis more than the body sees."""
    body, own = equation.params["jaxpr"], equation.params
    outs: list[Any] = [x.aval for x in equation.outvars]
    whole = sum(len(x.shape) == seen.ndim for x, seen in zip(operands, body.in_avals, strict=True))
    carried = sum(x.ndim == seen.ndim for x, seen in zip(outs, body.out_avals, strict=True))
    shared, carry = operands[: whole - carried], operands[whole - carried : whole]
    order, steps = -1 if own["reverse"] else 1, []
    for at in range(own["length"])[::order]:
        results = _run(body, [*shared, *carry, *(g.take(x, at, 0) for x in operands[whole:])])
        carry = results[:carried]
        steps.append(results[carried:])
    return [*carry, *(primitives.stack(each, 0) for each in zip(*steps[::order], strict=True))]
