"""Carries a policy into any Linen model: it is traced, and each product in the trace replaced.

That reaches a bare `x @ w` as it does `nn.Dense`, tells a convolution from a dot in the same layer,
and leaves half-precision products alone. `jax.default_matmul_precision` does only the first.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array

from jctr._util import _compat
from jctr.precision import products
from jctr.precision.config import AMPERE
from jctr.precision.policy import Kind, Level, Policy, all_highest

T = TypeVar("T")

_DOT, _CONV = "dot_general", "conv_general_dilated"
_LABEL = re.compile(r"(layer|cell)@([\w%.~-]*)")


class Arithmetic(NamedTuple):
    """What a layer's products of one kind are permitted, and what they run as."""

    path: str
    """The layer's, as `layers` names it. It is empty for a product in the model's own call."""
    kind: Kind
    level: Level
    runs_as: str


class _Place(NamedTuple):
    """Where in the model an equation was traced."""

    path: str = ""
    recurrent: bool = False
    opaque: bool = False
    """Inside a function with its own derivative, whose rules are traced out of our reach."""


def with_policy(policy: Policy, capability: int | None, run: Callable[[], T]) -> T:
    """`run()`, with the products of its Linen modules and their gradients at their levels.

    `capability` is the device's CUDA compute capability, or None if it has none.
    """
    old_gpu = capability is not None and capability < AMPERE
    if all_highest(policy) or (old_gpu and not policy.emulate):
        with exact():
            return run()
    program, shapes = _trace(run)
    program = _map_products(program, _Place(), functools.partial(_at_its_level, policy))
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(program)())


def describe(policy: Policy, capability: int | None, run: Callable[[], Any]) -> list[Arithmetic]:
    """What `with_policy` makes of each layer in `run()` on such a device, in the order they run."""
    found: dict[Arithmetic, None] = {}

    def record(eqn: JaxprEqn, place: _Place) -> JaxprEqn:
        kind = _kind(eqn, place)
        level = policy.resolve(kind, place.path)
        runs_as = _runs_as(eqn, place, level, bool(policy.emulate), capability)
        found[Arithmetic(place.path, kind, level, runs_as)] = None
        return eqn

    _map_products(_trace(run)[0], _Place(), record)
    return list(found)


@contextlib.contextmanager
def exact() -> Iterator[None]:
    """A block whose products are float32. Left to itself, XLA multiplies in TF32 on a GPU."""
    with jax.default_matmul_precision("highest"):
        yield


def layer(path: str, *, recurrent: bool = False) -> contextlib.AbstractContextManager[Any]:
    """A block whose products belong to the layer with this path."""
    return jax.named_scope(f"{'cell' if recurrent else 'layer'}@{quote(path, safe='')}")


def _trace(run: Callable[[], Any]) -> tuple[ClosedJaxpr, Any]:
    def labelled(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        path = "/".join(module.path) if module.scope is not None else None
        recurrent = isinstance(module, nn.RNNCellBase)
        with contextlib.nullcontext() if path is None else layer(path, recurrent=recurrent):
            return method(*args, **kwargs)

    # With no default, a product that has a precision was given it by the model, and keeps it.
    with nn.intercept_methods(labelled), jax.default_matmul_precision(None):
        return jax.make_jaxpr(run, return_shape=True)()


def _map_products(value: Any, place: _Place, change: Callable[[JaxprEqn, _Place], JaxprEqn]) -> Any:
    """A program, or any parameter of an equation, with `change` applied to each product inside."""

    def visit(eqn: JaxprEqn) -> JaxprEqn:
        labels = _LABEL.findall(_compat.named_scopes(eqn))
        here = _Place(
            unquote(labels[-1][1]) if labels else place.path,
            place.recurrent or any(label == "cell" for label, _ in labels),
            place.opaque or eqn.primitive.name.startswith(("custom_vjp", "custom_jvp")),
        )
        if eqn.primitive.name in (_DOT, _CONV):
            return change(eqn, here)
        return eqn.replace(
            params={k: _map_products(v, here, change) for k, v in eqn.params.items()}
        )

    if isinstance(value, Jaxpr):
        return value.replace(eqns=[visit(eqn) for eqn in value.eqns])
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_map_products(value.jaxpr, place, change))
    if type(value) is tuple:
        return tuple(_map_products(item, place, change) for item in value)
    return value


def _at_its_level(policy: Policy, eqn: JaxprEqn, place: _Place) -> JaxprEqn:
    if eqn.params["precision"] is not None:
        return eqn
    level = policy.resolve(_kind(eqn, place), place.path)
    if level == "highest" or place.opaque or _operand_type(eqn) != "float32":
        return eqn.replace(params=eqn.params | {"precision": products.EXACT})

    def product(left: Array, right: Array, *, precision: Any) -> Array:
        return eqn.primitive.bind(left, right, **(eqn.params | {"precision": precision}))

    if policy.emulate:
        reduced = products.emulated(product, products.FORMS[level])
    else:
        form = products.on_cuda(level, convolution=eqn.primitive.name == _CONV)
        reduced = products.native(product, form)

    # Under `jit` the replacement is a single equation, which can take the product's variables.
    @jax.jit
    def at_level(left: Array, right: Array) -> Array:
        return reduced(left.astype(jnp.float32), right.astype(jnp.float32))

    with _compat.as_traced(eqn):
        (call,) = jax.make_jaxpr(at_level)(*(operand.aval for operand in eqn.invars)).eqns
    return call.replace(invars=eqn.invars, outvars=eqn.outvars, source_info=eqn.source_info)


def _runs_as(
    eqn: JaxprEqn, place: _Place, level: Level, emulate: bool, capability: int | None
) -> str:
    if (dtype := _operand_type(eqn)) != "float32":
        return dtype
    if (own := eqn.params["precision"]) is not None:
        return f"its own precision, {(own[0] if isinstance(own, tuple) else own)!s}"
    if level == "highest" or place.opaque:
        return "float32"
    if emulate:
        return f"{products.FORMS[level].name}, emulated"
    form = products.on_cuda(level, convolution=eqn.primitive.name == _CONV)
    return form.name if form and (capability or 0) >= AMPERE else "float32"


def _kind(eqn: JaxprEqn, place: _Place) -> Kind:
    return "rnn" if place.recurrent else "conv" if eqn.primitive.name == _CONV else "matmul"


def _operand_type(eqn: JaxprEqn) -> str:
    left, right = (operand.aval.dtype for operand in eqn.invars)  # type: ignore[attr-defined]
    return jnp.promote_types(left, right).name
